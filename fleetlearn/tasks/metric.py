"""How a task's errors, one per sample, become its score."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fleetlink.protocol.serving import Score

Errors = NDArray[np.float64]
"""One for each sample. Lower is better."""

_ACCURACY_MARGIN = 0.03
_RELATIVE_ERROR_MARGIN = 0.10


@dataclass(frozen=True)
class Metric:
    name: str
    higher_is_better: bool = False
    """Errors then run from 0 to 1, and the score is 1 less their mean. Otherwise it is their mean."""

    def score(self, errors: Errors) -> Score:
        mean = float(errors.mean())
        if self.higher_is_better:
            return Score(len(errors), accuracy=1 - mean if math.isfinite(mean) else 0.0)
        return Score(len(errors), error=mean if math.isfinite(mean) else None)

    def margin(self, mean_error: float) -> float:
        """How much worse than this a model must be for a car to refuse it."""
        return _ACCURACY_MARGIN if self.higher_is_better else _RELATIVE_ERROR_MARGIN * abs(mean_error)

    def describe(self, score: Score) -> str:
        if score.accuracy is not None:
            return f"{self.name} {score.accuracy:.1%}"
        return "its outputs are not finite" if score.error is None else f"{self.name} {score.error:.4g}"
