"""Random views of a camera's frames: nearer or further, moved, perhaps mirrored, in another light."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fleetlearn.tasks.targets import CLASS, CROWD, IGNORED

_GAIN, _TINT = 0.4, 0.08  # logarithms of the factors on all channels, and on each
_LIFT = 0.1
_GREY = 0.45
LEAST_SEEN = 0.5  # of a box. One that is cut further is neither right nor wrong


class View(NamedTuple):
    """Where the whole frame lies in a view of the frame's size, in pixels. It may reach beyond it."""

    left: int
    top: int
    width: int
    height: int
    mirrored: bool


def random_views(images: Tensor, zoom: tuple[float, float], mirror: bool) -> list[View]:
    """Each frame is enlarged by a factor between the two of `zoom`."""
    views, (count, _, rows, columns) = [], images.shape
    for scale, across, down, side in torch.rand(count, 4).tolist():
        height, width = (round(pixels * zoom[0] * (zoom[1] / zoom[0]) ** scale) for pixels in (rows, columns))
        left, top = round(across * (columns - width)), round(down * (rows - height))
        views.append(View(left, top, width, height, mirror and side < 0.5))
    return views


def frames_in(views: list[View], images: Tensor) -> Tensor:
    return _placed(views, images, "bilinear", _GREY)


def masks_in(views: list[View], masks: Tensor) -> Tensor:
    return _placed(views, masks[:, None], "nearest-exact", IGNORED)[:, 0]


def boxes_in(views: list[View], boxes: Tensor, images: Tensor) -> Tensor:
    left, top, right, bottom = boxes[..., :CLASS].unbind(2)
    offset, size, mirrored = torch.split(boxes.new_tensor(views)[:, None], 2, 2)
    corners = torch.stack([1 - right, top, 1 - left, bottom], 2).where(mirrored > 0, boxes[..., :CLASS])
    pixels = boxes.new_tensor([images.shape[3], images.shape[2]] * 2)
    corners = (corners * size.tile(2) + offset.tile(2)) / pixels
    seen = corners.clamp(0, 1)
    area, seen_area = ((each[..., 2:] - each[..., :2]).prod(2) for each in (corners, seen))
    crowd = (boxes[..., CROWD] > 0) | (seen_area < LEAST_SEEN * area)
    return torch.cat([seen, boxes[..., CLASS, None], crowd[..., None]], 2)


def relit(images: Tensor) -> Tensor:
    count, channels = images.shape[:2]

    def spread(reach: float, values: int) -> Tensor:
        return ((2 * torch.rand(count, values, 1, 1) - 1) * reach).to(images.device)

    gain = (spread(_GAIN, 1) + spread(_TINT, channels)).exp()
    row = torch.empty_like(images[:, :, :1]).copy_(gain)  # a whole row of factors gets a vectorised kernel
    return (images * row).add_(spread(_LIFT, 1)).clamp_(0, 1)


def _placed(views: list[View], images: Tensor, mode: str, blank: float) -> Tensor:
    placed, (rows, columns) = torch.full_like(images, blank), images.shape[2:]
    for (left, top, width, height, mirrored), image, view in zip(views, images, placed, strict=True):
        whole = functional.interpolate(image[None], (height, width), mode=mode)[0]
        whole = whole.flip(2) if mirrored else whole
        seen = whole[:, max(-top, 0) : rows - top, max(-left, 0) : columns - left]
        view[:, max(top, 0) : top + height, max(left, 0) : left + width] = seen
    return placed
