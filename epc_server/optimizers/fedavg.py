from epc_server.optimizers.optimizer import Optimizer
from fleetlink.weights.layout import Parts, Vector


class FedAvg(Optimizer):
    """McMahan et al., 2017: the encoder moves by the mean update."""

    def step(self, update: Vector, state: Parts) -> tuple[Vector, Parts]:
        return (self.settings.server_rate or 1.0) * update, {}
