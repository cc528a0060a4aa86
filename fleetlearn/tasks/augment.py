"""Random changes to training images that keep their class. Never a mirror: it turns left into right."""

import torch
from torch import Tensor
from torch.nn import functional

# The most that each entry of the 2×3 affine map moves: about 12% of zoom, 7° of turn and 6% of shift.
_REACH = torch.tensor([[0.12, 0.12, 0.12], [0.12, 0.12, 0.12]])


def warp(images: Tensor) -> Tensor:
    count, _, height, width = images.shape
    maps = torch.eye(2, 3) + (2 * torch.rand(count, 2, 3) - 1) * _REACH
    grid = functional.affine_grid(maps.to(images.device), [count, 1, height, width], align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
