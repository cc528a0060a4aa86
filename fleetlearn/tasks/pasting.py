"""Pastes a batch's objects into its other frames (Ghiasi et al., 2021), so that a step sees more of them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from fleetlearn.tasks.centres import used
from fleetlearn.tasks.targets import CLASS, CROWD

_TRIES = 6  # for each frame
_MARGIN = 0.6  # the most of its surroundings that comes along on each side, as a share of its size
_ZOOM, _STRETCH = 1.6, 1.15
_LEAST_PIXELS = 6


def paste_objects(frames: Tensor, boxes: Tensor, onto: Tensor, taken: Tensor, mirror: bool) -> Tensor:
    """Changes `onto`, whose boxes are `taken`, and returns these with the new ones. No box is covered."""
    _, _, height, width = frames.shape
    pixels = boxes.new_tensor([width, height] * 2)
    sources = (used(boxes) & (boxes[..., CROWD] == 0)).nonzero().tolist()
    added = taken.new_zeros(len(onto), _TRIES, taken.shape[2])
    for target in range(len(onto) if sources else 0):
        blocked = (taken[target, used(taken[target]), :CLASS] * pixels).tolist()
        for slot, (choice, across, down) in enumerate(torch.rand(_TRIES, 3).tolist()):
            frame, row = sources[int(choice * len(sources))]
            others = (boxes[frame, used(boxes[frame]), :CLASS] * pixels).tolist()
            cut = _cut_out(frames[frame], (boxes[frame, row, :CLASS] * pixels).tolist(), others, mirror)
            if cut is None:
                continue
            (patch, box), (rows, columns) = cut, cut[0].shape[1:]
            x, y = int(across * (width - columns)), int(down * (height - rows))
            if not _overlaps((x, y, x + columns, y + rows), blocked):
                onto[target, :, y : y + rows, x : x + columns] = patch
                blocked.append([x + box[0], y + box[1], x + box[2], y + box[3]])
                added[target, slot, :CLASS] = pixels.new_tensor(blocked[-1]) / pixels
                added[target, slot, CLASS] = boxes[frame, row, CLASS]
    return torch.cat([taken, added], 1)


def _cut_out(
    frame: Tensor, box: list[float], boxes: list[list[float]], mirror: bool
) -> tuple[Tensor, list[float]] | None:
    """A patch at another size, and the box in its pixels. None if it would bring a second object along."""
    (_, height, width), (left, top, right, bottom) = frame.shape, box
    zoom, stretch, side, *margins = torch.rand(7).tolist()
    x0, x1 = _widened(left, right, margins[:2], width)
    y0, y1 = _widened(top, bottom, margins[2:], height)
    zoom = _ZOOM ** (2 * zoom - 1)
    rows, columns = round((y1 - y0) * zoom), round((x1 - x0) * zoom * _STRETCH ** (2 * stretch - 1))
    fits = _LEAST_PIXELS <= rows <= height and _LEAST_PIXELS <= columns <= width
    if not fits or _overlaps((x0, y0, x1, y1), boxes) > 1:
        return None
    patch = functional.interpolate(frame[None, :, y0:y1, x0:x1], (rows, columns), mode="bilinear")[0]
    if mirror and side < 0.5:
        patch, left, right = patch.flip(2), x0 + x1 - right, x0 + x1 - left
    across, down = columns / (x1 - x0), rows / (y1 - y0)
    return patch, [(left - x0) * across, (top - y0) * down, (right - x0) * across, (bottom - y0) * down]


def _widened(low: float, high: float, margins: list[float], limit: int) -> tuple[int, int]:
    before, after = (_MARGIN * (high - low) * margin for margin in margins)
    return max(int(low - before), 0), min(int(high + after) + 1, limit)


def _overlaps(box: Sequence[float], others: list[list[float]]) -> int:
    return sum(
        box[0] < right and left < box[2] and box[1] < bottom and top < box[3]
        for left, top, right, bottom in others
    )
