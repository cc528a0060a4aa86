"""How cars train and what they then serve: the product, and training alone. Baselines add more."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from agent.trainer.inputs import JobInputs
from agent.trainer.jobs import CarState, run_job
from fleetlearn.models.network import TaskState, TaskWeights, initial_encoder, network_for
from fleetlearn.samples import Array, Samples
from fleetlearn.tasks import kind_of
from fleetlearn.training.evaluate import sample_errors, task_outputs
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.protocol.jobs import TrainJob, TrainResult
from fleetlink.weights.frozen import split_frozen
from fleetlink.weights.layout import Layout, Parts

Figures = dict[str, float]
"""By the names that `figure_names` gives."""


@dataclass(frozen=True)
class Serves:
    """One car's model of one task."""

    weights: TaskWeights
    counts: NDArray[np.int64]
    """The car's samples per class, by which own-mix is weighted."""


class Method(Protocol):
    """Picklable and unchanging: `train` runs in worker processes.

    `kept` is whatever a car keeps between jobs. It is None until the car has had one.
    """

    @property
    def model(self) -> ModelSpec: ...

    @property
    def epc_defaults(self) -> dict[str, Any]:
        """Fleet settings that come after the model's and before the scenario's."""

    def initial(self) -> tuple[Layout, Parts]:
        """What the EPC averages and sends."""

    def train(self, job: TrainJob, kept: Any, inputs: JobInputs) -> tuple[TrainResult, Any]: ...

    def serves(self, task: str, shared: Parts, kept: Any) -> Serves:
        """`shared` is the EPC's newest version."""


@dataclass(frozen=True)
class EnHmtfl:
    """A unit's own trainer, gate included."""

    model: ModelSpec

    @property
    def epc_defaults(self) -> dict[str, Any]:
        return {}

    def initial(self) -> tuple[Layout, Parts]:
        return split_frozen(*initial_encoder(self.model))[:2]

    def train(self, job: TrainJob, kept: CarState | None, inputs: JobInputs) -> tuple[TrainResult, CarState]:
        return run_job(job, kept or CarState(), replace(inputs, frozen=_frozen(self.model)))

    def serves(self, task: str, shared: Parts, kept: CarState | None) -> Serves:
        if kept is None or task not in kept.models:  # the file that it was enrolled with
            return serving(self.model, task, _first_encoder(msgspec.json.encode(self.model)), TaskState())
        return Serves(kept.served(task).weights, kept.local.of(task).counts)


@dataclass(frozen=True)
class Alone(EnHmtfl):
    """Each car goes on from its own encoder, and sends nothing."""

    def train(self, job: TrainJob, kept: CarState | None, inputs: JobInputs) -> tuple[TrainResult, CarState]:
        result, kept = super().train(replace(job, solo=True), kept, inputs)
        return TrainResult(problem=result.problem), kept


@lru_cache(maxsize=1)
def _first_encoder(model: bytes) -> Parts:
    return initial_encoder(msgspec.json.decode(model, type=ModelSpec))[1]


def _frozen(model: ModelSpec) -> Parts:
    first, travelling = _first_encoder(msgspec.json.encode(model)), network_for(model).layout.travelling
    return {name: values for name, values in first.items() if name not in travelling}


def serving(model: ModelSpec, task: str, encoder: Parts, state: TaskState) -> Serves:
    return Serves(network_for(model).task_weights(task, encoder, state), state.counts)


def figure_names(task: TaskSpec) -> tuple[str, ...]:
    """A car has a mix of its own only where each sample has one class."""
    return ("own_mix", "all_class") if kind_of(task).targets.is_label else ("error",)


def figures(model: ModelSpec, task: str, cars: Sequence[Serves], test: Samples) -> list[Figures]:
    """Cars that serve the same weights share one pass over the test set."""
    network, passes = network_for(model), dict[bytes, Any]()
    network.load_encoder(_frozen(model))
    results = []
    for car in cars:
        key = car.weights.digest()
        if not network.tasks[task].kind.targets.is_label:
            network.load_weights(task, car.weights)
            score = network.tasks[task].kind.chosen_metric.score(sample_errors(network, task, test))
            results.append({key: np.nan if each is None else each for key, each in score.figures.items()})
            continue
        if key not in passes:
            network.load_weights(task, car.weights)
            passes[key] = task_outputs(network, task, test).argmax(1)
        results.append(accuracies(passes[key], test.y, car.counts))
    return results


def accuracies(answers: Array, labels: Array, counts: NDArray[np.int64]) -> Figures:
    """Both are of the same answers. Own-mix weights the classes as the car meets them."""
    weights = counts[labels] / np.bincount(labels)[labels] if counts.any() else np.zeros(len(labels))
    right = answers == labels
    own_mix = np.average(right, weights=weights if weights.any() else None)
    return {"own_mix": float(own_mix), "all_class": float(right.mean())}
