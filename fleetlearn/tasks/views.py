"""Random views of a camera's frames: a window, perhaps mirrored, in another light."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fleetlearn.tasks.targets import CLASS, CROWD, IGNORED

_GAIN, _TINT, _LIFT = 0.4, 0.08, 0.1
_LEAST_SEEN = 0.5  # of a box. One that is cut further is neither right nor wrong


class View(NamedTuple):
    """Where the whole frame lies in the view, in the view's pixels. It may reach beyond it."""

    left: int
    top: int
    width: int
    height: int
    mirrored: bool


def random_views(
    count: int, frame: tuple[int, int], size: tuple[int, int], zoom: tuple[float, float], mirror: bool
) -> list[View]:
    """Of `size`, with the frame enlarged by a factor between the two of `zoom`."""
    views = []
    for scale, across, down, side in torch.rand(count, 4).tolist():
        height, width = (round(pixels * zoom[0] * (zoom[1] / zoom[0]) ** scale) for pixels in frame)
        left, top = round(across * (size[1] - width)), round(down * (size[0] - height))
        views.append(View(left, top, width, height, mirror and side < 0.5))
    return views


def frames_in(views: list[View], images: Tensor, size: tuple[int, int]) -> Tensor:
    return _placed(views, images, size, "bilinear", 0.45)


def masks_in(views: list[View], masks: Tensor, size: tuple[int, int]) -> Tensor:
    return _placed(views, masks[:, None], size, "nearest-exact", IGNORED)[:, 0]


def boxes_in(views: list[View], boxes: Tensor, size: tuple[int, int]) -> Tensor:
    place = boxes.new_tensor(views)[:, None]
    corners = boxes[..., :CLASS]
    corners = torch.where(
        place[..., 4:] > 0,
        (corners * corners.new_tensor([-1, 1, -1, 1]) + corners.new_tensor([1, 0, 1, 0]))[..., [2, 1, 0, 3]],
        corners,
    )
    corners = (corners * place[..., [2, 3, 2, 3]] + place[..., [0, 1, 0, 1]]) / boxes.new_tensor(
        [size[1], size[0]] * 2
    )
    seen = corners.clamp(0, 1)
    area, seen_area = ((each[..., 2:] - each[..., :2]).prod(-1) for each in (corners, seen))
    crowd = (boxes[..., CROWD] > 0) | (seen_area < _LEAST_SEEN * area)
    return torch.cat([seen, boxes[..., CLASS, None], crowd[..., None]], -1)


def relit(images: Tensor) -> Tensor:
    count, channels = images.shape[:2]

    def spread(reach: float, values: int) -> Tensor:
        return ((2 * torch.rand(count, values, 1, 1) - 1) * reach).to(images.device)

    gain = (spread(_GAIN, 1) + spread(_TINT, channels)).exp()
    return torch.addcmul(spread(_LIFT, 1), images, gain).clamp_(0, 1)


def _placed(views: list[View], images: Tensor, size: tuple[int, int], mode: str, blank: float) -> Tensor:
    placed = images.new_empty(len(images), *size, images.shape[1]).permute(0, 3, 1, 2).fill_(blank)
    for (left, top, width, height, mirrored), image, view in zip(views, images, placed, strict=True):
        whole = functional.interpolate(image[None], (height, width), mode=mode)[0]
        whole = whole.flip(2) if mirrored else whole
        seen = whole[:, max(-top, 0) : size[0] - top, max(-left, 0) : size[1] - left]
        view[:, max(top, 0) : top + height, max(left, 0) : left + width] = seen
    return placed
