"""Ditto (Li et al., 2021), one process per task, as the EN-HMTFL paper runs it."""

from dataclasses import dataclass
from typing import Any

from agent.trainer.inputs import JobInputs
from fleetlearn.models.network import TaskState
from fleetlearn.training.train import LocalState
from fleetlink.config.model_spec import ModelSpec
from fleetlink.protocol.jobs import TrainJob, TrainResult
from fleetlink.weights.layout import Layout, Parts
from hw_tests.baselines.pulled import DIVERGED, Kept, Weights, train_pulled
from hw_tests.baselines.task_models import TaskModels
from hw_tests.learning.methods import Serves, serving

Personal = dict[str, Kept]
"""A car's own whole model of each task."""


@dataclass(frozen=True)
class Ditto:
    """The fleet averages a global model w. Each car serves its own v, trained with λ/2 · ‖v − w‖².

    Both take all of a round's steps, on the same batches, so a car computes twice as much as in the product.
    """

    model: ModelSpec
    pull: float = 1.0
    """λ."""

    @property
    def epc_defaults(self) -> dict[str, Any]:
        return {"topology": "flat", "aggregation.weights": "equal"}

    def initial(self) -> tuple[Layout, Parts]:
        return TaskModels(self.model).initial()

    def train(
        self, job: TrainJob, kept: Personal | None, inputs: JobInputs
    ) -> tuple[TrainResult, Personal | None]:
        if not job.trains:
            return TrainResult(), kept
        models, personal = TaskModels(self.model), dict(kept or {})
        update: Parts = {}
        for task, data in inputs.samples.items():
            fleet = Weights(models.encoder(task, job.encoder), {task: models.decoder(task, job.encoder)})
            before = personal.get(task) or self._as_the_fleets(task, job.encoder)
            own = Weights(fleet.encoder | before.parts, {task: before.local.of(task).weights})
            w = train_pulled(job, fleet, Weights(), 0, {task: data}, inputs.seed)
            v = train_pulled(job, own, fleet, self.pull, {task: data}, inputs.seed)
            if not (w and v):
                return TrainResult(problem=DIVERGED), kept
            update |= models.pack(task, w.parts, w.local.of(task).weights)
            personal[task] = v
        return TrainResult(update), personal

    def serves(self, task: str, shared: Parts, kept: Personal | None) -> Serves:
        newcomer = self._as_the_fleets(task, shared)
        own = (kept or {}).get(task, newcomer)
        return serving(self.model, task, newcomer.parts | own.parts, own.local.of(task))

    def _as_the_fleets(self, task: str, shared: Parts) -> Kept:
        models = TaskModels(self.model)
        state = TaskState(models.decoder(task, shared))
        return Kept(LocalState(tasks={task: state}), models.encoder(task, shared))
