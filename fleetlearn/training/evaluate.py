"""Scores a model on samples that it was not trained on."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from fleetlearn.models.network import Network, TaskWeights
from fleetlearn.samples import Array, Samples, spread
from fleetlearn.tasks import TaskKind
from fleetlearn.tasks.metric import Errors
from fleetlink.protocol.messages import LabelCheck
from fleetlink.protocol.serving import Score

HOLDOUT_SAMPLES = 256  # scoring this many costs about a tenth of a round's training
_CHECKED_SAMPLES = 128
_FEWEST_CHECKED = 30
_MOST_CHANCE = 0.9  # beyond it nearly all labels and answers are of one class
_BATCH, _BATCH_VALUES = 32, 1 << 20  # no more memory than a training step


def evaluate(network: Network, task: str, weights: TaskWeights, test: Samples) -> Score:
    network.load_weights(task, weights)
    return network.tasks[task].kind.chosen_metric.score(sample_errors(network, task, test))


@torch.no_grad()
def task_outputs(network: Network, task: str, samples: Samples) -> Array:
    """What the served graph would give, from the weights that `network` holds."""
    return np.concatenate([outputs for _, outputs in _batch_outputs(network, task, samples)])


@torch.no_grad()
def sample_errors(network: Network, task: str, samples: Samples) -> Errors:
    module = network.tasks[task].eval()
    if module.kind.scored_by_loss and not module.spec.metric:
        pairs = ((samples.take(one), samples.y[one]) for one in in_order(samples, 1))
        return np.array([module.loss(network.tensor(x), network.tensor(y)).item() for x, y in pairs])
    batches = _batch_outputs(network, task, samples)
    return np.concatenate([module.kind.measure(outputs, samples.y[indices]) for indices, outputs in batches])


def _batch_outputs(
    network: Network, task: str, samples: Samples
) -> Iterator[tuple[NDArray[np.int64], Array]]:
    module = network.tasks[task].eval()
    for indices in in_order(samples, batch_size(module.kind)):
        yield indices, module(network.tensor(samples.take(indices))).cpu().numpy()


def check_labels(network: Network, task: str, samples: Samples) -> LabelCheck | None:
    """Cohen's kappa, and the kappa that the model expects. None where the samples are too few to tell.

    It is for targets that are labels, and outputs that are their probabilities.
    An answer counts only if the car has that class too: the car's own may still be new to the model.
    """
    checked = spread(samples, _CHECKED_SAMPLES)
    probabilities = task_outputs(network, task, checked)
    counts = np.isin(probabilities.argmax(1), samples.y)
    probabilities, labels = probabilities[counts], checked.y[counts]
    if len(labels) < _FEWEST_CHECKED or not np.isfinite(probabilities).all():
        return None
    answers = probabilities.argmax(1)
    chance = float(np.mean(answers[:, None] == labels))
    right, promised = float(np.mean(answers == labels)), float(probabilities.max(1).mean())
    if chance > _MOST_CHANCE:
        return None
    agreement, confidence = (max((share - chance) / (1 - chance), -1) for share in (right, min(promised, 1)))
    return LabelCheck(agreement, confidence, len(labels))


def batch_size(kind: TaskKind) -> int:
    return max(1, min(_BATCH, _BATCH_VALUES // kind.scoring_values))


def in_order(samples: Samples, size: int) -> Iterator[NDArray[np.int64]]:
    return (np.arange(start, min(start + size, len(samples))) for start in range(0, len(samples), size))
