"""Pastes a batch's objects into its other frames (Ghiasi et al., 2021), so that a step sees more of them."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fleetlearn.tasks.centres import used
from fleetlearn.tasks.targets import CLASS, CROWD
from fleetlearn.tasks.views import LEAST_SEEN

_TRIES = 5  # for each frame
_MARGIN = 0.6  # the most of its surroundings that comes along on each side, as a share of its size
_ZOOM, _STRETCH = (0.5, 1.6), 1.15
_LEAST_PIXELS = 8  # an object is not shrunk below this

Rows = NDArray[np.float32]
"""Boxes in the columns of the targets, but in pixels."""


def paste_objects(frames: Tensor, boxes: Tensor, onto: Tensor, taken: Tensor, mirror: bool) -> Tensor:
    """Changes `onto`, whose boxes are `taken`, and returns these with the new ones. No box is covered."""
    _, _, height, width = frames.shape
    pixels = boxes.new_tensor([width, height, width, height, 1, 1])
    sources, placed = (
        [(each * pixels)[used(each)].cpu().numpy() for each in batch] for batch in (boxes, taken)
    )
    objects = [(frame, box) for frame, rows in enumerate(sources) for box in rows if not box[CROWD]]
    if not objects:
        return taken
    _, labels, counts = np.unique([box[CLASS] for _, box in objects], return_inverse=True, return_counts=True)
    chances = torch.from_numpy(1 / counts[labels])  # each class as often as another
    for target in range(len(onto)):
        for choice in chances.multinomial(_TRIES, replacement=True).tolist():
            frame, box = objects[choice]
            placed[target] = _paste(frames[frame], box, sources[frame], onto[target], placed[target], mirror)
    rows = [torch.from_numpy(each).to(pixels) / pixels for each in placed]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)


def _paste(frame: Tensor, box: Rows, boxes: Rows, onto: Tensor, taken: Rows, mirror: bool) -> Rows:
    """One of the frame's `boxes` at another size, with what it shows of its neighbours, if there is room."""
    (_, height, width), (left, top, right, bottom) = frame.shape, box[:CLASS].tolist()
    zoom, stretch, side, across, down, *margins = torch.rand(9).tolist()
    (x0, x1), (y0, y1) = _widened(left, right, margins[:2], width), _widened(top, bottom, margins[2:], height)
    least = min(max(_ZOOM[0], _LEAST_PIXELS / max(right - left, bottom - top)), _ZOOM[1])
    zoom = least * (_ZOOM[1] / least) ** zoom
    rows, columns = round((y1 - y0) * zoom), round((x1 - x0) * zoom * _STRETCH ** (2 * stretch - 1))
    x, y = int(across * (width - columns)), int(down * (height - rows))
    if (
        not (0 < rows <= height and 0 < columns <= width)
        or _area(_cut(taken, (x, y, x + columns, y + rows))).any()
    ):
        return taken
    patch = functional.interpolate(
        frame[None, :, y0:y1, x0:x1], (rows, columns), mode="bilinear", antialias=True
    )
    seen = _cut(boxes, (x0, y0, x1, y1))
    seen[_area(seen) < LEAST_SEEN * _area(boxes), CROWD] = 1
    if mirror and side < 0.5:
        patch, seen[:, [0, 2]] = patch.flip(3), x0 + x1 - seen[:, [2, 0]]
    onto[:, y : y + rows, x : x + columns] = patch[0]
    seen[:, :CLASS] = (seen[:, :CLASS] - [x0, y0] * 2) * ([columns / (x1 - x0), rows / (y1 - y0)] * 2) + [
        x,
        y,
    ] * 2
    return np.concatenate([taken, seen[_area(seen) > 0]])


def _widened(low: float, high: float, margins: list[float], limit: int) -> tuple[int, int]:
    before, after = (_MARGIN * (high - low) * margin for margin in margins)
    return max(int(low - before), 0), min(int(high + after) + 1, limit)


def _cut(boxes: Rows, window: Sequence[int]) -> Rows:
    seen = boxes.copy()
    seen[:, :CLASS] = boxes[:, :CLASS].clip([*window[:2]] * 2, [*window[2:]] * 2)
    return seen


def _area(boxes: Rows) -> Rows:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
