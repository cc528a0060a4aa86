from abc import ABC, abstractmethod
from typing import ClassVar

from fleetlink.config.fleet import Aggregation
from fleetlink.weights.layout import Vector
from fleetlink.weights.sparse import Sparse


class Rule(ABC):
    guarded: ClassVar[bool] = True
    """Whether updates are clipped, late ones weighed down, and a thin round's step made smaller."""
    weighs: ClassVar[bool] = False
    """Whether each car counts in `vehicles` by its weight, which is at most 1, and not as a whole one."""
    max_senders: ClassVar[int | None] = None
    """In one round, for a rule that keeps each contribution."""

    def __init__(self, size: int, settings: Aggregation) -> None:
        self.settings = settings

    @abstractmethod
    def add(self, mean: Vector, vehicles: float) -> None:
        """One sender's mean over this many cars."""

    def add_sparse(self, mean: Sparse, vehicles: float) -> None:
        """What the EPC calls. A rule may save time here by passing over the zeros."""
        self.add(mean.dense(), vehicles)

    @abstractmethod
    def result(self) -> Vector: ...

    def merge(self, other: "Rule") -> None:
        """Takes in what another of its kind was given. Only a rule whose sums can be merged has this."""
        raise NotImplementedError(f"{type(self).__name__} cannot merge sums")
