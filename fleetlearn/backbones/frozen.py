"""A frozen backbone in training. onnxruntime runs it, as in serving, and faster than torch would."""

import hashlib
import os
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fleetlink.config.model_spec import FeatureMap

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime loads

INPUT = "x"
"""Of every frozen backbone's graph: uint8 frames, N×H×W×3, of any size."""


class Graph(NamedTuple):
    content: bytes
    maps: tuple[FeatureMap, ...]
    values: int
    """How many weights it has."""


def session_for(graph: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors are raised, so they need no line in the log
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class FrozenBackbone(nn.Module):
    """It has no tensors: its graph comes with the frozen weights."""

    def __init__(self, maps: tuple[FeatureMap, ...]) -> None:
        super().__init__()
        self.outputs = [f"stride{each.stride}" for each in maps]
        """Of its graph: float32, N×C×h×w, the finest first."""
        self.graph = b""
        self.sha256 = ""

    def load(self, graph: bytes) -> None:
        if graph == self.graph:
            return
        self._session = session_for(graph)
        self.graph, self.sha256 = graph, hashlib.sha256(graph).hexdigest()

    def forward(self, images: Tensor) -> list[Tensor]:
        assert self.graph, "the frozen weights have not been loaded"
        frames = (images * 255).round_().clamp_(0, 255).byte().expand(-1, 3, -1, -1).permute(0, 2, 3, 1)
        # A frame at a time, which stays in the processor's cache.
        each = [
            self._session.run(self.outputs, {INPUT: frame[None]})
            for frame in frames.cpu().contiguous().numpy()
        ]
        return [
            torch.cat([*map(torch.from_numpy, maps)]).to(images.device, memory_format=torch.channels_last)
            for maps in zip(*each, strict=True)
        ]
