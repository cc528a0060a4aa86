"""A round of the product's local training, with a term that draws weights towards a centre."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleetlearn.models.modules import read
from fleetlearn.models.network import TaskState, network_for
from fleetlearn.samples import Samples
from fleetlearn.training.train import LocalState, optimisers_for, run_steps
from fleetlink.protocol.jobs import TrainJob
from fleetlink.weights.layout import Parts, Tensors
from hw_tests.learning.methods import frozen_weights

DIVERGED = "training diverged. Lower method_options.pull or training.learning_rate"


@dataclass(frozen=True)
class Kept:
    local: LocalState = field(default_factory=LocalState)
    parts: Parts = field(default_factory=dict)
    """The encoder as this car last trained it, if it serves that one."""


@dataclass(frozen=True)
class Weights:
    encoder: Parts = field(default_factory=dict)
    decoders: Mapping[str, Tensors] = field(default_factory=dict)
    """By task."""


def train_pulled(
    job: TrainJob, start: Weights, centre: Weights, pull: float, samples: Mapping[str, Samples], seed: int
) -> Kept | None:
    """Adds pull/2 · ‖w − centre‖² to the loss, for what `centre` holds. None if training diverged."""
    network, tasks = network_for(job.model), sorted(samples)
    network.load_encoder(frozen_weights(job.model))
    optimisers = optimisers_for(network, tasks, job.training, job.step)
    if centre.encoder:
        network.load_encoder(centre.encoder)
        for part in network.trained_by(tasks):
            optimisers[f"encoder.{part}"].pull_towards(network.weights_of(part), pull)
    for task, weights in centre.decoders.items():
        network.load_task(task, TaskState(weights))
        optimisers[f"local.{task}"].pull_towards([*network.tasks[task].local.values()], pull)

    counts = {}
    network.load_encoder(start.encoder)
    for task in tasks:
        counts[task] = network.tasks[task].kind.class_counts(samples[task].y)
        network.load_task(task, TaskState(start.decoders[task], counts[task]))
    if not run_steps(
        network, {task: samples[task] for task in tasks}, job.training, optimisers.values(), seed
    ):
        return None
    states = {task: TaskState(read(network.tasks[task].local), counts[task]) for task in tasks}
    return Kept(LocalState(job.trial, states), network.encoder(network.trained_by(tasks)))
