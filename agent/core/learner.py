"""Asks the trainer for one update to each version, and codes it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from agent.core.cut_off import CutOff
from agent.core.drift import Drift
from agent.core.privacy import Ledger
from agent.core.serving import Serving
from fleetlink.codec import Codec, Coded, decode_parts, encode_parts, norm
from fleetlink.effects import Effects, Train
from fleetlink.errors import Refused
from fleetlink.events import Conditions
from fleetlink.identity import Signed
from fleetlink.layout import Layout, Parts
from fleetlink.messages import Contribution, Evidence, LabelCheck, Norms, Version
from fleetlink.residual import Residual
from fleetlink.serving import Score
from fleetlink.training import TrainJob, TrainResult
from fleetlink.turns import is_invited
from fleetlink.version import Line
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


def code_update(
    trained: Parts, base: Parts, residual: Coded, layout: Layout, codec: Codec
) -> tuple[Coded, Coded, Norms]:
    changes = {
        name: values if layout.parts[name].kind == "statistics" else values - base[name]
        for name, values in trained.items()
    }
    coded, rest = encode_parts(changes, residual, layout, codec)
    return coded, rest, {name: norm(values) for name, values in decode_parts(coded, layout).items()}


@dataclass
class _Running:
    job: TrainJob
    base: Signed
    started_s: float
    brought: Parts
    """What the car learnt without the EPC. It stands in for training on this version."""


@dataclass
class _Backoff:
    problem: str | None = None
    until_s: float = -math.inf
    next_s: float = FIRST_RETRY_S

    def after(self, problem: str, now_s: float) -> "_Backoff":
        return _Backoff(problem, now_s + self.next_s, min(2 * self.next_s, MAX_RETRY_S))


class Learner:
    def __init__(
        self,
        name: str,
        stored: Stored,
        line: Line,
        ledger: Ledger,
        drift: Drift,
        cut_off: CutOff,
        serving: Serving,
        on_update: Callable[[Contribution, Norms, Evidence], None],
        out: Effects,
    ):
        self._name = name
        self._line = line
        self.ledger = ledger
        self._drift = drift
        self._cut_off = cut_off
        self._serving = serving
        self._on_update = on_update
        self._out = out
        self.progress = unpack(stored["progress"], Progress) if "progress" in stored else Progress()
        self._residual = Residual(stored, "carried", out)
        self._running: _Running | None = None
        # Two, so that a car whose training fails still serves what the fleet has learnt.
        self._training, self._publishing = _Backoff(), _Backoff()

    @property
    def busy(self) -> bool:
        return self._running is not None

    @property
    def problem(self) -> str | None:
        return self._training.problem or self._publishing.problem

    def can_learn(self, conditions: Conditions) -> bool:
        """Whether others may count on its updates."""
        shares = self.ledger.shares(self._line.policy.model, conditions.tasks)
        return self.problem is None and self._may_train(conditions) and shares

    @property
    def has_trained(self) -> bool:
        """On the version held now."""
        return self.progress.trained_round >= self._line.version.number

    @property
    def is_due(self) -> bool:
        """Whether the version held now still wants this car's update."""
        return not self.has_trained and is_invited(self._name, self._line.version.turn)

    def start_job(self, conditions: Conditions, now_s: float) -> None:
        version, policy, drift = self._line.version, self._line.policy, self._drift
        if self.busy or conditions.holds or self._line.damaged or policy.serial < version.policy:
            return
        may_train = self._may_train(conditions) and now_s >= self._training.until_s
        may_publish = now_s >= self._publishing.until_s
        if drift.is_overtaken and policy.learns_at(version.step) and may_publish:
            if conditions.has_data and not self.has_trained and (brought := drift.as_trained()):
                self._start(self._job(False, conditions, now_s), now_s, brought)
                return
            self._out.log("drift_dropped", rounds=drift.rounds)
            drift.clear()
        if may_train and self.is_due and not (may_publish and self._serving.has_new_orders):
            self._start(self._job(True, conditions, now_s), now_s, {})
        elif may_publish and self._serving.is_due(conditions, now_s):
            self._start(self._job(False, conditions, now_s), now_s, {})
        elif may_train and not drift.is_overtaken and self._cut_off.round_is_due(drift.rounds, now_s):
            self._cut_off.on_round_begun(now_s)
            own = replace(
                self._job(True, conditions, now_s),
                encoder=drift.encoder(),
                step=version.step + drift.rounds,
                rounds_cut_off=drift.rounds + 1,
            )
            self._start(own, now_s, {})

    def on_trained(self, result: TrainResult, now_s: float) -> None:
        assert self._running is not None
        job, trained = self._running.job, self._running.brought or result.parts
        base = self._running.base.peek(Version)
        if result.problem is not None:
            self._failed(result.problem, now_s)
        elif not trained:
            self._finished(result, 0, now_s)
        elif job.rounds_cut_off:
            rounds = min(self._drift.rounds + 1, self._line.policy.settings.no_coverage.max_rounds)
            self._drift.move(base, job.encoder, trained, rounds)
            self._out.log("trained_cut_off", base=job.round, rounds=rounds)
            self._finished(result, 0, now_s)
        else:
            policy = self._line.policy
            residual = self._residual.take(base, policy)
            work = partial(code_update, trained, job.encoder, residual, job.layout, policy.settings.codec)
            self._out.compute(work, partial(self._coded, result))

    def _may_train(self, conditions: Conditions) -> bool:
        learns = self._line.policy.learns_at(self._line.version.step)
        return conditions.has_data and learns and self.ledger.may_train and not self._line.damaged

    def _job(self, learn: bool, conditions: Conditions, now_s: float) -> TrainJob:
        version, policy = self._line.version, self._line.policy
        doubt = version.doubts.get(self._name)
        return TrainJob(
            round=version.number,
            step=version.step,
            trial=version.trial,
            model=policy.model,
            training=policy.settings.training,
            layout=self._line.layout,
            encoder=self._line.encoder,
            learn=learn,
            privacy=self.ledger.settings,
            spent=self.ledger.spent,
            serving=self._serving.begin(conditions, now_s),
            solo=doubt is not None and doubt.reason == "disputed" and self.ledger.settings is None,
        )

    def _start(self, job: TrainJob, now_s: float, brought: Parts) -> None:
        self._running = _Running(job, self._line.signed_version, now_s, brought)
        self._out.add(Train(job))

    def _coded(self, result: TrainResult, coded: tuple[Coded, Coded, Norms] | Refused, now_s: float) -> None:
        assert self._running is not None
        running, job = self._running, self._running.job
        if running.brought:
            self._out.log("drift_sent", base=job.round, rounds=self._drift.rounds)
            self._drift.clear()
        if isinstance(coded, Refused):
            self._failed(f"training diverged: {coded}", now_s)
            return
        parts, rest, norms = coded
        self._residual.keep(running.base.peek(Version), rest)
        seconds = round(now_s - running.started_s, 2)
        self._out.log("update_trained", base=job.round, bytes=len(pack(parts)), seconds=seconds)
        evidence = {part: count for part, count in result.evidence.items() if part in parts}
        self._on_update(Contribution(running.base, parts), norms, {} if job.privacy else evidence)
        self._finished(result, 1, now_s)

    def _finished(self, result: TrainResult, updates: int, now_s: float) -> None:
        assert self._running is not None
        job, before = self._running.job, self.progress
        trained_round = (
            job.round if updates or (job.learn and not job.rounds_cut_off) else before.trained_round
        )
        # A cut-off round scores the car's own encoder, which says nothing of the version.
        scored = before if job.rounds_cut_off else result
        self.progress = Progress(
            trained_round,
            before.scored_round if job.rounds_cut_off else job.round,
            before.updates_trained + updates,
            scored.scores,
            before.unprotected_rounds + bool(result.parts and job.privacy is None),
            scored.label_checks,
        )
        self._out.store("progress", pack(self.progress))
        self._serving.finish(result.served, now_s)
        self.ledger.book(result.spent)
        self._running, self._publishing = None, _Backoff()
        if job.learn:
            self._training = _Backoff()

    def _failed(self, problem: str, now_s: float) -> None:
        assert self._running is not None
        job, self._running = self._running.job, None
        self._out.log("training_failed", base=job.round, reason=problem)
        if job.learn:
            self._training = self._training.after(problem, now_s)
        else:
            self._publishing = self._publishing.after(problem, now_s)
