"""Checks what a caller passes to `predict`, and brings it to the task's own shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fleetlearn.samples import Array
from fleetlearn.tasks.frames import grey_frame, resized_frame

Inputs = ArrayLike | Sequence[ArrayLike]


def exact_batch(x: Inputs, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    batch = np.asarray(x)
    if batch.shape[1:] != shape:
        wanted = "×".join(map(str, ("N", *shape)))
        hint = " For one sample, pass x[None]." if batch.shape == shape else ""
        raise ValueError(f"x has the shape {batch.shape}, but this task takes {wanted}.{hint}")
    return _as_type(batch, dtype)


def checked_frames(x: Inputs, shape: tuple[int, ...]) -> list[Array]:
    """Each of any height and width. A grey task takes RGB too, so that one call can serve both sorts."""
    wanted = "×".join(map(str, ("H", "W", *shape[2:])))
    given = x if isinstance(x, list | tuple) else np.asarray(x)
    if isinstance(given, np.ndarray) and given.ndim not in (len(shape) + 1, 4):
        is_one = given.ndim == len(shape) and given.shape[2:] == shape[2:]
        hint = " For one frame, pass x[None]." if is_one else ""
        raise ValueError(f"x has the shape {given.shape}, but this task takes N×{wanted}.{hint}")
    frames = [np.asarray(frame) for frame in given]
    for frame in frames:
        if frame.ndim < 2 or frame.shape[2:] not in (shape[2:], (3,)) or not frame.size:
            raise ValueError(f"a frame has the shape {frame.shape}, but this task takes {wanted}.")
    return [_as_type(frame, np.dtype(np.uint8)) for frame in frames]


def fitted_frames(frames: Sequence[Array], shape: tuple[int, ...]) -> Array:
    batch = np.empty((len(frames), *shape), np.uint8)
    for fitted, frame in zip(batch, frames, strict=True):
        fitted[:] = resized_frame(frame if frame.ndim == len(shape) else grey_frame(frame), *shape[:2])
    return batch


def _as_type(values: Array, dtype: np.dtype[Any]) -> Array:
    if values.dtype == dtype:
        return values
    if values.dtype.kind not in "biuf":
        raise ValueError(f"x holds {values.dtype} values, not numbers.")
    converted = values.astype(dtype) if values.dtype.kind != "f" or dtype.kind == "f" else None
    if converted is None or (dtype.kind == "u" and (converted != values).any()):
        raise ValueError(f"x holds {values.dtype} values, but images are uint8, from 0 to 255.")
    return converted
