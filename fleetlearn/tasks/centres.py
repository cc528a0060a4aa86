"""Boxes as maps: each cell says how near it is to an object's centre, and how far that box's sides are.

After TTFNet (Liu et al., 2020), which learns in few steps since all cells near a centre learn its box.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fleetlearn.tasks.targets import ANY_CLASS, CLASS, CROWD, MAX_BOXES

SIDES = 4
"""The first channels. The classes follow."""
_PRIOR = -4.0  # added to the logits, since nearly all cells hold nothing
_USUAL_CELLS = 2.0  # from a centre to a side
_SPREAD = 0.15  # of a box's size: the standard deviation of its peak
_LEAST_SPREAD_CELLS = 0.5
_BOX_WEIGHT = 2.0
_SAME_OBJECT_IOU = 0.4


def box_loss(decoded: Tensor, targets: Tensor) -> Tensor:
    _, _, height, width = decoded.shape
    logits, guessed = _per_cell(decoded)
    centres = _centres(decoded)
    heat, counted = torch.zeros_like(logits), torch.ones_like(logits)
    frames, rows = ((targets[..., 2] > targets[..., 0]) & (targets[..., 3] > targets[..., 1])).nonzero().T
    boxes = targets[frames, rows]
    corners = boxes[:, :CLASS] * boxes.new_tensor([width, height, width, height])
    middle, size = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    offsets = centres - middle[:, None]
    peaks = (
        -0.5 * (offsets / (_SPREAD * size[:, None]).clamp(min=_LEAST_SPREAD_CELLS)).square().sum(2)
    ).softmax(1)
    inside = (offsets.abs() <= size[:, None] / 2 + 0.5).all(2)
    is_object = boxes[:, CROWD] == 0
    for index, (frame, label) in enumerate(zip(frames.tolist(), boxes[:, CLASS].int().tolist(), strict=True)):
        if is_object[index]:
            heat[frame, label] = heat[frame, label].maximum(peaks[index] / peaks[index].max())
        else:
            counted[frame, slice(None) if label == ANY_CLASS else label, inside[index]] = 0
    objects = is_object.sum().clamp(min=1)
    # The quality focal loss (Li et al., 2020).
    entropy = functional.binary_cross_entropy_with_logits(logits, heat, reduction="none")
    focal = (entropy * (logits.sigmoid() - heat).square() * counted.maximum(heat)).sum() / heat.sum().clamp(
        min=1
    )
    near, cells = (peaks * is_object[:, None] > 0.02 * peaks.amax(1, keepdim=True)).nonzero().T
    misses = 1 - _generalised_iou(guessed[frames[near], cells], corners[near])
    return focal + _BOX_WEIGHT * (misses * peaks[near, cells]).sum() / objects


def surest_boxes(decoded: Tensor) -> Tensor:
    """The surest peaks. One that overlaps a surer one of its class gets the score 0."""
    height, width = int(decoded.shape[2]), int(decoded.shape[3])
    logits = decoded[:, SIDES:]
    is_peak = (logits == functional.max_pool2d(logits, 3, 1, 1)).flatten(2)
    logits, boxes = _per_cell(decoded)
    count = min(MAX_BOXES, int(logits.shape[1]) * height * width)
    scores, places = (logits.sigmoid() * is_peak).flatten(1).topk(count)
    labels = torch.div(places, height * width, rounding_mode="trunc")
    cells = places - labels * (height * width)
    boxes = boxes.gather(1, cells[..., None].expand(-1, -1, 4)) / decoded.new_tensor([width, height] * 2)
    boxes = boxes.clamp(0, 1)
    # Fast NMS (Bolya et al., 2019). Moving each class aside keeps them from overlapping.
    left, top, right, bottom = (boxes + 2 * labels[..., None]).unbind(2)
    across = (right[:, None].minimum(right[..., None]) - left[:, None].maximum(left[..., None])).relu()
    down = (bottom[:, None].minimum(bottom[..., None]) - top[:, None].maximum(top[..., None])).relu()
    areas = (right - left) * (bottom - top) * (_SAME_OBJECT_IOU / (1 + _SAME_OBJECT_IOU))
    excess = (across * down - areas[:, None] - areas[..., None]).triu(1).amax(1)
    return torch.cat([boxes, (scores * (excess <= 0))[..., None], labels[..., None].float()], 2)


def _per_cell(decoded: Tensor) -> tuple[Tensor, Tensor]:
    """Logits, N×classes×cells, and boxes in cells, N×cells×4."""
    reach = (_USUAL_CELLS * decoded[:, :SIDES].clamp(max=6).exp()).flatten(2).transpose(1, 2)
    boxes = _centres(decoded).repeat(1, 2) + reach * decoded.new_tensor([-1, -1, 1, 1])
    return decoded[:, SIDES:].flatten(2) + _PRIOR, boxes


def _centres(decoded: Tensor) -> Tensor:
    """Of the cells, row by row: across, then down."""
    rows, columns = np.indices([int(side) for side in decoded.shape[2:]])
    return decoded.new_tensor(np.stack([columns.ravel(), rows.ravel()], 1) + 0.5)


def _generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    """Of pairs of boxes (Rezatofighi et al., 2019)."""
    low, high = a.minimum(b), a.maximum(b)
    both, hull = (low[:, 2:] - high[:, :2]).relu().prod(1), (high[:, 2:] - low[:, :2]).prod(1)
    either = (a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1) - both
    return both / either - (hull - either) / hull
