"""From the boxes that a file gives for a frame to those that the task stores."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from agent.samples.batch import Array
from agent.samples.readers.annotated.class_names import class_finder, some
from agent.samples.readers.annotated.frames import LeftOut, is_sideways
from agent.samples.readers.images import Picture
from agent.samples.readers.request import Request
from fleetlearn.tasks import Boxes, kind_of
from fleetlearn.tasks.targets import ANY_CLASS, CLASS, MAX_BOXES
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit

# For the EXIF orientations that swap the axes: whether left and right, and top and bottom, then swap too.
_MIRRORED: dict[object, tuple[bool, bool]] = {
    5: (False, False),
    6: (True, False),
    7: (True, True),
    8: (False, True),
}


class Box(NamedTuple):
    sides: Sequence[float]
    """Left, top, right and bottom."""
    name: str | None
    """None for a region in which no class is judged."""
    crowd: bool = False


class Drawn(NamedTuple):
    boxes: list[Box]
    size: tuple[float, float] | None = None
    """The width and height in pixels of the image that they were drawn on, if the file says."""
    in_shares: bool = False


class BoxFitter:
    def __init__(self, spec: TaskSpec, request: Request) -> None:
        self._spec, self._request = spec, request
        self._label_of = class_finder(spec.classes, request.hints)
        self._lacking: set[str] = set()
        self._matched = False

    def fit(self, drawn: Drawn, picture: Picture) -> Array:
        rows = np.array(list(self._rows(drawn.boxes)), float).reshape(-1, 6)
        sides = rows[:, :CLASS]
        if not drawn.in_shares:
            sides /= np.tile(drawn.size or picture.size, 2)
        if drawn.size and is_sideways(drawn.size, picture, "annotation"):
            sides[:] = sides[:, [1, 0, 3, 2]]
            for axis in np.flatnonzero(_MIRRORED[picture.orientation]):
                sides[:, axis::2] = 1 - sides[:, axis::2][:, ::-1]
        if (sides[:, :2] > 1).any() or (sides[:, 2:] < 0).any():
            raise LeftOut("with a box outside the frame, as if drawn at another size")
        sides[:] = sides.clip(0, 1)
        used = Boxes.used(rows)
        if not used.all():
            self._request.skipped.note("boxes without an area", picture.file, int((~used).sum()))
        if used.sum() > MAX_BOXES:
            raise LeftOut(f"with more than {MAX_BOXES} boxes")
        return np.asarray(kind_of(self._spec).fit_targets(rows[None, used])[0])

    def check(self) -> None:
        """Call it after the last frame. Such frames would all teach that there is nothing to find."""
        if self._lacking and not self._matched:
            raise Unfit(
                f"none of its boxes' classes ({some(sorted(self._lacking))}) is one of the task's "
                f"({some(self._spec.classes)}). Match them with --rename OLD=NEW"
            )

    def _rows(self, boxes: list[Box]) -> Iterable[list[float]]:
        for sides, name, crowd in boxes:
            if name is None:
                yield [*sides, ANY_CLASS, True]
            elif (label := self._label_of(name)) is not None:
                self._matched = True
                yield [*sides, label, crowd]
            else:
                self._lacking.add(name)
                self._request.note("Boxes of classes that the task lacks are left out", name)


def numbers(texts: Iterable[object]) -> list[float]:
    """A decimal comma comes from labelling tools that follow the computer's language."""
    found = []
    for text in texts:
        try:
            found.append(float(str(text).replace(",", ".")))
        except ValueError:
            found.append(math.nan)
        if not math.isfinite(found[-1]):
            raise Unfit(f"{str(text)[:40]!r} is not a number")
    return found
