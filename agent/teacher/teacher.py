"""From a frame to the target that a task stores, by way of a large model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from agent.samples.batch import has_places, printable
from agent.serving.sessions import CPU
from agent.teacher.classes import places_of, teachers_names
from agent.teacher.detectors import convention_of, in_shares, suppressed
from agent.teacher.network import Network
from agent.teacher.segmenters import mask_from
from agent.teacher.settings import TeacherSettings
from fleetlearn.samples import Array
from fleetlearn.tasks import Masks, kind_of
from fleetlearn.tasks.targets import IGNORED, MAX_BOXES
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit, UserError

_DOUBT = 0.5  # of `min_score`. A box above it may be an object, so it is not taught as background


class Teacher:
    """Raises UserError, in words without a path, when it cannot be made or cannot label a frame."""

    def __init__(
        self,
        task: str,
        spec: TaskSpec,
        settings: TeacherSettings,
        home: Path,
        providers: Sequence[str] = (CPU,),
        threads: int = 1,
    ) -> None:
        self._spec, self._settings = spec, settings
        self._called = f"the teacher of {task}, {Path(settings.model).name}"
        with self._explained():
            if not has_places(spec):
                raise Unfit(f"a teacher gives boxes or masks, but this task is a {spec.kind}")
            self._masks = isinstance(kind_of(spec).targets, Masks)
            self._network = Network(settings.file(home), settings.size, providers, threads)
            names = teachers_names(settings.names, self._network.metadata, home)
            self._places = places_of(names, spec.classes, settings.classes, rest=self._masks)
            self.untaught = [name for place, name in enumerate(spec.classes) if place not in self._places]
            """The task's classes that this model does not know."""
            grey = np.full((*spec.shape[:2], 3), 128, np.uint8)
            if self._masks:
                self.convention = "segmenter"
                self._mask(grey)
                return
            outputs = self._network.run(self._network.fitted(grey, False)[0], "0-1")
            self._detector = convention_of(outputs, len(names))
            self._detector.read(outputs)
            self.convention = self._detector.name
            if "kind" in self._network.metadata:  # the fleet's own models learn from stretched frames
                self._detector = self._detector._replace(letterbox=False)

    def target(self, frame: Array) -> Array | None:
        """None for a mask without a single pixel that is sure enough."""
        if self._masks:
            with self._explained():
                mask = self._mask(frame)
            return mask if (mask != IGNORED).any() else None
        floor = self._settings.min_score
        found = self.boxes(frame, _DOUBT * floor)
        # A class that the model does not know may be anywhere in the frame.
        rows = [[0, 0, 1, 1, self._spec.classes.index(name), 1] for name in self.untaught[: MAX_BOXES // 2]]
        rows += [[*sides, label, score < floor] for *sides, score, label in found.tolist()]
        return np.asarray(kind_of(self._spec).fit_targets(np.reshape(rows[:MAX_BOXES], (1, -1, 6)))[0])

    def boxes(self, frame: Array, min_score: float) -> Array:
        """K×6, surest first: left, top, right and bottom as shares of the frame, score and task's class."""
        with self._explained():
            pixels, filled = self._network.fitted(frame, self._detector.letterbox)
            outputs = self._network.run(pixels, self._scaling(self._detector.pixels))
            boxes = in_shares(self._detector.read(outputs), pixels.shape, filled)
            boxes = boxes[(boxes[:, 4] >= min_score) & (boxes[:, 4] > 0) & (boxes[:, 5] >= 0)]
            if (last := boxes[:, 5].max(initial=0)) >= len(self._places):
                raise Unfit(f"it gives the class {last:g}, but {len(self._places)} are named. Check `names`")
        boxes[:, 5] = self._places[boxes[:, 5].astype(int)]
        return suppressed(boxes[boxes[:, 5] >= 0], MAX_BOXES)

    def _mask(self, frame: Array) -> Array:
        outputs = self._network.run(self._network.fitted(frame, False)[0], self._scaling("imagenet"))
        places = np.where(self._places < 0, IGNORED, self._places)
        return mask_from(outputs, places, self._spec.shape[:2], self._settings.min_score)

    def _scaling(self, usual: str) -> str:
        return usual if self._settings.pixels == "auto" else self._settings.pixels

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Unfit as error:
            raise UserError(printable(f"{self._called}: {error}.")) from None
