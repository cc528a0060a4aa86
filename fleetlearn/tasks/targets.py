"""One sample's target, as it is stored and as training gets it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fleetlearn.samples import Array

IGNORED = 255
"""In a mask: a pixel that is neither trained on nor scored."""
MAX_BOXES = 100  # in one frame, as COCO's scores have it
CLASS, CROWD = 4, 5
"""The columns of a box, after its left, top, right and bottom."""
ANY_CLASS = -1


@dataclass(frozen=True)
class Targets:
    dtype: str
    shape: tuple[int, ...]
    classes: tuple[str, ...] = ()
    """The names that its numbers or places stand for."""

    @property
    def is_label(self) -> bool:
        """One class's number. Folders can name it, and the store keeps its classes in balance."""
        return bool(self.classes) and not self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def zeros(self, count: int) -> Array:
        return np.zeros((count, *self.shape), self.dtype)


@dataclass(frozen=True)
class Masks(Targets):
    """A class's number for each pixel of the frame, or IGNORED."""

    @staticmethod
    def renumbered(y: Array, places: Sequence[int | None]) -> Array:
        """For another list, in which class `n` stands at `places[n]`. One that it lacks is ignored."""
        table = np.full(256, IGNORED, np.uint8)
        table[: len(places)] = [IGNORED if place is None else place for place in places]
        return np.asarray(table[y])


@dataclass(frozen=True)
class Boxes(Targets):
    """MAX_BOXES rows of left, top, right and bottom as shares of the frame, CLASS and CROWD.

    A row without an area is unused. CROWD is 1 for a region in which an answer of that class, or of
    ANY_CLASS, is neither right nor wrong: COCO's crowds, VOC's difficult objects, KITTI's DontCare.
    """

    @staticmethod
    def renumbered(y: Array, places: Sequence[int | None]) -> Array:
        """For another list, in which class `n` stands at `places[n]`. One that it lacks loses its boxes."""
        table = np.array([*(np.nan if place is None else place for place in places), ANY_CLASS], np.float32)
        boxes = y.copy()
        boxes[..., CLASS] = table[y[..., CLASS].astype(np.intp)]
        boxes[np.isnan(boxes[..., CLASS]) | ~Boxes.used(y)] = 0
        return boxes

    @staticmethod
    def used(y: Array) -> Array:
        return np.asarray((y[..., 2] > y[..., 0]) & (y[..., 3] > y[..., 1]))
