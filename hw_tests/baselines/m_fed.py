"""M-Fed (Zhou et al., 2025), reconstructed from its abstract and the EN-HMTFL paper's description."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from agent.trainer.inputs import JobInputs
from fleetlearn.models.network import TaskState, network_for
from fleetlearn.training.train import LocalState
from fleetlink.config.model_spec import ModelSpec
from fleetlink.protocol.jobs import TrainJob, TrainResult
from fleetlink.weights.layout import Layout, Parts
from hw_tests.baselines.pulled import DIVERGED, Kept, Weights, train_pulled
from hw_tests.baselines.task_models import TaskModels
from hw_tests.learning.methods import Serves, serving


@dataclass(frozen=True)
class MFed:
    """Whole models are averaged per task, and the tasks' encoders then give the global one.

    A car starts each round from the global encoder and its own decoders, drawn towards the fleet's.
    The EPC only averages each part, so the mean over the tasks is taken on arrival. It comes out the same.
    """

    model: ModelSpec
    pull: float = 1.0
    """μ in μ/2 · ‖own decoder − the task's decoder‖²."""

    @property
    def epc_defaults(self) -> dict[str, Any]:
        return {"topology": "flat", "aggregation.weights": "equal"}

    def initial(self) -> tuple[Layout, Parts]:
        return TaskModels(self.model).initial()

    def global_encoder(self, shared: Parts) -> Parts:
        encoders = [TaskModels(self.model).encoder(task, shared) for task in self.model.tasks]
        names = {name for encoder in encoders for name in encoder}
        return {name: np.mean([each[name] for each in encoders if name in each], axis=0) for name in names}

    def train(self, job: TrainJob, kept: Kept | None, inputs: JobInputs) -> tuple[TrainResult, Kept | None]:
        if not (job.trains and (samples := inputs.samples)):
            return TrainResult(), kept
        models, encoder = TaskModels(self.model), self.global_encoder(job.encoder)
        fleet = {task: models.decoder(task, job.encoder) for task in samples}
        own = {task: (kept or Kept()).local.of(task).weights or fleet[task] for task in samples}
        trained = train_pulled(
            job, Weights(encoder, own), Weights({}, fleet), self.pull, samples, inputs.seed
        )
        if not trained:
            return TrainResult(problem=DIVERGED), kept
        layout = network_for(self.model).layout
        update: Parts = {}
        for task in samples:
            # Only what the car changed travels, and the means come out the same. A gap to the task's model
            # would be sent anew each round, so the codec would carry it over twice, and swing ever wider.
            base = models.encoder(task, job.encoder)
            moved = {
                name: values + (base[name] - encoder[name])
                if layout.parts[name].kind == "weights"
                else values
                for name, values in trained.parts.items()
                if name in base
            }
            decoder = {
                name: values + (fleet[task][name] - own[task][name])
                for name, values in trained.local.of(task).weights.items()
            }
            update |= models.pack(task, moved, decoder)
        has_decoders = any(state.weights for state in trained.local.tasks.values())
        return TrainResult(update), trained if has_decoders else Kept(trained.local)

    def serves(self, task: str, shared: Parts, kept: Kept | None) -> Serves:
        newcomer = Kept(LocalState(tasks={task: TaskState(TaskModels(self.model).decoder(task, shared))}))
        own = kept if kept and task in kept.local.tasks else newcomer
        return serving(self.model, task, self.global_encoder(shared) | own.parts, own.local.of(task))
