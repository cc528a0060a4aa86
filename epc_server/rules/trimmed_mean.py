import numpy as np

from epc_server.rules.rule import Rule
from fleetlink.config.fleet import Aggregation
from fleetlink.weights.layout import Vector


class TrimmedMean(Rule):
    """Value by value, the mean of the senders that lie at neither end (Yin et al., 2018)."""

    max_senders = 200  # it keeps every contribution: 125 MB for the built-in encoder

    def __init__(self, size: int, settings: Aggregation) -> None:
        super().__init__(size, settings)
        self._means: list[Vector] = []

    def add(self, mean: Vector, vehicles: float) -> None:
        self._means.append(mean)

    def trimmed(self, senders: int) -> int:
        return int(self.settings.trim * senders)

    def result(self) -> Vector:
        ordered = np.stack(self._means)
        ordered.sort(axis=0)
        cut = self.trimmed(len(ordered))
        result: Vector = ordered[cut : len(ordered) - cut].mean(axis=0)
        return result
