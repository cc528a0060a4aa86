"""How a task's errors, a row for each sample, become its score."""

import math

import numpy as np
from numpy.typing import NDArray

from fleetlearn.samples import Array
from fleetlink.protocol.serving import Score

Errors = NDArray[np.float64]
"""For each sample a number, of which lower is better, or a row of whatever its metric adds up."""

_ACCURACY_MARGIN = 0.03
_RELATIVE_ERROR_MARGIN = 0.10


class Metric:
    """The mean of the samples' errors. A user's own is a subclass with a `name` and `errors`."""

    name = "error"
    higher_is_better = False
    """Errors then run from 0 to 1, and the score is 1 less the error."""

    def __init__(self, name: str | None = None, higher_is_better: bool | None = None) -> None:
        self.name = name or self.name
        self.higher_is_better = self.higher_is_better if higher_is_better is None else higher_is_better

    def errors(self, outputs: Array, y: Array) -> Errors | None:
        """Of a batch, from the served graph's outputs. None leaves them to the task's kind."""
        return None

    def error(self, errors: Errors) -> float:
        """Of all these samples together."""
        return float(errors.mean())

    def by_class(self, errors: Errors) -> list[float | None]:
        """Each class's score, where the metric has one. None for a class that these samples lack."""
        return []

    def score(self, errors: Errors) -> Score:
        error = self.error(errors)
        if self.higher_is_better:
            value: float | None = 1 - error if math.isfinite(error) else 0.0
        else:
            value = error if math.isfinite(error) else None
        return Score.of(len(errors), self.name, value, self.higher_is_better)

    def margin(self, error: float) -> float:
        """How much worse than this a model must be for a car to refuse it."""
        return _ACCURACY_MARGIN if self.higher_is_better else _RELATIVE_ERROR_MARGIN * abs(error)
