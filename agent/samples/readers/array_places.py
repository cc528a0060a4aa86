"""Masks and boxes in an npz file, whose numbers may be places in a list of classes of its own."""

import numpy as np
from msgspec.structs import replace

from agent.samples.batch import Array, check_frames, check_mask_size
from agent.samples.readers.request import Request
from fleetlearn.tasks import Boxes, Masks, kind_of
from fleetlearn.tasks.targets import CLASS, IGNORED
from fleetlink.config.classes import match_classes
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit


class PlacesInArrays:
    def __init__(
        self, x: tuple[int, ...], y: tuple[int, ...], classes: Array | None, spec: TaskSpec, request: Request
    ) -> None:
        """`x` and `y` are the arrays' shapes."""
        self._are_masks, self._request = isinstance(kind_of(spec).targets, Masks), request
        self._names = spec.classes if classes is None else tuple(classes.astype(str).tolist())
        self._places = match_classes(self._names, spec.classes)
        if all(place is None for place in self._places):
            raise Unfit(f"none of its classes ({', '.join(self._names[:5])}) is one of the task's")
        try:
            self._kind = kind_of(replace(spec, classes=self._names, known_classes=()))
            self._kind.check()
        except ValueError as error:
            raise Unfit(f"y_classes does not suit this task: {error}") from None
        check_frames(x, spec)
        if self._are_masks:
            check_mask_size(y[1:], x[1:], spec)
        self._is_unexplained = classes is None
        self._seen: set[int] = set()

    def renumbered(self, y: Array) -> Array:
        y = self._kind.fit_targets(y)
        for target in y:
            labels = np.unique(target if self._are_masks else target[Boxes.used(target), CLASS]).astype(int)
            self._seen.update(labels.tolist())
            for label in labels[(labels >= 0) & (labels < len(self._names))]:
                if self._places[label] is None:
                    self._request.note(
                        "Classes that the task lacks are left out. Frames with them", self._names[label]
                    )
        return (Masks if self._are_masks else Boxes).renumbered(y, self._places)

    def check(self) -> None:
        """Call it after the last batch."""
        if self._are_masks and self._is_unexplained and self._seen - {0} == {IGNORED}:
            raise Unfit(
                f"its masks hold only 0 and {IGNORED}, which marks pixels to ignore. Save y > 0 instead"
            )
