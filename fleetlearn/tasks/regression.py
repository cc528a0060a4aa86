"""A few numbers per sample."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from fleetlearn.samples import Array, Samples, drawn_batches
from fleetlearn.tasks.kind import TaskKind
from fleetlearn.tasks.metric import Errors, Metric
from fleetlearn.tasks.targets import Targets
from fleetlearn.tasks.values import finite, to_unit_range
from fleetlink.config.sources import SOURCES
from fleetlink.errors import Unfit
from fleetlink.protocol.serving import Score

if TYPE_CHECKING:
    from torch import Tensor, nn

# Errors below this count as squares, larger ones as they are. In units of half the output's range.
_HUBER_BETA = 0.1
_LEAST_SCALE = 1e-4  # or targets that are all 0 would shrink it for ever
_PER_DEVIATION, _MOST_DEVIATIONS = 3, 3  # so a frame comes at most ten times as often as the usual one


class RootMeanSquare(Metric):
    """Of rows that hold a sample's mean absolute and mean squared error."""

    name = "RMSE"

    def error(self, errors: Errors) -> float:
        return math.sqrt(errors[:, 1].mean())

    def score(self, errors: Errors) -> Score:
        score = super().score(errors)
        return score if score.value is None else replace(score, error=float(errors[:, 0].mean()))


class Regression(TaskKind):
    metric: ClassVar[Metric] = RootMeanSquare()
    decoders = ("linear", "anchors")
    learns_by_heart = True

    def check(self) -> None:
        if self.spec.classes:
            raise ValueError(f"a {self.spec.kind} task has outputs, not classes")
        if self.has_fixed_decoder and self._learns_the_change:
            raise ValueError("the anchors decoder is not for forecasts")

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

    @property
    def width(self) -> int:
        return self.spec.outputs * (2 if self._learns_the_scale else 1)

    def batches(
        self, samples: Samples, size: int, random: np.random.Generator
    ) -> Iterator[NDArray[np.int64]]:
        """Frames with unusual values come more often, since most of a drive is straight road."""
        if not self._is_of_frames:
            return super().batches(samples, size, random)
        y = samples.y.astype(np.float64)
        deviations = np.abs(y - np.median(y, 0)) / y.std(0).clip(_LEAST_SCALE)
        chances = 1 + _PER_DEVIATION * deviations.clip(max=_MOST_DEVIATIONS).mean(1)
        return drawn_batches(np.arange(len(y)), chances, size, random)

    def augment(self, images: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Nothing is moved or turned, since that would change an angle or a distance."""
        import torch

        from fleetlearn.tasks.views import relit

        if self.spec.mirror:
            mirrored = torch.rand(len(y), 1).to(y.device) < 0.5
            images, y = images.flip(3).where(mirrored[..., None, None], images), (-y).where(mirrored, y)
        return relit(images) if self.has_fixed_decoder else images, y

    def decoder(self, features: int, seed: str) -> nn.Module:
        from fleetlearn.tasks import decoders

        if self.has_fixed_decoder:
            return decoders.Anchors(features, self.width, seed)
        return decoders.linear(features, self.width, starts_at_zero=True)

    def training_targets(self, y: Tensor, x: Tensor) -> Tensor:
        return to_unit_range(
            y - self._if_unchanged(x) if self._learns_the_change else y, self.spec.output_range
        )

    def loss(self, decoded: Tensor, targets: Tensor) -> Tensor:
        from torch.nn import functional

        if not self._learns_the_scale:
            return functional.smooth_l1_loss(decoded, targets, beta=_HUBER_BETA)

        values, log_scales = decoded.chunk(2, 1)
        scales = log_scales.detach().exp()
        # A batch of small targets, as on a straight road, says little about the usual size.
        usual = targets.square().mean(0).sqrt().maximum(scales.mean(0) / 2).clamp(min=_LEAST_SCALE).log()
        fit = functional.smooth_l1_loss(values, targets / scales)
        return fit + functional.smooth_l1_loss(log_scales, usual.expand_as(log_scales))

    def outputs(self, decoded: Tensor, x: Tensor) -> Tensor:
        if self._learns_the_scale:
            return decoded[:, : self.spec.outputs] * decoded[:, self.spec.outputs :].exp()
        if self.spec.output_range:
            low, high = self.spec.output_range
            decoded = (decoded + 1) * ((high - low) / 2) + low
        return decoded + self._if_unchanged(x) if self._learns_the_change else decoded

    def errors(self, outputs: Array, y: Array) -> Errors:
        misses = np.abs(outputs.astype(np.float64) - y)
        return np.stack([misses.mean(1), np.square(misses).mean(1)], 1)

    def blind_outputs(self, y: Array) -> Array | None:
        """On a straight road alone, a model that never steers would be the best."""
        return np.tile(y.mean(0), (len(y), 1)) if self._is_of_frames else None

    @property
    def _is_of_frames(self) -> bool:
        return self.has_fixed_decoder and self.spec.input == "image"

    @property
    def _learns_the_scale(self) -> bool:
        """Without a range, the unit may be radians or millimetres. Further outputs then learn its size."""
        return self.has_fixed_decoder and not (self.spec.output_range or self.spec.loss)

    @property
    def _learns_the_change(self) -> bool:
        """A forecast then starts out as "nothing changes", which is already a fair guess."""
        return bool(SOURCES[self.spec.source].if_unchanged)

    def _if_unchanged(self, x: Tensor) -> Tensor:
        return x.flatten(1)[:, -1:] * x.new_tensor(SOURCES[self.spec.source].if_unchanged)
