import math

from epc_server.rules.rule import Rule
from fleetlink.config.fleet import Aggregation
from fleetlink.weights.layout import Vector
from fleetlink.weights.sparse import Sparse
from fleetlink.weights.sums import FixedPointSum


class Mean(Rule):
    """Each car has its own weight, so the result does not depend on how cars happened to cluster."""

    weighs = True

    def __init__(self, size: int, settings: Aggregation) -> None:
        super().__init__(size, settings)
        self._sum = FixedPointSum(size)
        self._weights: list[float] = []

    def add(self, mean: Vector, vehicles: float) -> None:
        self._sum.add(mean, vehicles)
        self._weights.append(vehicles)

    def add_sparse(self, mean: Sparse, vehicles: float) -> None:
        if type(self).add is not Mean.add:  # a subclass's own must see every update
            return super().add_sparse(mean, vehicles)
        self._sum.add_sparse(mean, vehicles)
        self._weights.append(vehicles)

    def result(self) -> Vector:
        return self._sum.divided_by(math.fsum(self._weights))

    def merge(self, other: Rule) -> None:
        assert isinstance(other, Mean)
        self._sum.merge(other._sum)
        self._weights += other._weights
