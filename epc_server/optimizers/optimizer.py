from abc import ABC, abstractmethod

from fleetlink.config.fleet import Aggregation
from fleetlink.weights.layout import Parts, Vector


class Optimizer(ABC):
    def __init__(self, settings: Aggregation) -> None:
        self.settings = settings

    @abstractmethod
    def step(self, update: Vector, state: Parts) -> tuple[Vector, Parts]:
        """From one part's mean update: the change to that part, and the state for its next round.

        The state is empty at first. It holds flat arrays, and is all that lasts from round to round.
        """
