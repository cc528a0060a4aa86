"""A few numbers per sample."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from fleetlearn.samples import Array
from fleetlearn.tasks.kind import Targets, TaskKind
from fleetlearn.tasks.metric import Errors, Metric
from fleetlearn.tasks.values import finite, to_unit_range
from fleetlink.config.sources import SOURCES
from fleetlink.errors import Unfit

if TYPE_CHECKING:
    from torch import Tensor, nn

# Errors below this count as squares, larger ones as they are. In units of half the output's range.
_HUBER_BETA = 0.1


class Regression(TaskKind):
    metric = Metric("mean absolute error")
    decoders = ("linear",)

    def check(self) -> None:
        if self.spec.classes:
            raise ValueError(f"a {self.spec.kind} task has outputs, not classes")
        if self.spec.decoder == "anchors":
            raise ValueError("the anchors decoder needs classes")

    @property
    def targets(self) -> Targets:
        return Targets("<f4", (self.spec.outputs,))

    def fit_targets(self, y: Array) -> Array:
        given, wanted = math.prod(y.shape[1:]), self.spec.outputs
        if y.ndim == 0 or given != wanted:
            values = f"{wanted} value{'s' * (wanted > 1)}"
            raise Unfit(f"y has {given} values per sample, but this task takes {values}")
        return finite(y, "y").reshape(len(y), wanted)

    def example_targets(self, count: int, random: np.random.Generator) -> Array:
        low, high = self.spec.output_range or (0, 1)
        return random.uniform(low, high, (count, self.spec.outputs)).astype(np.float32)

    def decoder(self, features: int, seed: str) -> nn.Module:
        from fleetlearn.tasks import decoders

        return decoders.linear(features, self.width, starts_at_zero=True)

    def training_targets(self, y: Tensor, x: Tensor) -> Tensor:
        return to_unit_range(y - x[:, -1:] if self._learns_the_change else y, self.spec.output_range)

    def loss(self, decoded: Tensor, targets: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.smooth_l1_loss(decoded, targets, beta=_HUBER_BETA)

    def outputs(self, decoded: Tensor, x: Tensor) -> Tensor:
        if self.spec.output_range:
            low, high = self.spec.output_range
            decoded = (decoded + 1) * ((high - low) / 2) + low
        return decoded + x[:, -1:] if self._learns_the_change else decoded

    def errors(self, outputs: Array, y: Array) -> Errors:
        return np.asarray(np.abs(outputs - y).mean(1), np.float64)

    @property
    def _learns_the_change(self) -> bool:
        """A forecast then starts out as "nothing changes", which is already a fair guess."""
        return SOURCES[self.spec.source].is_forecast
