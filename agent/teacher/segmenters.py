"""The usual outputs of segmenters, read as a mask in the task's classes."""

import numpy as np
from PIL import Image

from agent.teacher.detectors import shapes, sigmoid, softmax
from agent.teacher.network import Outputs
from fleetlearn.samples import Array
from fleetlearn.tasks.frames import resized_masks
from fleetlearn.tasks.targets import IGNORED
from fleetlink.errors import Unfit


def mask_from(outputs: Outputs, places: Array, size: tuple[int, ...], min_score: float) -> Array:
    """`places` has the task's class for each of the model's, or IGNORED. A map of classes counts as sure."""
    found = outputs.get("logits", next(iter(outputs.values())))
    if found.dtype.kind in "iub" and found.squeeze().ndim == 2:
        numbers = resized_masks(found.squeeze().astype(np.int64), *size)
        known = (numbers >= 0) & (numbers < len(places))
        if (unknown := numbers[~known & (numbers != IGNORED) & (numbers != -1)]).size:
            raise Unfit(f"it gives the class {unknown[0]}, but {len(places)} are named. Check `names`")
        return np.where(known, places[numbers * known], IGNORED).astype(np.uint8)
    if (chances := _chances(found, len(places))) is None:
        raise Unfit(f"its outputs ({shapes(outputs)}) are not those of a segmenter of {len(places)} classes")
    # Summed first: a pixel that is surely a car or a bus is surely a vehicle.
    classes = np.unique(places)
    summed = np.stack([_enlarged(chances[..., places == each].sum(-1), size) for each in classes])
    return np.where(summed.max(0) >= min_score, classes[summed.argmax(0)], IGNORED).astype(np.uint8)


def _chances(found: Array, classes: int) -> Array | None:
    """Height × width × classes, from logits or probabilities with the classes first or last."""
    if found.ndim != 4 or found.dtype.kind != "f":
        return None
    are_shares = found.min() >= 0 and found.max() <= 1
    for values in (np.moveaxis(found[0], 0, 2), found[0]):
        if values.shape[2] == classes:
            return values if are_shares and np.allclose(values.sum(2), 1, atol=0.01) else softmax(values)
        if values.shape[2] == 1 and classes == 2:
            second = values if are_shares else sigmoid(values)
            return np.concatenate([1 - second, second], 2)
    return None


def _enlarged(plane: Array, size: tuple[int, ...]) -> Array:
    image = Image.fromarray(plane.astype(np.float32))
    return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))
