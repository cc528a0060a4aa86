"""Boxes as maps: each cell says how near it is to an object's centre, and how far that box's sides are.

After TTFNet (Liu et al., 2020), which learns in few steps since all cells near a centre learn its box.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fleetlearn.tasks.targets import ANY_CLASS, CLASS, CROWD, MAX_BOXES

_PRIOR = -4.0  # added to the logits, since nearly all cells hold nothing
_USUAL_CELLS = 2.0  # from a centre to a side
_SPREAD = 0.15  # of a box's size: the standard deviation of its peak
_LEAST_SPREAD_CELLS = 0.5
_NEAR = 0.02  # of a peak's height: the cells above it learn its box
_BOX_WEIGHT = 2.0
_SAME_OBJECT_IOU = 0.4


def used(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])


def box_loss(sides: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
    """`sides` is N×4×h×w, and `logits` N×classes×h×w."""
    _, _, height, width = sides.shape
    logits = logits.flatten(2) + _PRIOR
    frames, rows = used(targets).nonzero().T
    boxes = targets[frames, rows]
    corners, is_object = boxes[:, :CLASS] * boxes.new_tensor([width, height] * 2), boxes[:, CROWD] == 0
    middle, size = (
        (corners[:, None, :2] + corners[:, None, 2:]) / 2,
        corners[:, None, 2:] - corners[:, None, :2],
    )
    offsets = _centres(sides) - middle
    peaks = (-0.5 * (offsets / (_SPREAD * size).clamp(min=_LEAST_SPREAD_CELLS)).square().sum(2)).softmax(1)
    heights, inside = peaks / peaks.amax(1, keepdim=True), (offsets.abs() <= size / 2 + 0.5).all(2)

    heat, counted = torch.zeros_like(logits), torch.ones_like(logits)
    for index, (frame, label) in enumerate(zip(frames.tolist(), boxes[:, CLASS].int().tolist(), strict=True)):
        if is_object[index]:
            heat[frame, label] = heat[frame, label].maximum(heights[index])
        else:
            counted[frame, slice(None) if label == ANY_CLASS else label, inside[index]] = 0
    entropy = functional.binary_cross_entropy_with_logits(logits, heat, reduction="none")
    focal = entropy * (logits.sigmoid() - heat).square() * counted.maximum(heat)  # Li et al., 2020

    near, cells = (heights * is_object[:, None] > _NEAR).nonzero().T
    misses = (1 - _generalised_iou(_boxes(sides)[frames[near], cells], corners[near])) * peaks[near, cells]
    return focal.sum() / heat.sum().clamp(min=1) + _BOX_WEIGHT * misses.sum() / is_object.sum().clamp(min=1)


def surest_boxes(sides: Tensor, logits: Tensor) -> Tensor:
    """Those at the highest peaks. One that overlaps a surer one of its class gets the score 0."""
    classes, height, width = (int(side) for side in logits.shape[1:])
    peaks = (logits + _PRIOR).sigmoid() * (logits == functional.max_pool2d(logits, 3, 1, 1))
    scores, places = peaks.flatten(1).topk(min(MAX_BOXES, classes * height * width))
    labels = torch.div(places, height * width, rounding_mode="trunc")
    cells = places - labels * (height * width)
    boxes = _boxes(sides).gather(1, cells[..., None].expand(-1, -1, 4))
    boxes = (boxes / sides.new_tensor([width, height] * 2)).clamp(0, 1)
    # Fast NMS (Bolya et al., 2019). Moving each class aside keeps the classes from overlapping.
    left, top, right, bottom = (boxes + 2 * labels[..., None]).unbind(2)
    across = (right[:, None].minimum(right[..., None]) - left[:, None].maximum(left[..., None])).relu()
    down = (bottom[:, None].minimum(bottom[..., None]) - top[:, None].maximum(top[..., None])).relu()
    allowed = (right - left) * (bottom - top) * (_SAME_OBJECT_IOU / (1 + _SAME_OBJECT_IOU))
    excess = (across * down - allowed[:, None] - allowed[..., None]).triu(1).amax(1)
    return torch.cat([boxes, (scores * (excess <= 0))[..., None], labels[..., None].float()], 2)


def _boxes(sides: Tensor) -> Tensor:
    """N×cells×4, measured in cells."""
    reach = (_USUAL_CELLS * sides.clamp(max=6).exp()).flatten(2).transpose(1, 2)
    return _centres(sides).repeat(1, 2) + reach * sides.new_tensor([-1, -1, 1, 1])


def _centres(maps: Tensor) -> Tensor:
    """Of the cells, row by row: across, then down."""
    rows, columns = np.indices([int(side) for side in maps.shape[2:]])
    return maps.new_tensor(np.stack([columns.ravel(), rows.ravel()], 1) + 0.5)


def _generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    """Of pairs of boxes (Rezatofighi et al., 2019)."""
    low, high = a.minimum(b), a.maximum(b)
    both, hull = (low[:, 2:] - high[:, :2]).relu().prod(1), (high[:, 2:] - low[:, :2]).prod(1)
    either = (a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1) - both
    return both / either - (hull - either) / hull
