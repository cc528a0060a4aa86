"""Server optimisers, a file each. One turns a round's mean update into the change to the encoder."""

from epc_server.optimizers.fedadam import FedAdam
from epc_server.optimizers.fedavg import FedAvg
from epc_server.optimizers.momentum import Momentum
from epc_server.optimizers.optimizer import Optimizer

__all__ = ["OPTIMIZERS", "Optimizer"]

OPTIMIZERS: dict[str, type[Optimizer]] = {"fedavg": FedAvg, "momentum": Momentum, "fedadam": FedAdam}
