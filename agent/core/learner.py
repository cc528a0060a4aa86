"""Gives the trainer one job at a time, and turns what it has trained into the car's update."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from agent.core.coding import CodedUpdate, code_update
from agent.core.masking import Masks
from agent.core.member import OwnUpdate
from agent.core.offline.learning import OfflineLearning
from agent.core.privacy import PrivacyAccount
from agent.core.serving import Serving
from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects, Train
from fleetlink.protocol.events import Conditions
from fleetlink.protocol.jobs import PublishOnly, TrainJob, TrainResult
from fleetlink.protocol.masking import Ticket
from fleetlink.protocol.messages import Contribution, Evidence, LabelCheck, Version
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.residual import Residual
from fleetlink.protocol.serving import Score
from fleetlink.protocol.turns import is_invited
from fleetlink.security.identity import Signed
from fleetlink.weights.layout import Parts
from fleetlink.wire import Message, Stored, pack, unpack

FIRST_RETRY_S = 2.0
MAX_RETRY_S = 300.0


class Progress(Message, frozen=True):
    trained_round: int = -1
    scored_round: int = -1
    updates_trained: int = 0
    scores: dict[str, Score] = {}  # noqa: RUF012
    unprotected_rounds: int = 0
    """Those that were trained without privacy."""
    label_checks: dict[str, LabelCheck | None] = {}  # noqa: RUF012


@dataclass(frozen=True)
class _Base:
    """The version that some work began on. A newer one may come before it ends."""

    signed: Signed
    version: Version
    encoder: Parts
    began_s: float
    tasks: frozenset[str] | None


@dataclass(frozen=True)
class _Backoff:
    problem: str | None = None
    until_s: float = -math.inf
    next_s: float = FIRST_RETRY_S

    def after(self, problem: str, now_s: float) -> "_Backoff":
        return _Backoff(problem, now_s + self.next_s, min(2 * self.next_s, MAX_RETRY_S))


_OnResult = Callable[[_Base, TrainJob, TrainResult, float], None]


class Learner:
    def __init__(
        self,
        name: str,
        stored: Stored,
        replica: Replica,
        privacy: PrivacyAccount,
        masks: Masks,
        offline: OfflineLearning,
        serving: Serving,
        on_update: Callable[[OwnUpdate], None],
        out: Effects,
    ):
        self._name = name
        self._replica = replica
        self._privacy = privacy
        self._masks = masks
        self._offline = offline
        self._serving = serving
        self._on_update = on_update
        self._out = out
        self.progress = unpack(stored["progress"], Progress) if "progress" in stored else Progress()
        self._residual = Residual(stored, "carried", out)
        self._running: tuple[_Base, TrainJob, _OnResult] | None = None
        self._coding = False
        # Two, so that a car whose training fails still serves what the fleet has learnt.
        self._training, self._publishing = _Backoff(), _Backoff()

    @property
    def busy(self) -> bool:
        return self._running is not None or self._coding

    @property
    def problem(self) -> str | None:
        return self._training.problem or self._publishing.problem

    @property
    def has_trained(self) -> bool:
        """On the version held now."""
        return self.progress.trained_round >= self._replica.version.number

    @property
    def is_due(self) -> bool:
        """Whether the version held now still wants this car's update."""
        return not self.has_trained and is_invited(self._name, self._replica.version.turn)

    def is_learning(self, conditions: Conditions) -> bool:
        """Whether others may count on its updates."""
        shares = self._privacy.shares(self._replica.policy.model, conditions.tasks)
        return self.problem is None and self._may_train(conditions) and shares and not conditions.holds

    def start_job(self, conditions: Conditions, now_s: float) -> None:
        replica = self._replica
        if self.busy or conditions.holds or replica.damaged or replica.policy.serial < replica.version.policy:
            return
        base = _Base(replica.signed_version, replica.version, replica.encoder, now_s, conditions.tasks)
        may_train = self._may_train(conditions) and now_s >= self._training.until_s
        may_publish = now_s >= self._publishing.until_s
        may_send = conditions.has_data and not self._masks.waiting_for
        if brought := self._offline.brought_back(may_send and not self.has_trained):
            self._code(base, brought, partial(self._offline.on_sent, base.version.number))
        elif may_train and self.is_due and not (may_publish and self._serving.has_new_orders):
            job = replace(self._job(conditions, now_s), lead=replica.lead)
            self._start(base, job, self._on_update_trained)
        elif may_publish and self._serving.is_due(conditions, now_s):
            self._start(base, replace(self._job(conditions, now_s), purpose=PublishOnly()), self._on_scored)
        elif may_train and self._offline.round_is_due(now_s):
            self._start(
                base, self._offline.begin_round(self._job(conditions, now_s), now_s), self._on_trained_offline
            )

    def on_result(self, result: TrainResult, now_s: float) -> None:
        assert self._running is not None
        (base, job, then), self._running = self._running, None
        if result.problem is None:
            then(base, job, result, now_s)
        else:
            self._failed(base, result.problem, now_s, training=job.trains)

    def _may_train(self, conditions: Conditions) -> bool:
        replica = self._replica
        is_allowed = replica.is_learning and self._privacy.may_train and not self._masks.waiting_for
        return conditions.has_data and is_allowed and not replica.damaged

    def _job(self, conditions: Conditions, now_s: float) -> TrainJob:
        version, policy = self._replica.version, self._replica.policy
        doubt = version.doubts.get(self._name)
        job = TrainJob(
            round=version.number,
            step=version.step,
            trial=version.trial,
            model=policy.model_for(version),
            training=policy.settings.training,
            layout=self._replica.layout,
            encoder=self._replica.encoder,
            serving=self._serving.begin(conditions, now_s),
            solo=doubt is not None and doubt.reason == "disputed",
        )
        return self._privacy.protect(job)

    def _start(self, base: _Base, job: TrainJob, then: _OnResult) -> None:
        self._running = base, job, then
        self._out.add(Train(job))

    def _on_update_trained(self, base: _Base, job: TrainJob, result: TrainResult, now_s: float) -> None:
        """What the job cost in privacy is booked in the same transaction as its update."""
        finish = partial(self._on_scored, base, job, result, now_s)
        if result.parts:
            self._code(base, result, finish)
        else:
            self._book(trained_round=job.round)
            finish()

    def _on_trained_offline(self, base: _Base, job: TrainJob, result: TrainResult, now_s: float) -> None:
        """Its scores are of the car's own encoder, and say nothing of the version."""
        if result.parts:
            self._offline.on_trained(base.version, job, result)
        self._finish(job, result, now_s)

    def _on_scored(self, base: _Base, job: TrainJob, result: TrainResult, now_s: float) -> None:
        self._book(scored_round=job.round, scores=result.scores, label_checks=result.label_checks)
        self._finish(job, result, now_s)

    def _finish(self, job: TrainJob, result: TrainResult, now_s: float) -> None:
        if result.parts and job.privacy is None:
            self._book(unprotected_rounds=self.progress.unprotected_rounds + 1)
        self._serving.finish(result.served, now_s)
        self._privacy.book(result.spent)
        self._publishing = _Backoff()
        if job.trains:
            self._training = _Backoff()

    def _code(self, base: _Base, result: TrainResult, then: Callable[[], None]) -> None:
        policy, self._coding = self._replica.policy, True
        residual = self._residual.take(base.version, policy)
        if self._masks.on:
            work, ticket = self._masks.prepare(
                base.version, result.parts, base.encoder, residual, result.evidence
            )
            self._out.compute(work, partial(self._coded, base, {}, ticket, then))
        else:
            work = partial(
                code_update, result.parts, base.encoder, residual, self._replica.layout, policy.settings.codec
            )
            self._out.compute(work, partial(self._coded, base, result.evidence, None, then))

    def _coded(
        self,
        base: _Base,
        evidence: Evidence,
        ticket: Ticket | None,
        then: Callable[[], None],
        coded: CodedUpdate | Refused,
        now_s: float,
    ) -> None:
        self._coding = False
        if isinstance(coded, Refused):
            self._offline.brought_back(update_is_wanted=False)  # drops it, if that is what failed
            self._failed(base, f"training diverged: {coded}", now_s, training=True)
            return
        parts, residual, norms = coded
        self._residual.keep(base.version, residual)
        number, seconds = base.version.number, round(now_s - base.began_s, 2)
        self._out.log("update_trained", base=number, bytes=len(pack(parts)), seconds=seconds)
        evidence = {part: evidence[part] for part in parts if part in evidence}
        tasks = self._privacy.censor_tasks(base.tasks)
        self._on_update(OwnUpdate(Contribution(base.signed, parts), norms, evidence, tasks, ticket))
        self._book(trained_round=number, updates_trained=self.progress.updates_trained + 1)
        then()

    def _book(self, **changes: object) -> None:
        self.progress = msgspec.structs.replace(self.progress, **changes)
        self._out.store("progress", pack(self.progress))

    def _failed(self, base: _Base, problem: str, now_s: float, training: bool) -> None:
        self._out.log("training_failed", base=base.version.number, reason=problem)
        if training:
            self._training = self._training.after(problem, now_s)
        else:
            self._publishing = self._publishing.after(problem, now_s)
