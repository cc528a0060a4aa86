"""A class for each pixel of a frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fleetlearn.samples import Array
from fleetlearn.tasks.dense import DenseKind
from fleetlearn.tasks.frames import resized_masks
from fleetlearn.tasks.metric import Errors
from fleetlearn.tasks.overlap import MeanIoU, count_pixels
from fleetlearn.tasks.targets import IGNORED, Masks
from fleetlink.config.classes import match_classes
from fleetlink.errors import Unfit

if TYPE_CHECKING:
    from torch import Tensor


_ZOOM = (1.0, 1.3)
_RARE_SHARE = 0.02  # a class with fewer of the pixels hardly weighs more


class Segmentation(DenseKind):
    metric = MeanIoU()
    output_name = "mask"
    stride = 4

    def check(self) -> None:
        super().check()
        if not 2 <= len(self.spec.decoder_classes) <= IGNORED:
            raise ValueError(f'a segmentation needs 2 to {IGNORED} classes, such as ["other", "road"]')

    @property
    def targets(self) -> Masks:
        return Masks("u1", self.spec.shape[:2], self.spec.classes)

    def fit_targets(self, y: Array) -> Array:
        """Masks of any size."""
        if y.ndim != 3 or not all(y.shape[1:]) or y.dtype.kind not in "biu":
            raise Unfit(f"y is {'×'.join(map(str, y.shape))} {y.dtype}, but masks are N×H×W class numbers")
        classes = len(self.spec.classes)
        if (unknown := y[(y < 0) | ((y >= classes) & (y != IGNORED))]).size:
            raise Unfit(
                f"a mask holds {unknown[0]}, but this task's classes are 0 to {classes - 1}, "
                f"and {IGNORED} marks pixels to ignore"
            )
        return np.ascontiguousarray(resized_masks(y, *self.spec.shape[:2]), np.uint8)

    def example_targets(self, count: int, random: np.random.Generator) -> Array:
        masks = random.integers(len(self.spec.classes), size=(count, 4, 4))
        masks[:, -1, -1] = IGNORED  # so that `init` finds a loss or a metric that cannot take it
        return self.fit_targets(masks)

    def targets_for(self, y: Array, classes: tuple[str, ...]) -> Array:
        return Masks.renumbered(y, match_classes(self.spec.classes, classes))

    def augment(self, images: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        from fleetlearn.tasks import views

        chosen = views.random_views(images, _ZOOM, self.spec.mirror)
        return views.relit(views.frames_in(chosen, images)), views.masks_in(chosen, y)

    def loss(self, decoded: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy and Dice's loss. Rare classes weigh by the batch, since no car knows the fleet's."""
        import torch
        from torch.nn import functional

        classes = torch.arange(decoded.shape[1], device=decoded.device, dtype=torch.uint8)
        size = [2 * side for side in decoded.shape[2:]]  # four pixels of each cell speak for it
        pixels = (
            functional.interpolate(targets[:, None], size, mode="nearest-exact") == classes[:, None, None]
        )
        pairs = pixels[:, :, ::2].byte() + pixels[:, :, 1::2]  # much quicker than pooling floats
        shares = (pairs[..., ::2] + pairs[..., 1::2]) / 4
        logs, cells = decoded.contiguous().log_softmax(1), (0, 2, 3)
        true, given = shares.sum(cells), logs.exp()
        weights = (true / true.sum().clamp(min=1) + _RARE_SHARE).rsqrt()
        entropy = -((shares * logs).sum(cells) * weights).sum() / (true * weights).sum().clamp(min=1)
        claimed = (given * shares.sum(1, keepdim=True)).sum(cells)
        dice = (2 * (given * shares).sum(cells) + 1) / (claimed + true + 1)
        return entropy + ((1 - dice) * (true > 0)).sum() / (true > 0).sum().clamp(min=1)

    def targets_for_own_loss(self, targets: Tensor, decoded: Tensor) -> Tensor:
        """The class at each cell's centre."""
        from torch.nn import functional

        return functional.interpolate(targets[:, None], decoded.shape[2:], mode="nearest-exact")[:, 0].long()

    @property
    def scoring_values(self) -> int:
        """Each class has a map of the frame's size. It is held once, and a frame about four times."""
        height, width = self.spec.shape[:2]
        return max(super().scoring_values, height * width * self.width // 4)

    def outputs(self, decoded: Tensor, x: Tensor) -> Tensor:
        """A class for each 2×2 pixels. One for each pixel would take as long as the whole branch."""
        from fleetlearn.tasks.upsampling import upsampled

        size = self.spec.shape[:2]
        classes = upsampled(decoded, [-(-side // 2) for side in size]).argmax(1, keepdim=True)
        return upsampled(classes.float(), size, "nearest")[:, 0].byte()

    @classmethod
    def answer_at(cls, outputs: Array, sizes: Sequence[tuple[int, int]]) -> Array | list[Array]:
        """N×H×W, or a list if the frames' sizes differ."""
        if len(set(sizes)) > 1:
            return [resized_masks(mask, *size) for mask, size in zip(outputs, sizes, strict=True)]
        return resized_masks(outputs, *sizes[0]) if sizes else outputs

    @staticmethod
    def describe(answer: Array, classes: tuple[str, ...]) -> tuple[dict[str, object], str]:
        shares = np.bincount(answer.ravel(), minlength=len(classes)) / answer.size
        found = {classes[label]: float(shares[label]) for label in np.argsort(-shares) if shares[label]}
        text = ", ".join(f"{name} {share:.0%}" for name, share in found.items() if share >= 0.005)
        return {"shares": {name: round(share, 6) for name, share in found.items()}}, text

    def errors(self, outputs: Array, y: Array) -> Errors:
        return count_pixels(outputs, y, len(self.spec.classes))

    def can_judge(self, y: Array) -> bool:
        seen: set[int] = set()
        for mask in y:
            seen |= set(np.unique(mask).tolist()) - {IGNORED}
            if len(seen) > 1:
                return True
        return False
