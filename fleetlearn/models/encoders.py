"""The built-in encoder parts. Each is built from the shape of its input and the model file's options."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_PATCH = 4  # pixels
_FLAT = 0.1  # of the image's own contrast; keeps noise in flat regions small


class _ImageEncoder(nn.Module):
    """Normalises each sample by itself, so cars with unlike data have no statistics to disagree on."""

    def __init__(self, blocks: Sequence[nn.Module], values: int, features: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*blocks)
        self.project = nn.Linear(values, features)
        self.norm = nn.LayerNorm(features)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        maps = self.blocks(_even_contrast(images))
        # No ReLU at the end: anchors point every way, so features must be able to as well.
        features: Tensor = self.norm(self.project(maps.flatten(1)))
        return features


class Conv(_ImageEncoder):
    """Each convolution is padded, and halves the map."""

    def __init__(
        self, shape: Sequence[int], widths: Sequence[int] = (16, 32, 64), features: int = 128
    ) -> None:
        _check_image("conv", shape, 2 ** len(widths))
        height, width, channels = shape
        blocks = [_block(*pair, nn.MaxPool2d(2), padding=1) for pair in pairwise((channels, *widths))]
        super().__init__(blocks, widths[-1] * (height >> len(widths)) * (width >> len(widths)), features)


class DeepConv(_ImageEncoder):
    """No convolution is padded, and only every other one halves the map.

    The maps shrink early, so the weights that travel go to more and wider filters, not to the last layer.
    """

    def __init__(
        self, shape: Sequence[int], widths: Sequence[int] = (32, 32, 64, 80), features: int = 64
    ) -> None:
        halves = [depth % 2 == 0 for depth in range(len(widths))]
        least_side = 1
        for halved in reversed(halves):
            least_side = least_side * (1 + halved) + 2
        _check_image("deep-conv", shape, least_side)
        height, width, channels = shape
        blocks = []
        for halved, pair in zip(halves, pairwise((channels, *widths)), strict=True):
            height, width = height - 2, width - 2
            pool: nn.Module = nn.Identity()
            if halved:
                # On an odd side the windows overlap, or the image's last rows would go unseen.
                pool = nn.MaxPool2d((2 + height % 2, 2 + width % 2), stride=2)
                height, width = height // 2, width // 2
            blocks.append(_block(*pair, pool, padding=0))
        super().__init__(blocks, widths[-1] * height * width, features)


def _check_image(module: str, shape: Sequence[int], least_side: int) -> None:
    least_side = max(_PATCH, least_side)
    if len(shape) != 3 or min(shape[:2]) < least_side:
        raise ValueError(f"{module} needs a shape [H, W, channels] with sides of {least_side} or more")


def _even_contrast(images: Tensor) -> Tensor:
    """Local contrast normalisation: a sign in deep shade then looks like one against the sun."""

    def nearby_mean(values: Tensor) -> Tensor:
        patches = functional.avg_pool2d(values.mean(1, keepdim=True), _PATCH)
        return functional.interpolate(patches, values.shape[2:], mode="bilinear")

    images = functional.group_norm(images, 1)
    detail = images - nearby_mean(images)
    return detail / (nearby_mean(detail * detail).sqrt() + _FLAT)


def _block(inputs: int, outputs: int, pool: nn.Module, padding: int) -> nn.Module:
    # Pooling first leaves a quarter of the values to normalise.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=padding, bias=False),
        pool,
        nn.GroupNorm(1, outputs),
        nn.ReLU(inplace=True),
    )


class Mlp(nn.Sequential):
    def __init__(self, shape: Sequence[int], widths: Sequence[int] = (64, 64)) -> None:
        super().__init__(nn.Flatten())
        for inputs, outputs in pairwise((math.prod(shape), *widths)):
            layer = nn.Linear(inputs, outputs)
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            self.extend([layer, nn.ReLU(inplace=True)])


class Motion(nn.Module):
    """Reads speeds in m/s, one a second, as the present speed and the accelerations that led to it."""

    TOWN_SPEED_MPS = 10.0

    def __init__(self, shape: Sequence[int], widths: Sequence[int] = (64, 64)) -> None:
        super().__init__()
        self.layers = Mlp(shape, widths)

    def forward(self, speeds: Tensor) -> Tensor:
        present = speeds[:, -1:] / self.TOWN_SPEED_MPS - 1
        features: Tensor = self.layers(torch.cat([speeds[:, 1:] - speeds[:, :-1], present], dim=1))
        return features


class Track(nn.Module):
    """Reads a `gnss_path` window as the present speed and each second's departure from holding it."""

    WALKING_MPS = 3.0
    DAMPING = 0.1  # so the decoder first learns from the changes themselves, which takes little data
    MOST = 5.0  # of any change. More is a receiver's glitch

    def __init__(self, shape: Sequence[int], widths: Sequence[int] = (64, 64)) -> None:
        super().__init__()
        if len(shape) != 2 or shape[1] != 4:
            raise ValueError("track needs a shape [seconds, 4]")
        self.layers = Mlp([5 * (shape[0] - 1) + 2], widths)

    def forward(self, track: Tensor) -> Tensor:
        ahead, left, turn, acceleration = (track[:, 1:] - track[:, :-1]).unbind(2)
        heading, speed = ((track[:, 1:, 2:] + track[:, :-1, 2:]) / 2).unbind(2)
        # Where the steps disagree with the velocities, one of them lags, which tells what comes next.
        along = torch.cat([acceleration, ahead - speed * heading.cos()], 1).clamp(-self.MOST, self.MOST)
        across = torch.cat([speed * turn, 3 * turn, left - speed * heading.sin()], 1).clamp(
            -self.MOST, self.MOST
        )
        pace = track[:, -1:, 3] / self.WALKING_MPS
        present = torch.cat([pace - 3, 2 * (-pace).exp()], 1)
        # A bend to the left teaches the same bend to the right, so each track is also read in a mirror.
        seen, mirrored = (self.layers(torch.cat([along, side, present], 1)) for side in (across, -across))
        learnt = self.DAMPING * torch.cat([seen + mirrored, seen - mirrored], 1)
        return torch.cat([learnt, along, across], 1)


ENCODERS: dict[str, Callable[..., nn.Module]] = {
    "conv": Conv,
    "deep-conv": DeepConv,
    "mlp": Mlp,
    "motion": Motion,
    "track": Track,
}
