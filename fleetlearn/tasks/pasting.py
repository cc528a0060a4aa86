"""Pastes a batch's objects into its other frames (Ghiasi et al., 2021), so that a step sees more of them."""

import torch
from torch import Tensor
from torch.nn import functional

from fleetlearn.tasks.targets import CLASS, CROWD

_MARGIN = 0.6  # the most of its surroundings that comes along on each side, as a share of its size
_ZOOM = 1.6
_STRETCH = 1.15
_LEAST_PIXELS = 6


def paste_objects(frames: Tensor, boxes: Tensor, onto: Tensor, taken: Tensor, count: int, mirror: bool) -> Tensor:
    """Changes `onto`, whose boxes are `taken`, and returns these with the new ones. No box is covered."""
    _, _, height, width = frames.shape
    pixels = boxes.new_tensor([width, height] * 2)
    sources = (_used(boxes) & (boxes[..., CROWD] == 0)).nonzero().tolist()
    added = taken.new_zeros(len(onto), count, taken.shape[2])
    for target in range(len(onto) if sources else 0):
        blocked = (taken[target, _used(taken[target]), :CLASS] * pixels).tolist()
        for slot, (choice, zoom, stretch, across, down, side, *margins) in enumerate(torch.rand(count, 10).tolist()):
            frame, row = sources[int(choice * len(sources))]
            left, top, right, bottom = (boxes[frame, row, :CLASS] * pixels).tolist()
            x0, x1 = _widened(left, right, margins[:2], width)
            y0, y1 = _widened(top, bottom, margins[2:], height)
            zoom = _ZOOM ** (2 * zoom - 1)
            w, h = round((x1 - x0) * zoom * _STRETCH ** (2 * stretch - 1)), round((y1 - y0) * zoom)
            x, y = int(across * (width - w)), int(down * (height - h))
            others = (boxes[frame, _used(boxes[frame]), :CLASS] * pixels).tolist()
            if (
                min(w, h) < _LEAST_PIXELS
                or w > width
                or h > height
                or _overlaps((x, y, x + w, y + h), blocked)
                or _overlaps((x0, y0, x1, y1), others) > 1
            ):
                continue
            patch = functional.interpolate(frames[frame, None, :, y0:y1, x0:x1], (h, w), mode="bilinear")[0]
            if mirror and side < 0.5:
                patch, left, right = patch.flip(2), x0 + x1 - right, x0 + x1 - left
            onto[target, :, y : y + h, x : x + w] = patch
            left, right = (x + (each - x0) * w / (x1 - x0) for each in (left, right))
            top, bottom = (y + (each - y0) * h / (y1 - y0) for each in (top, bottom))
            blocked.append([left, top, right, bottom])
            added[target, slot, :CLASS] = pixels.new_tensor(blocked[-1]) / pixels
            added[target, slot, CLASS] = boxes[frame, row, CLASS]
    return torch.cat([taken, added], 1)


def _used(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])


def _widened(low: float, high: float, margins: list[float], limit: int) -> tuple[int, int]:
    before, after = (_MARGIN * (high - low) * margin for margin in margins)
    return max(int(low - before), 0), min(int(high + after) + 1, limit)


def _overlaps(box: tuple[int, int, int, int], others: list[list[float]]) -> int:
    return sum(box[0] < right and left < box[2] and box[1] < bottom and top < box[3] for left, top, right, bottom in others)
