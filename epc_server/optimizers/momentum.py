import numpy as np

from epc_server.optimizers.optimizer import Optimizer
from fleetlink.weights.layout import Parts, Vector


class Momentum(Optimizer):
    """FedAvgM (Hsu et al., 2019)."""

    def step(self, update: Vector, state: Parts) -> tuple[Vector, Parts]:
        velocity: Vector = (
            np.float32(self.settings.momentum) * state["velocity"] + update if state else update
        )
        return np.float32(self.settings.server_rate or 1) * velocity, {"velocity": velocity}
