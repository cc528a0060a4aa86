"""One job, from training to the choice of what to serve. No files, so the bench runs it as a unit does."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from agent.core.gate import Held, Model
from agent.trainer.candidates import Candidates
from agent.trainer.inputs import JobInputs
from agent.trainer.scoring import KnownErrors
from fleetlearn.models.modules import kept_on_the_unit
from fleetlearn.models.network import network_for
from fleetlearn.privacy.eligibility import trains_only_the_encoder
from fleetlearn.samples import Joined
from fleetlearn.training.train import OTHER_ENCODER, LocalState, train_round
from fleetlink.protocol.jobs import TrainJob, TrainResult
from fleetlink.weights.layout import Parts


@dataclass(frozen=True)
class CarState:
    """All that a car's trainer keeps between jobs. It never leaves the car."""

    local: LocalState = field(default_factory=LocalState)
    models: dict[str, Held] = field(default_factory=dict)
    solo: Parts = field(default_factory=dict)
    """The car's own encoder, while its labels are in dispute."""
    errors: dict[str, KnownErrors] = field(default_factory=dict)

    def served(self, task: str) -> Model:
        model = self.models[task].served
        assert model is not None
        return model


def run_job(
    job: TrainJob, state: CarState, inputs: JobInputs, may_defer: Collection[str] = ()
) -> tuple[TrainResult, CarState]:
    """The tasks in `may_defer` put off an ordinary newer model, to spare the disk."""
    network = network_for(job.model, inputs.device)
    if network.layout.travelling != job.layout.travelling:
        return TrainResult(problem=OTHER_ENCODER), state
    network.load_encoder(inputs.frozen | job.encoder)
    solo = state.solo if job.solo and state.local.trial == job.trial else {}
    start = job.start() | solo
    result, local = _train(replace(job, encoder=start, lead={}), state.local, inputs)
    if result.problem:
        return result, state
    trained, result = result.parts, replace(result, parts=job.moved(start, result.parts))
    if job.solo:
        solo = solo | trained
    models, errors = dict(state.models), {}
    for task in job.model.tasks:
        with kept_on_the_unit(task) if job.privacy else nullcontext():
            candidates = Candidates(network, task, job, local.of(task), trained, solo, inputs)
            held, known = models.get(task, Held()), state.errors.get(task, {})
            models[task], errors[task] = candidates.choose(held, known, task in may_defer, result)
    return result, CarState(local, models, solo, errors)


def _train(job: TrainJob, local: LocalState, inputs: JobInputs) -> tuple[TrainResult, LocalState]:
    samples, device, keep_going = dict(inputs.samples), inputs.device, inputs.keep_going
    if job.privacy is None:
        return train_round(job, local, samples, inputs.seed, device=device, keep_going=keep_going)
    from fleetlearn.privacy.private_round import private_round  # Opacus is large, and optional

    # One frame can decide whether a whole group is held out. It would then count for all of them.
    samples |= {
        task: Joined(data, inputs.holdout[task])
        for task, data in samples.items()
        if task in inputs.holdout and trains_only_the_encoder(job.model.tasks[task])
    }
    return private_round(
        job, local, samples, inputs.seed, inputs.entropy, device=device, keep_going=keep_going
    )
