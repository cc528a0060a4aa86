"""Samples in memory, and the checks that make arrays fit a task."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetlearn.tasks import Boxes, Masks, kind_of
from fleetlearn.tasks.frames import resized_frame
from fleetlearn.tasks.values import finite
from fleetlink.config.model_spec import PYRAMID, ModelSpec, TaskSpec
from fleetlink.errors import Unfit, UserError

Array = NDArray[Any]
BATCH_BYTES = 1 << 20  # large enough to hide Python's overhead, small enough for any unit
_ASPECT_TOLERANCE = 0.02  # scaling rounds each side to whole pixels
_LONGEST_RUN = 100  # 5 s of video
CUT_OFF = "cut off, as by a power loss"


class Batch(NamedTuple):
    x: Array
    y: Array
    """As the task's kind stores them. Empty where only the inputs were asked for."""
    groups: NDArray[np.int64]
    """Samples with the same number show one sign or drive, so they stay together in any split."""


class ModelLabelled(Batch):
    """Frames whose masks or boxes a teacher has made."""


@dataclass
class Skipped:
    """What a reader left out: by reason, how many and the first of them."""

    reasons: dict[str, tuple[int, str]] = field(default_factory=dict)

    def note(self, reason: str, what: object, count: int = 1) -> None:
        before, first = self.reasons.get(reason, (0, str(what)))
        self.reasons[reason] = (before + count, first)

    def lines(self) -> list[str]:
        return [
            f"{count:,} {reason} ({'first: ' if count > 1 else ''}{printable(first)})"
            for reason, (count, first) in self.reasons.items()
        ]


def printable(text: str) -> str:
    """File names may hold line breaks, terminal codes and bytes that are not text."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def find_task(model: ModelSpec, task: str) -> str:
    """The task's name as the model spells it."""
    for name in (task, *model.tasks):
        if name in model.tasks and name.casefold() == task.casefold():
            return name
    raise UserError(f"the model {model.name} has no task {task!r}. Its tasks: {', '.join(model.tasks)}.")


def has_places(spec: TaskSpec) -> bool:
    """Whether its targets are masks or boxes."""
    return isinstance(kind_of(spec).targets, Masks | Boxes)


def takes_frames(spec: TaskSpec) -> bool:
    """Whether its images are camera frames, which may come in any size."""
    kind = kind_of(spec)
    return spec.input == "image" and (has_places(spec) or (kind.has_fixed_decoder and not spec.classes))


def takes_any_size(model: ModelSpec, task: str) -> bool:
    spec = model.tasks[task]
    part = model.encoder.get(spec.part)
    return takes_frames(spec) or (part is not None and part.module == PYRAMID)


def input_dtype(spec: TaskSpec) -> np.dtype[Any]:
    return np.dtype("u1" if spec.input == "image" else "<f4")


def batch_size(spec: TaskSpec) -> int:
    return max(1, min(1024, BATCH_BYTES // (math.prod(spec.shape) * input_dtype(spec).itemsize)))


def digest(content: bytes) -> int:
    """64 bits: a million samples collide with a chance of 1 in 30 million, and would lose one."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little", signed=True)


def group_of(name: object) -> int:
    return digest(str(name).encode(errors="backslashreplace"))


def own_groups(x: Array) -> NDArray[np.int64]:
    """For samples that have nothing to do with each other."""
    return np.array([digest(sample.tobytes()) for sample in x], np.int64)


def run_length(frames: int) -> int:
    """How many consecutive frames form a group: few enough that the holdout has about five such runs.

    On one straight stretch alone, a model that never steers would be the best.
    """
    return max(1, min(frames // 13, 8), min(frames // 64, _LONGEST_RUN))


def unlabelled(x: Array) -> Batch:
    return Batch(x, np.empty(0), np.empty(0, np.int64))


def check_shape(shape: tuple[int, ...], spec: TaskSpec) -> None:
    """Axes of length 1 may be added or left out."""
    if not shape or [n for n in shape[1:] if n != 1] != [n for n in spec.shape if n != 1]:
        found, wanted = "×".join(map(str, shape)), "×".join(map(str, ("N", *spec.shape)))
        raise Unfit(f"x has the shape {found or 'of one number'}, but this task takes {wanted}")


def fit_inputs(x: Array, spec: TaskSpec) -> Array:
    check_shape(x.shape, spec)
    if spec.input == "signal":
        return finite(x, "x").reshape(len(x), *spec.shape)
    return _pixels(x).reshape(len(x), *spec.shape)


def check_frames(shape: tuple[int, ...], spec: TaskSpec) -> None:
    if len(shape) < 3 or shape[3:] != spec.shape[2:] or not all(shape[1:]):
        wanted = "H×W×3, in RGB" if spec.shape[2:] else "H×W, in grey"
        raise Unfit(f"a frame has the shape {'×'.join(map(str, shape[1:]))}, but this task takes {wanted}")


def fit_frames(x: Array, spec: TaskSpec) -> Array:
    check_frames(x.shape, spec)
    return np.stack([resized_frame(frame, *spec.shape[:2]) for frame in _pixels(x)])


def same_proportions(one: Sequence[float], other: Sequence[float]) -> bool:
    return abs(one[0] * other[1] - one[1] * other[0]) <= _ASPECT_TOLERANCE * one[1] * other[0]


def check_mask_size(mask: tuple[int, ...], frame: tuple[int, ...], spec: TaskSpec) -> None:
    if len(mask) != 2 or not (same_proportions(mask, frame) or mask == spec.shape[:2]):
        found = "×".join(map(str, mask)) or "of one value"
        raise Unfit(f"a mask has the shape {found}, but its frame needs {frame[0]}×{frame[1]} class numbers")


def _pixels(x: Array) -> Array:
    if x.dtype.kind not in "iu":
        raise Unfit(f"x holds {x.dtype} values, but images are uint8. Scale them to 0..255 and convert them")
    if x.dtype != np.uint8 and x.size and (x.min() < 0 or x.max() > 255):
        raise Unfit(f"x runs from {x.min()} to {x.max()}, but images are uint8, from 0 to 255")
    return np.ascontiguousarray(x, np.uint8)
