"""A box and a class for each object in a frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fleetlearn.samples import Array, Samples, drawn_batches
from fleetlearn.tasks.dense import DenseKind
from fleetlearn.tasks.metric import Errors
from fleetlearn.tasks.overlap import MeanAveragePrecision, match_boxes
from fleetlearn.tasks.targets import ANY_CLASS, CLASS, CROWD, MAX_BOXES, Boxes
from fleetlearn.tasks.values import finite
from fleetlink.config.classes import match_classes
from fleetlink.errors import Unfit

if TYPE_CHECKING:
    from torch import Tensor

LEAST_SCORE = 0.02  # low, so that the user chooses the trade between misses and false alarms
SURE_SCORE = 0.3  # what is worth showing to a person


_SIDES = 4  # the decoder's first outputs. The classes follow
_POOL = 1000  # frames whose boxes are read to find a round's rare classes
_RARITY = 0.7  # at 1, all classes would come equally often
_ZOOM = (0.75, 1.4)


class Detection(DenseKind):
    metric = MeanAveragePrecision()
    output_name = "boxes"
    stride = 8

    def check(self) -> None:
        super().check()
        if not self.spec.classes:
            raise ValueError('a detection needs classes, such as classes = ["car", "pedestrian"]')

    @property
    def targets(self) -> Boxes:
        return Boxes("<f4", (MAX_BOXES, 6), self.spec.classes)

    def fit_targets(self, y: Array) -> Array:
        """N×K×5 or N×K×6, in the columns of `Boxes`."""
        if y.ndim != 3 or y.shape[2] not in (5, 6):
            raise Unfit(f"y has the shape {'×'.join(map(str, y.shape))}, but boxes are N×K×5")
        if y.shape[1] > MAX_BOXES:
            raise Unfit(f"a frame has {y.shape[1]} boxes, and at most {MAX_BOXES} are allowed")
        boxes = self.targets.zeros(len(y))
        boxes[:, : y.shape[1], : y.shape[2]] = finite(y, "y")
        if not 0 <= boxes[..., :CLASS].min(initial=0) <= boxes[..., :CLASS].max(initial=0) <= 1:
            raise Unfit("a box's sides must be shares of the frame, from 0 to 1")
        boxes[~Boxes.used(boxes)] = 0
        labels, last = boxes[..., CLASS], len(self.spec.classes) - 1
        known = np.isin(labels, np.arange(last + 1)) | ((labels == ANY_CLASS) & (boxes[..., CROWD] > 0))
        if not known.all():
            raise Unfit(f"a box has the class {labels[~known][0]:g}, but this task's are 0 to {last}")
        return boxes

    def example_targets(self, count: int, random: np.random.Generator) -> Array:
        corners = random.uniform(0, 0.7, (count, 1, 2))
        labels = random.integers(len(self.spec.classes), size=(count, 1, 1))
        return self.fit_targets(np.concatenate([corners, corners + 0.2, labels], 2))

    def targets_for(self, y: Array, classes: tuple[str, ...]) -> Array:
        return Boxes.renumbered(y, match_classes(self.spec.classes, classes))

    @property
    def width(self) -> int:
        return _SIDES + len(self.spec.decoder_classes)

    def decoder_outputs(self, places: list[int]) -> list[int]:
        return [*range(_SIDES), *(_SIDES + place for place in places)]

    def batches(
        self, samples: Samples, size: int, random: np.random.Generator
    ) -> Iterator[NDArray[np.int64]]:
        """Frames with a rare class come more often, like LVIS's repeat factors (Gupta et al., 2019)."""
        pool = np.sort(random.permutation(len(samples))[:_POOL])
        boxes = samples.y[pool]
        frames, rows = np.nonzero(Boxes.used(boxes) & (boxes[..., CROWD] == 0))
        has = np.zeros((len(pool), len(self.spec.classes)), bool)
        has[frames, boxes[frames, rows, CLASS].astype(np.intp)] = True
        factors = (len(pool) / has.sum(0).clip(1)) ** _RARITY
        return drawn_batches(pool, (has * factors).max(1).clip(1), size, random)

    def augment(self, images: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        from fleetlearn.tasks import views
        from fleetlearn.tasks.pasting import paste_objects

        chosen = views.random_views(images, _ZOOM, self.spec.mirror)
        seen = views.frames_in(chosen, images)
        boxes = paste_objects(images, y, seen, views.boxes_in(chosen, y, images), self.spec.mirror)
        return views.relit(seen), boxes

    def loss(self, decoded: Tensor, targets: Tensor) -> Tensor:
        from fleetlearn.tasks.centres import box_loss

        return box_loss(decoded[:, :_SIDES], decoded[:, _SIDES:], targets)

    def outputs(self, decoded: Tensor, x: Tensor) -> Tensor:
        """N×K×6: left, top, right and bottom as shares of the frame, score and class."""
        from fleetlearn.tasks.centres import surest_boxes

        return surest_boxes(decoded[:, :_SIDES], decoded[:, _SIDES:])

    @classmethod
    def answer_at(cls, outputs: Array, sizes: Sequence[tuple[int, int]]) -> list[Array]:
        """For each frame K×6, surest first: left, top, right and bottom in its pixels, score and class."""
        return [
            boxes[boxes[:, 4] >= LEAST_SCORE] * np.array([width, height, width, height, 1, 1], np.float32)
            for boxes, (height, width) in zip(outputs, sizes, strict=True)
        ]

    @staticmethod
    def describe(answer: Array, classes: tuple[str, ...]) -> tuple[dict[str, object], str]:
        boxes = [
            {
                "box": [round(side, 1) for side in sides],
                "score": round(score, 4),
                "label": int(label),
                "class": classes[int(label)],
            }
            for *sides, score, label in answer.tolist()
        ]
        sure = (
            f"{classes[int(label)]} {score:.0%} at {left:.0f},{top:.0f} to {right:.0f},{bottom:.0f}"
            for left, top, right, bottom, score, label in answer[answer[:, 4] >= SURE_SCORE]
        )
        return {"boxes": boxes}, "; ".join(sure) or "nothing"

    def errors(self, outputs: Array, y: Array) -> Errors:
        return match_boxes(self.answer_at(outputs, [(1, 1)] * len(y)), y, len(self.spec.classes))

    def can_judge(self, y: Array) -> bool:
        return bool((Boxes.used(y) & (y[..., CROWD] == 0)).any())
