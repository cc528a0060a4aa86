"""Each sample's own gradient. Nothing on the way from a sample to its gradient meets another sample."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from fleetlearn.models.pyramid import PyramidPath
from fleetlearn.models.task_model import TaskModel
from fleetlink.protocol.jobs import Entropy

_GRADIENT_VALUES = 2_500_000  # held at once: 10 MB, or 16 samples with the built-in encoder
_INPUT_VALUES = 4 * 240 * 320 * 3  # as in an ordinary batch of a pyramid


class _Trained(nn.Module):
    """The layers after a frozen backbone, which runs outside torch. Without one, all of them."""

    def __init__(self, task: TaskModel) -> None:
        super().__init__()
        self.task = task

    def forward(self, inputs: list[Tensor]) -> Tensor:
        encoder = self.task.encoder
        if isinstance(encoder, PyramidPath):
            # It drops no channels here, since a sample's draws would depend on the samples beside it.
            maps = inputs if self.task.frozen_backbone else encoder.backbone(*inputs)
            return self.task.decode(encoder.neck(maps))
        return self.task.decode(encoder(*inputs))


def samples_at_once(task: TaskModel, weights: Sequence[Tensor]) -> int:
    values = sum(weight.numel() for weight in weights)
    return max(1, min(_GRADIENT_VALUES // values, _INPUT_VALUES // math.prod(task.spec.shape)))


def sample_gradients(
    task: TaskModel, x: Tensor, y: Tensor, weights: Sequence[Tensor], entropy: Entropy
) -> list[Tensor]:
    """For each weight, a row for each sample that did not fail.

    The kind augments a batch of one and takes its loss, so whatever it pastes, counts or divides by is
    that sample's own. A frozen backbone takes a frame at a time, and `vmap` keeps them apart after it.
    """
    batches = list(_augmented(task, x, y, entropy))
    trained, count = _Trained(task), len(batches)
    own = {name: weight for name, weight in trained.named_parameters() if weight.requires_grad}
    if not (batches and own):
        return [weight.new_zeros(1, *weight.shape) for weight in weights]
    inputs, targets = zip(*batches, strict=True)
    maps = task.frozen_backbone(torch.cat(inputs)) if task.frozen_backbone else [torch.cat(inputs)]
    # Each sample gets a view of the weights to itself, so one backward pass keeps the gradients apart.
    views = {name: each.detach().expand(count, *each.shape).requires_grad_() for name, each in own.items()}
    forward: Callable[..., Tensor] = vmap(functional_call, (None, 0, 0), randomness="different")
    decoded = forward(trained, views, ([each[:, None] for each in maps],))
    slopes = torch.stack([_slope(task, *each) for each in zip(decoded.detach(), targets, strict=True)])
    gradients = torch.autograd.grad(decoded, [*views.values()], slopes, allow_unused=True)
    found = dict(zip(map(id, own.values()), gradients, strict=True))
    return [_finite(found.get(id(weight)), count, weight) for weight in weights]


def _augmented(task: TaskModel, x: Tensor, y: Tensor, entropy: Entropy) -> Iterator[tuple[Tensor, Tensor]]:
    for sample, target in zip(x, y, strict=True):
        # With one random stream for all, a sample would shift the draws of those after it.
        torch.default_generator.manual_seed(int.from_bytes(entropy(8), "little"))
        with _left_out_if_it_fails():
            yield task.training_batch(sample[None], target[None])


def _slope(task: TaskModel, decoded: Tensor, target: Tensor) -> Tensor:
    """The gradient of one sample's loss at the decoder's output."""
    decoded, slope = decoded.detach().requires_grad_(), torch.zeros_like(decoded)
    with _left_out_if_it_fails():
        loss = task.smoothed(task.kind.loss(decoded, target), decoded)
        [slope] = torch.autograd.grad(loss.mean() * task.spec.weight, decoded)
    return slope


@contextmanager
def _left_out_if_it_fails() -> Iterator[None]:
    """A user's kind may raise anything, and a round that failed would show the sample."""
    try:
        yield
    except Exception as error:
        logging.getLogger("trainer").warning("a sample is left out of a private step: %r", error)


def _finite(gradient: Tensor | None, count: int, weight: Tensor) -> Tensor:
    """Nor may a sample show by making the sum NaN."""
    if gradient is None:
        return weight.new_zeros(count, *weight.shape)
    return gradient if gradient.sum().isfinite() else gradient.nan_to_num(0, 0, 0)
