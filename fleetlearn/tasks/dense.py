"""What the kinds have in common whose answers are places in a frame."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fleetlearn.tasks.kind import TaskKind

if TYPE_CHECKING:
    from torch import nn


class DenseKind(TaskKind):
    """Its decoder turns a feature map into a map of outputs."""

    decoders = ("anchors", "linear")

    def check(self) -> None:
        if self.spec.input != "image":
            raise ValueError(f"a {self.spec.kind} task takes images")
        if self.spec.output_range:
            raise ValueError("output_range is for tasks without classes")

    def decoder(self, features: int, seed: str) -> nn.Module:
        from torch import nn

        from fleetlearn.tasks.decoders import CellAnchors

        if self.has_fixed_decoder:
            return CellAnchors(features, self.width, seed)
        return nn.Conv2d(features, self.width, 1)

    def check_decoded(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 3 or shape[0] != self.width:
            raise ValueError(f"the decoder gives {list(shape)} values a sample, not [{self.width}, H, W]")
