"""Enlarges feature maps in the way that onnxruntime runs fastest."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional


def upsampled(maps: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    """Given as a whole factor, it gets a vectorised kernel, which a size does not."""
    factor = size[0] // int(maps.shape[2])
    if [factor * int(side) for side in maps.shape[2:]] == list(size):
        return functional.interpolate(maps, scale_factor=float(factor), mode=mode)
    return functional.interpolate(maps, list(size), mode=mode)
