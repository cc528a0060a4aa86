"""How cars train and what they then serve: the product, and training alone. Baselines add more."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from fleetlearn.evaluate import accuracies, evaluate
from fleetlearn.network import TaskState, initial_encoder
from fleetlearn.samples import Samples
from fleetlearn.train import LocalState, train_round
from fleetlink.errors import UserError
from fleetlink.layout import Layout, Parts
from fleetlink.model_spec import ModelSpec
from fleetlink.training import TrainJob, TrainResult
from hw_tests.scenario import Scenario

Figures = dict[str, float]
"""`own_mix` and `all_class`, or `error` for a task without classes."""


class Method(Protocol):
    """Picklable and unchanging: `train` and `score` run in worker processes.

    `kept` is whatever a car keeps between rounds. It is None until the car has trained.
    """

    @property
    def epc_defaults(self) -> dict[str, Any]:
        """Fleet settings that come after the model's and before the scenario's."""

    def initial(self) -> tuple[Layout, Parts]:
        """What the EPC averages and sends."""

    def train(
        self, job: TrainJob, kept: Any, samples: Mapping[str, Samples], seed: int
    ) -> tuple[TrainResult, Any]: ...

    def score(self, task: str, shared: Parts, cars: Sequence[Any], test: Samples) -> list[Figures]:
        """For each car's `kept`, given the EPC's newest version."""


@dataclass(frozen=True)
class Kept:
    local: LocalState = field(default_factory=LocalState)
    parts: Parts = field(default_factory=dict)
    """The encoder as this car last trained it, if it serves that one."""
    cut_off: bool = False
    """Its last round was without the EPC, so `parts` holds for all its tasks."""

    def rejoined(self) -> "Kept":
        return Kept(self.local)


@dataclass(frozen=True)
class EnHmtfl:
    model: ModelSpec

    @property
    def epc_defaults(self) -> dict[str, Any]:
        return {}

    def initial(self) -> tuple[Layout, Parts]:
        return initial_encoder(self.model)

    def train(
        self, job: TrainJob, kept: Kept | None, samples: Mapping[str, Samples], seed: int
    ) -> tuple[TrainResult, Kept | None]:
        local = (kept or Kept()).local
        if job.privacy is None:
            result, local = train_round(job, local, samples, seed)
        else:
            from fleetlearn.private_round import private_round

            # Seeded, unlike a unit's, so that a run can be replayed.
            result, local = private_round(job, local, samples, seed, np.random.default_rng(seed).bytes)
        if result.problem:
            return result, kept
        has_decoders = any(state.weights for state in local.tasks.values())
        own = job.encoder if job.rounds_cut_off else {}
        return result, Kept(local, own | (result.parts if has_decoders else {}), bool(job.rounds_cut_off))

    def score(self, task: str, shared: Parts, cars: Sequence[Kept | None], test: Samples) -> list[Figures]:
        """As a unit serves: anchors with the fleet's version, a trained decoder with its own encoder."""
        kept = [car or Kept() for car in cars]
        states = [car.local.of(task) for car in kept]
        if any(state.weights for state in states) or any(car.cut_off for car in kept):
            return score_each(self.model, task, shared, kept, test)
        return figures(self.model, task, shared, states, test)


@dataclass(frozen=True)
class Alone(EnHmtfl):
    """Each car goes on from its own encoder, and sends nothing."""

    def train(
        self, job: TrainJob, kept: Kept | None, samples: Mapping[str, Samples], seed: int
    ) -> tuple[TrainResult, Kept | None]:
        kept = kept or Kept()
        result, local = train_round(replace(job, encoder=job.encoder | kept.parts), kept.local, samples, seed)
        return TrainResult(problem=result.problem), Kept(local, kept.parts | result.parts)

    def score(self, task: str, shared: Parts, cars: Sequence[Kept | None], test: Samples) -> list[Figures]:
        if not any(cars):
            return super().score(task, shared, cars, test)
        return score_each(self.model, task, shared, [car or Kept() for car in cars], test)


def score_each(
    model: ModelSpec, task: str, shared: Parts, cars: Sequence[Kept], test: Samples
) -> list[Figures]:
    return [figures(model, task, shared | car.parts, [car.local.of(task)], test)[0] for car in cars]


def figures(
    model: ModelSpec, task: str, encoder: Parts, cars: Sequence[TaskState], test: Samples
) -> list[Figures]:
    if model.tasks[task].classes:
        return [asdict(accuracy) for accuracy in accuracies(model, encoder, task, cars, test)]
    errors = (evaluate(model, encoder, task, car, test).error for car in cars)
    return [{"error": float("nan") if error is None else error} for error in errors]


def method_for(scenario: Scenario, model: ModelSpec) -> Method:
    own = {"en-hmtfl": EnHmtfl, "alone": Alone}
    if scenario.method not in own:
        from hw_tests.baselines import baseline

        method: Method = baseline(scenario.method, model, scenario.method_options)
        return method
    if scenario.method_options:
        raise UserError(f"method_options: the method {scenario.method} has none.")
    return own[scenario.method](model)
