from epc_server.rules.mean import Mean
from fleetlink.weights.layout import Vector


class Paper(Mean):
    """Line 3 of the paper's Algorithm 3: the plain mean of clusters, whatever their size."""

    guarded = weighs = False

    def add(self, mean: Vector, vehicles: float) -> None:
        super().add(mean, 1)
