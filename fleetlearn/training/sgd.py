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
            norm = float(torch.stack(torch._foreach_norm(gradients)).norm())
            if norm > training.max_gradient_norm:
                torch._foreach_mul_(gradients, training.max_gradient_norm / norm)
        if training.weight_decay:
            torch._foreach_add_(gradients, weights, alpha=training.weight_decay)
        if self._strength:
            torch._foreach_add_(gradients, torch._foreach_sub(weights, self._centre), alpha=self._strength)
        torch._foreach_mul_(self._velocities, training.momentum)
        torch._foreach_add_(self._velocities, gradients)
        torch._foreach_add_(weights, self._velocities, alpha=-self._rate)
        for weight in weights:
            weight.grad = None
