"""The usual outputs of detectors, each read as K×6: left, top, right, bottom, score and class."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from agent.teacher.network import Outputs
from fleetlearn.samples import Array
from fleetlink.errors import Unfit

_MOST_SHARE = 2.0  # larger sides are in pixels
_SAME_OBJECT_IOU = 0.65


class Convention(NamedTuple):
    name: str
    read: Callable[[Outputs], Array]
    pixels: str = "0-1"
    letterbox: bool = False


def convention_of(outputs: Outputs, classes: int) -> Convention:
    """From what the model gave for some frame."""
    if "logits" in outputs and "pred_boxes" in outputs:
        return _detr_convention(outputs, "logits", classes)
    if "pred_logits" in outputs and "pred_boxes" in outputs:
        return _detr_convention(outputs, "pred_logits", classes)
    boxes, scores = _named(outputs, "boxes", "dets"), _named(outputs, "scores")
    labels = _named(outputs, "labels", "classes")
    if boxes and labels and outputs[boxes].shape[-1] == (4 if scores else 5):
        return Convention("boxes, scores and labels", partial(_listed, boxes, scores, labels))
    name, first = next(iter(outputs.items()))
    if first.ndim == 3:
        _, rows, columns = first.shape
        if columns == 6 and np.isin(first[..., 5], range(classes)).all():
            return Convention("rows of box, score and class", lambda found: found[name][0], letterbox=True)
        if rows == 4 + classes:
            return Convention("YOLOv8", lambda found: _yolo(found[name][0].T, classes), letterbox=True)
        if columns in (4 + classes, 5 + classes):
            return Convention("YOLOv5", lambda found: _yolo(found[name][0], classes), letterbox=True)
    raise Unfit(f"its outputs ({shapes(outputs)}) are not those of a known detector of {classes} classes")


def shapes(outputs: Outputs) -> str:
    return ", ".join(f"{name} {'×'.join(map(str, each.shape))}" for name, each in list(outputs.items())[:4])


def in_shares(boxes: Array, size: tuple[int, ...], filled: tuple[int, int]) -> Array:
    """Of the frame, which fills the top left of the model's input. Boxes without an area are left out."""
    boxes = boxes[np.isfinite(boxes).all(1)].astype(np.float32)
    if boxes[:, :4].max(initial=0) <= _MOST_SHARE:
        boxes[:, :4] *= np.tile(size[1::-1], 2)
    boxes[:, :4] = (boxes[:, :4] / np.tile(filled[::-1], 2)).clip(0, 1)
    return np.asarray(boxes[(boxes[:, 2:4] > boxes[:, :2]).all(1)])


def suppressed(boxes: Array, most: int) -> Array:
    """Surest first, without those that overlap a surer one of their class."""
    left = boxes[np.argsort(-boxes[:, 4], kind="stable")]
    kept: list[Array] = []
    while len(left) and len(kept) < most:
        best, left = left[0], left[1:]
        kept.append(best)
        both = (np.minimum(best[2:4], left[:, 2:4]) - np.maximum(best[:2], left[:, :2])).clip(0).prod(1)
        either = (best[2:4] - best[:2]).prod() + (left[:, 2:4] - left[:, :2]).prod(1) - both
        left = left[(both <= _SAME_OBJECT_IOU * either) | (left[:, 5] != best[5])]
    return np.array(kept, np.float32).reshape(-1, 6)


def softmax(logits: Array) -> Array:
    powers = np.exp(logits.astype(np.float32) - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def sigmoid(logits: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(logits.astype(np.float32) / 2))


def _detr_convention(outputs: Outputs, logits: str, classes: int) -> Convention:
    """DETR's last class means no object. Its successors have none, and score each class by itself."""
    if (found := outputs[logits].shape[-1]) not in (classes, classes + 1):
        raise Unfit(f"it scores {found} classes, but {classes} are named. Check `names`")

    def read(outputs: Outputs) -> Array:
        scores = softmax(outputs[logits][0])[:, :-1] if found > classes else sigmoid(outputs[logits][0])
        return _from_centres(outputs["pred_boxes"][0], scores)

    return Convention("DETR", read, "imagenet")


def _named(outputs: Outputs, *endings: str) -> str | None:
    """The shortest, as `detection_boxes` is beside `raw_detection_boxes`."""
    return min((name for name in outputs if name.endswith(endings)), key=len, default=None)


def _listed(boxes: str, scores: str | None, labels: str, outputs: Outputs) -> Array:
    rows = outputs[boxes].reshape(-1, outputs[boxes].shape[-1])
    sides = [1, 0, 3, 2] if boxes == "detection_boxes" else [0, 1, 2, 3]  # TensorFlow's start with the top
    sure = outputs[scores].ravel() if scores else rows[:, 4]
    if not len(rows) == len(sure) == outputs[labels].size:
        raise Unfit(f"its outputs ({shapes(outputs)}) lack a score and a label for each box")
    return np.column_stack([rows[:, sides], sure, outputs[labels].ravel()])


def _yolo(rows: Array, classes: int) -> Array:
    """Older ones have a score for any object before those of the classes."""
    objectness = rows[:, 4:5] if rows.shape[1] > 4 + classes else 1
    return _from_centres(rows[:, :4], rows[:, -classes:] * objectness)


def _from_centres(boxes: Array, scores: Array) -> Array:
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return np.column_stack([centres - halves, centres + halves, scores.max(1), scores.argmax(1)])
