"""The built-in local decoders."""

import hashlib

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class Anchors(nn.Module):
    """A fixed direction per class, the same on every car, so the encoder alone carries what is learned."""

    directions: Tensor

    def __init__(self, features: int, classes: int, seed: str) -> None:
        super().__init__()
        # A hash, because a library's random stream may differ between the versions that units run.
        stream = hashlib.shake_256(seed.encode()).digest(2 * classes * features)
        rows = np.frombuffer(stream, "<i2").reshape(classes, features).astype(np.float64)
        for index, row in enumerate(rows):
            if index < features:  # Gram-Schmidt, so that a class added later moves no other
                row -= rows[:index].T @ (rows[:index] @ row)
            row /= np.linalg.norm(row)
        self.register_buffer("directions", torch.from_numpy(rows.T.astype(np.float32)))

    def forward(self, features: Tensor) -> Tensor:
        return features.flatten(1) @ self.directions


class CellAnchors(Anchors):
    """The same for each cell of a feature map."""

    def forward(self, features: Tensor) -> Tensor:
        return functional.conv2d(features, self.directions.T[:, :, None, None])


def linear(features: int, outputs: int, starts_at_zero: bool) -> nn.Module:
    layer = nn.Linear(features, outputs)
    if starts_at_zero:
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(nn.Flatten(), layer)


def reconstruction(features: int, inputs: int) -> nn.Module:
    """Three layers, like the paper's encoder."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(features, 128),
        nn.ReLU(inplace=True),
        nn.Linear(128, 128),
        nn.ReLU(inplace=True),
        nn.Linear(128, inputs),
    )
