"""A user's backbone that stays a torch module, since some of it is trained."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fleetlearn.backbones.maps import stride_of
from fleetlink.config.model_spec import FeatureMap


class TorchBackbone(nn.Module):
    """Takes images from 0 to 1. Gives one map for each stride, the finest first."""

    def __init__(self, module: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.module, self._mean, self._std = module, mean, std

    def forward(self, images: Tensor) -> list[Tensor]:
        mean, std = (
            torch.tensor(each, dtype=images.dtype, device=images.device).view(3, 1, 1)
            for each in (self._mean, self._std)
        )
        by_width: dict[int, list[Tensor]] = {}
        for each in as_maps(self.module((images - mean) / std)):
            by_width.setdefault(int(each.shape[3]), []).append(each)
        same_size = [by_width[width] for width in sorted(by_width, reverse=True)]
        return [torch.cat(maps, 1) if len(maps) > 1 else maps[0] for maps in same_size]

    @torch.no_grad()
    def feature_maps(self, height: int, width: int) -> tuple[FeatureMap, ...]:
        maps = self.eval()(torch.zeros(1, 3, height, width))
        return tuple(FeatureMap(each.shape[1], stride_of((height, width), each.shape[2:])) for each in maps)


def as_maps(output: object) -> list[Tensor]:
    maps = list(output.values()) if isinstance(output, Mapping) else output
    listed: list[Any] = list(maps) if isinstance(maps, list | tuple) else [maps]
    if not listed or not all(isinstance(each, Tensor) and each.ndim == 4 for each in listed):
        raise ValueError("a backbone must give a feature map, N×C×h×w, or a list of them")
    return listed
