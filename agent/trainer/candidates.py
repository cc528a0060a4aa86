"""Builds one task's models from the fleet's versions, and puts them before the gate."""

import math
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from agent.core.gate import Choice, Gate, Held, Model
from agent.trainer.inputs import JobInputs
from agent.trainer.scoring import KnownErrors, Scoring
from fleetlearn.models.network import Network, TaskState, TaskWeights, network_for
from fleetlearn.training.evaluate import check_labels
from fleetlearn.training.train import fit_decoder
from fleetlink.protocol.jobs import TrainJob, TrainOffline, TrainResult
from fleetlink.protocol.serving import Pick, Served
from fleetlink.weights.layout import Parts

_ROUNDS_TO_FIT_A_RELEASE = 5  # the car's decoder may be far from that encoder


@dataclass(frozen=True)
class Candidates:
    network: Network
    task: str
    job: TrainJob
    state: TaskState
    trained: Parts
    """The parts as this job has trained them."""
    solo: Parts
    inputs: JobInputs

    def choose(
        self, held: Held, known: KnownErrors, may_defer: bool, result: TrainResult
    ) -> tuple[Held, KnownErrors]:
        """Also notes in `result` how the version scores, and what is served."""
        task, job, samples = self.task, self.job, self.inputs.samples.get(self.task)
        shared, kind = self.network.tasks[task].is_shared, self.network.tasks[task].kind
        holdout = self.inputs.holdout.get(task)
        scoring = Scoring(self.network, task, holdout, known) if holdout else None
        if shared or samples:
            newest = (
                self._newest(held)
                if not shared
                else self._shared(job.encoder, isinstance(job.purpose, TrainOffline))
            )
            solo = bool(shared and samples and self.solo)
            candidate = self._shared(job.encoder | self.solo, own=True) if solo else newest
            # A private car trains on its held-out samples too, and may not tell what it chose by them.
            follows = job.serving.mislabelled or (job.privacy and shared and task in job.serving.vouched)
            errors = scoring.errors if scoring and scoring.can_judge and not follows else None
            earlier, blind = cache(self._earlier), scoring.blind_error if scoring else math.inf
            gate = Gate(task, job.serving, earlier, errors, kind.chosen_metric, shared and not solo, blind)
            choice = gate.choose(held, candidate, may_defer)
            if scoring and (newest.trained or shared):
                result.scores[task] = scoring.score(newest)
            if shared and kind.targets.is_label and samples and job.step and not job.privacy:
                self.network.load_weights(task, newest.weights)
                result.label_checks[task] = check_labels(self.network, task, samples)
            votes = shared and not candidate.own
        else:
            kept = held if held.served and held.served.trained else Held(self._untrained())
            choice, votes = Choice(kept, "no_samples"), False
        served = choice.held.served
        assert served is not None
        result.served[task] = Served(
            served.pick.round,
            "untrained" if not served.trained and choice.why in ("accepted", "unjudged") else choice.why,
            served.trained,
            scoring.score(served) if scoring else None,
            choice.approves if votes else None,
            choice.wants,
            served.own,
        )
        return choice.held, scoring.known if scoring else {}

    def _model(self, weights: TaskWeights, trained: bool, own: bool) -> Model:
        job = self.job
        return Model(Pick(job.round, job.serving.digest), job.step, job.trial, trained, own, weights)

    def _shared(self, encoder: Parts, own: bool) -> Model:
        weights = self.network.task_weights(self.task, encoder, TaskState())
        learnt = self.task not in self.job.serving.unlearnt or (own and self.task in self.inputs.samples)
        return self._model(weights, (self.job.step > 0 and learnt) or (own and bool(self.solo)), own)

    def _newest(self, held: Held) -> Model:
        """With a decoder of the car's own, which belongs with the encoder that it was trained with."""
        job, own = self.job, isinstance(self.job.purpose, TrainOffline) or bool(self.solo)
        if job.trains and (self.trained or job.privacy) and self.state.weights:
            weights = self.network.task_weights(self.task, job.start() | self.solo | self.trained, self.state)
            return self._model(weights, True, own)
        served = held.served
        if served and served.trained and served.pick == Pick(job.round, job.serving.digest):
            return served
        if not job.step:
            return self._untrained()
        return self._model(self._fitted(job.encoder | self.solo, rounds=1), True, own)

    def _untrained(self) -> Model:
        """It carries no round of the fleet's, so that nobody takes it for what that round has learnt."""
        weights = self.network.task_weights(self.task, self.job.encoder, TaskState())
        return Model(Pick(0, b""), 0, self.job.trial, False, False, weights)

    def _earlier(self, pick: Pick) -> Model | None:
        if pick not in self.job.serving.versions:
            return None
        (version, encoder), model = self.job.serving.versions[pick], self.job.model
        if not self.network.tasks[self.task].is_shared:
            weights, trained = self._fitted(encoder, _ROUNDS_TO_FIT_A_RELEASE), version.step > 0
        else:
            same_anchors = version.seed == model.seed
            network = self.network if same_anchors else network_for(replace(model, seed=version.seed))
            weights, trained = (
                network.task_weights(self.task, encoder, TaskState()),
                version.has_learnt(self.task),
            )
        return Model(pick, version.step, version.trial, trained, False, weights)

    def _fitted(self, encoder: Parts, rounds: int) -> TaskWeights:
        job, inputs = self.job, self.inputs
        training = replace(job.training, steps=rounds * job.training.steps)
        self.network.load_encoder(encoder)
        state = fit_decoder(
            self.network,
            self.task,
            self.state,
            inputs.samples[self.task],
            training,
            job.step,
            inputs.seed,
            inputs.keep_going,
        )
        return self.network.task_weights(self.task, encoder, state)
