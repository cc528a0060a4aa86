"""The model trained as torch's tutorials do it. It is the yardstick for speed, and Flower's client."""

from itertools import chain, islice, repeat
from typing import Any

import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, TensorDataset

from fleetlearn.models.network import Network
from fleetlink.config.model_spec import ModelSpec
from fleetlink.config.training import Training


class PlainLoop:
    def __init__(self, model: ModelSpec, task: str, x: NDArray[Any], y: NDArray[Any]) -> None:
        torch.set_num_threads(1)
        self.module = Network(model).tasks[task]
        self.module.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.samples = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))

    def train(self, training: Training) -> None:
        weights = list(self.module.train().parameters())
        optimiser = torch.optim.SGD(
            weights, training.learning_rate, training.momentum, weight_decay=training.weight_decay
        )
        loader = DataLoader(self.samples, training.batch_size, shuffle=True, drop_last=True)
        for x, y in islice(chain.from_iterable(repeat(loader)), training.steps):
            optimiser.zero_grad()
            self.module.loss(x, y).backward()  # type: ignore[no-untyped-call]
            torch.nn.utils.clip_grad_norm_(weights, training.max_gradient_norm)
            optimiser.step()
