"""Random changes to training images that keep their class. Never a mirror: it turns left into right."""

import torch
from torch import Tensor
from torch.nn import functional

# The most that each entry of the 2×3 affine map moves: about 12% of zoom, 7° of turn and 6% of shift.
_REACH = torch.tensor([[0.12, 0.12, 0.12], [0.12, 0.12, 0.12]])
_GAMMA = 0.4  # the most that the logarithm of the exponent moves
_TINT = 0.13  # the most that a channel's gain moves
_SHADE = 0.4  # the standard deviation of the logarithm of the light on a patch
_PATCHES = 4  # along each side
_DARKEST = 1e-3


def warp(images: Tensor) -> Tensor:
    count, _, height, width = images.shape
    maps = torch.eye(2, 3) + (2 * torch.rand(count, 2, 3) - 1) * _REACH
    grid = functional.affine_grid(maps.to(images.device), [count, 1, height, width], align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def relight(images: Tensor) -> Tensor:
    """Another exposure and tint, and soft patches of sun and shade."""
    count, channels, height, width = images.shape
    gamma = (_GAMMA * (2 * torch.rand(count, 1, 1, 1) - 1)).exp()
    tint = 1 + _TINT * (2 * torch.rand(count, channels, 1, 1) - 1)
    patches = _SHADE * torch.randn(count, 1, _PATCHES, _PATCHES)
    gamma, tint, patches = (each.to(images.device) for each in (gamma, tint, patches))
    light = functional.interpolate(patches, (height, width), mode="bilinear").exp()
    return (images.clamp_min(_DARKEST) ** gamma * tint * light).clamp_max(1)
