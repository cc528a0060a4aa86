import numpy as np

from epc_server.optimizers.optimizer import Optimizer
from fleetlink.weights.layout import Parts, Vector

BETA_1, BETA_2, TAU = 0.9, 0.99, 0.001


class FedAdam(Optimizer):
    """Algorithm 2 of Reddi et al., 2021, which starts `v` at τ² and has no bias correction."""

    def step(self, update: Vector, state: Parts) -> tuple[Vector, Parts]:
        m = BETA_1 * state.get("m", 0.0) + (1 - BETA_1) * update
        v = BETA_2 * state.get("v", TAU**2) + (1 - BETA_2) * update**2
        change = (self.settings.server_rate or 0.01) * m / (np.sqrt(v) + TAU)
        return change.astype(np.float32), {"m": m, "v": v}
