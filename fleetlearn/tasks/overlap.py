"""The metrics of masks and boxes. Neither is a mean over frames: all the frames count together."""

import math

import numpy as np

from fleetlearn.samples import Array
from fleetlearn.tasks.metric import Errors, Metric
from fleetlearn.tasks.targets import ANY_CLASS, CLASS, CROWD, IGNORED, MAX_BOXES, Boxes

_LEAST_IOU = 0.5
_RECALLS = np.linspace(0, 1, 101)  # where COCO reads the precision


class _MeanOverClasses(Metric):
    """A class that the samples lack is left out."""

    higher_is_better = True

    def error(self, errors: Errors) -> float:
        scores = [score for score in self.by_class(errors) if score is not None]
        return 1 - float(np.mean(scores)) if scores else math.nan


class MeanIoU(_MeanOverClasses):
    name = "mIoU"

    def by_class(self, errors: Errors) -> list[float | None]:
        return [float(both / (true + given - both)) if true else None for both, true, given in errors.sum(0)]


def count_pixels(masks: Array, y: Array, classes: int) -> Errors:
    """For each frame and class: the pixels that are right, that it truly has, and that it was given."""
    counts = np.zeros((len(y), classes, 3))
    for row, given, true in zip(counts, masks, y, strict=True):
        given, true = given[true != IGNORED], true[true != IGNORED]
        for column, pixels in enumerate((true[true == given], true, given)):
            row[:, column] = np.bincount(pixels, minlength=classes)
    return counts


class MeanAveragePrecision(_MeanOverClasses):
    """COCO's, at an IoU of 0.5."""

    name = "mAP50"

    def by_class(self, errors: Errors) -> list[float | None]:
        scores, classes, hits = errors[:, : 3 * MAX_BOXES].reshape(-1, 3).T
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        classes, hits = classes[order], hits[order]
        return [
            _average_precision(hits[classes == label], objects) if objects else None
            for label, objects in enumerate(errors[:, 3 * MAX_BOXES :].sum(0))
        ]


def match_boxes(found: list[Array], y: Array, classes: int) -> Errors:
    """For each frame: the score, class and hit of each answer that counts, then its objects per class."""
    rows = np.zeros((len(y), 3 * MAX_BOXES + classes))
    for row, answers, boxes in zip(rows, found, y, strict=True):
        boxes = boxes[Boxes.used(boxes)]
        judged = _judged(answers[np.argsort(-answers[:, 4], kind="stable")], boxes)
        row[: 3 * len(judged)] = np.ravel(judged)
        row[3 * MAX_BOXES :] = np.bincount(boxes[boxes[:, CROWD] == 0, CLASS].astype(int), minlength=classes)
    return rows


def _judged(answers: Array, boxes: Array) -> list[tuple[float, float, bool]]:
    """The surest answer chooses first, and an object is found only once."""
    crowd, judged = boxes[:, CROWD] > 0, []
    free = ~crowd
    for (*_, score, label), overlaps in zip(answers, _overlaps(answers, boxes, crowd), strict=True):
        fits = (overlaps >= _LEAST_IOU) & ((boxes[:, CLASS] == label) | (boxes[:, CLASS] == ANY_CLASS))
        if (fits & free).any():
            free[np.argmax(overlaps * (fits & free))] = False
            judged.append((score, label, True))
        elif not (fits & crowd).any():
            judged.append((score, label, False))
    return judged


def _overlaps(answers: Array, boxes: Array, crowd: Array) -> Array:
    """The IoU of each pair. With a crowd it is the share of the answer that lies inside."""
    a, b = answers[:, None, :4].astype(np.float64), boxes[None, :, :4].astype(np.float64)
    both = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    area_a, area_b = ((each[..., 2:] - each[..., :2]).prod(-1) for each in (a, b))
    return np.asarray(both / np.where(crowd, area_a, area_a + area_b - both).clip(1e-12))


def _average_precision(hits: Array, objects: float) -> float:
    right = np.cumsum(hits)
    best_from_here = np.maximum.accumulate((right / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(best_from_here, 0)[np.searchsorted(right / objects, _RECALLS)].mean())
