"""SGD, AdamW and Muon, written out because importing torch.optim costs a unit 70 MiB."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from fleetlink.config.training import Training

_SQUARES_BETA = 0.99  # a round has few steps
_EPSILON = 1e-8
_NEWTON_SCHULZ = 3 * [(3.4445, -4.775, 2.0315)]  # Jordan's coefficients. His five steps learnt no more
_MUON_STEP = 0.5  # its root mean square, as a share of the rate. About what AdamW's steps have
_MUON_SIDE = 256  # with more rows and more columns, orthogonalising takes longer than the gradient


class Optimiser(ABC):
    """It starts from rest, and shortens the gradient as torch.nn.utils.clip_grad_norm_ does."""

    def __init__(self, weights: Sequence[Tensor], training: Training, rate: float) -> None:
        self._weights = [weight for weight in weights if weight.requires_grad]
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
        self._move(gradients)
        for weight in weights:
            weight.grad = None

    @abstractmethod
    def _move(self, gradients: list[Tensor]) -> None: ...

    def _pull(self, index: int, gradient: Tensor) -> None:
        if self._strength:
            gradient.add_(self._weights[index] - self._centre[index], alpha=self._strength)


class Sgd(Optimiser):
    """Follows torch.optim.SGD."""

    def __init__(self, weights: Sequence[Tensor], training: Training, rate: float) -> None:
        super().__init__(weights, training, rate)
        self._velocities = [torch.zeros_like(weight) for weight in self._weights]

    def _move(self, gradients: list[Tensor]) -> None:
        training = self._training
        for index, (weight, gradient) in enumerate(zip(self._weights, gradients, strict=True)):
            if training.weight_decay:
                gradient.add_(weight, alpha=training.weight_decay)
            self._pull(index, gradient)
            velocity = self._velocities[index].mul_(training.momentum).add_(gradient)
            weight.add_(velocity, alpha=-self._rate)


class AdamW(Optimiser):
    """Follows torch.optim.AdamW (Loshchilov and Hutter, 2019), with `momentum` as its first β."""

    def __init__(self, weights: Sequence[Tensor], training: Training, rate: float) -> None:
        super().__init__(weights, training, rate)
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._steps = 0

    def _move(self, gradients: list[Tensor]) -> None:
        self._steps += 1
        for index, (weight, gradient) in enumerate(zip(self._weights, gradients, strict=True)):
            self._pull(index, gradient)
            self._means[index].lerp_(gradient, 1 - self._training.momentum)
            weight.mul_(1 - self._rate * self._training.weight_decay)
            self._descend(index, gradient)

    def _descend(self, index: int, gradient: Tensor) -> None:
        root = (1 - _SQUARES_BETA**self._steps) ** 0.5
        rate = self._rate * root / (1 - self._training.momentum**self._steps)
        square = self._squares[index].lerp_(gradient.square_(), 1 - _SQUARES_BETA)
        self._weights[index].addcdiv_(self._means[index], square.sqrt().add_(_EPSILON * root), value=-rate)


class Muon(AdamW):
    """Moves a matrix equally far in all its directions (Jordan et al., 2024), so few steps learn more.

    Biases, norms, depthwise kernels and large matrices take AdamW's steps.
    """

    def _descend(self, index: int, gradient: Tensor) -> None:
        weight = self._weights[index]
        if weight.ndim < 2 or 1 in weight.shape[:2] or min(weight.flatten(1).shape) > _MUON_SIDE:
            return super()._descend(index, gradient)
        step = _orthogonalised(self._means[index].flatten(1))
        weight.add_(step.reshape(weight.shape), alpha=-self._rate * _MUON_STEP * max(step.shape) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors. Singular values above a fiftieth of its norm come near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + _EPSILON)
    for first, third, fifth in _NEWTON_SCHULZ:
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix


def optimiser_for(weights: Sequence[Tensor], training: Training, rate: float) -> Optimiser:
    kinds: dict[str, type[Sgd | AdamW]] = {"sgd": Sgd, "adamw": AdamW, "muon": Muon}
    return kinds[training.optimizer](weights, training, rate)
