"""SGD with momentum, written out because importing torch.optim costs a unit 70 MiB."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fleetlink.config.training import Training


class Sgd:
    """Follows torch.optim.SGD, after torch.nn.utils.clip_grad_norm_."""

    def __init__(self, weights: Sequence[Tensor], training: Training, rate: float) -> None:
        self._weights = [weight for weight in weights if weight.requires_grad]
        self._velocities = [torch.zeros_like(weight) for weight in self._weights]
        self._training = training
        self._rate = rate
        self._centre: list[Tensor] = []
        self._strength = 0.0
        for weight in self._weights:
            weight.grad = None

    def pull_towards(self, centre: Sequence[Tensor], strength: float) -> None:
        """Adds strength/2 · ‖w − centre‖² to the loss: FedProx (Li et al. 2020), and Ditto's term."""
        self._centre = [tensor.detach().clone() for tensor in centre if tensor.requires_grad]
        self._strength = strength

    @torch.no_grad()
    def step(self) -> None:
        training, weights = self._training, self._weights
        if not weights:
            return
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        if training.max_gradient_norm:
            norm = float(torch.stack([gradient.norm() for gradient in gradients]).norm())
            if norm > training.max_gradient_norm:
                for gradient in gradients:
                    gradient.mul_(training.max_gradient_norm / norm)
        for index, (weight, gradient) in enumerate(zip(weights, gradients, strict=True)):
            if training.weight_decay:
                gradient.add_(weight, alpha=training.weight_decay)
            if self._strength:
                gradient.add_(weight - self._centre[index], alpha=self._strength)
            velocity = self._velocities[index].mul_(training.momentum).add_(gradient)
            weight.add_(velocity, alpha=-self._rate)
            weight.grad = None
