"""From samples as the car's software gives them to those that the task stores."""

from typing import Any, NamedTuple

import numpy as np

from agent.samples.batch import Array, check_mask_size, fit_frames, fit_inputs
from fleetlearn.tasks import Boxes, Masks, kind_of
from fleetlearn.tasks.labels import class_named, label_of, label_of_number
from fleetlearn.tasks.targets import CLASS
from fleetlearn.tasks.values import finite
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit


class Fitted(NamedTuple):
    x: Array
    y: Array


def fit_given(x: Any, y: Any, spec: TaskSpec, any_size: bool) -> Fitted:
    """One sample or a batch. With `any_size`, frames are stretched to the task's shape."""
    if not any_size:
        x, y = np.asarray(x), np.asarray(y)
        if x.shape == spec.shape:
            x, y = x[None], y[None]
        x, y = fit_inputs(x, spec), kind_of(spec).fit_targets(np.atleast_1d(y))
        _check_counts(x, y)
        return Fitted(x, y)
    frames, targets = _as_batch(x, y, spec)
    inputs = np.empty((len(frames), *spec.shape), np.uint8)
    stored = kind_of(spec).targets.zeros(len(frames))
    for index, (frame, target) in enumerate(zip(frames, targets, strict=True)):
        inputs[index] = fit_frames(frame[None], spec)[0]
        stored[index] = _fit_target(target, frame.shape[:2], spec)
    return Fitted(inputs, stored)


def names_its_classes(x: Any, y: Any, spec: TaskSpec) -> bool:
    """Whether these samples, which fit the task, give each class by its name."""
    if isinstance(kind_of(spec).targets, Boxes):
        y = [box[CLASS] for boxes in _as_batch(x, y, spec)[1] for box in _box_rows(boxes)]
    return all(class_named(str(label), spec.classes) is not None for label in np.asarray(y).flat)


def _as_batch(x: Any, y: Any, spec: TaskSpec) -> tuple[list[Array], Any]:
    is_list = isinstance(x, list | tuple) and (not x or np.ndim(x[0]) == len(spec.shape))
    if not is_list and np.ndim(x := np.asarray(x)) <= len(spec.shape):
        return [x], [y]
    if not isinstance(y, list | tuple):
        y = np.atleast_1d(y)
    _check_counts(x, y)
    return [np.asarray(frame) for frame in x], y


def _check_counts(x: Any, y: Any) -> None:
    if len(x) != len(y):
        raise Unfit(f"x has {len(x)} samples, but y has {len(y)}")


def _fit_target(target: Any, size: tuple[int, ...], spec: TaskSpec) -> Array:
    kind = kind_of(spec)
    y = _boxes(target, size, spec.classes) if isinstance(kind.targets, Boxes) else np.asarray(target)
    if isinstance(kind.targets, Masks):
        check_mask_size(y.shape, size, spec)
    return np.asarray(kind.fit_targets(y[None])[0])


def _box_rows(boxes: Any) -> Array:
    rows = np.array([] if boxes is None else boxes, object)
    if rows.size and (rows.ndim != 2 or rows.shape[1] != CLASS + 1):
        raise Unfit(
            f"a frame's boxes have the shape {'×'.join(map(str, rows.shape)) or 'of one value'}, "
            "but must be K×5: left, top, right, bottom and class"
        )
    return rows.reshape(-1, CLASS + 1)


def _boxes(given: Any, size: tuple[int, ...], classes: tuple[str, ...]) -> Array:
    rows, (height, width) = _box_rows(given), size
    try:
        sides = rows[:, :CLASS].astype(float)
        labels = [
            label_of(label, classes) if isinstance(label, str) else label_of_number(float(label), classes)
            for label in rows[:, CLASS]
        ]
    except Unfit:
        raise
    except (TypeError, ValueError):
        raise Unfit("a box is four numbers, and then its class's name or number") from None
    if len(sides) and finite(sides, "a box").max() <= 1:
        raise Unfit("a box's sides are in the frame's pixels, not shares of it")
    shares = (sides / [width, height, width, height]).clip(0, 1)
    if (empty := sides[~Boxes.used(shares)]).size:
        raise Unfit(
            f"the box {', '.join(f'{side:g}' for side in empty[0])} covers nothing of a frame that is "
            f"{width} wide and {height} high. Its sides are left, top, right and bottom"
        )
    return np.column_stack([shares, labels])
