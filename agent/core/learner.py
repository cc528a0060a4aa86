"""Asks the trainer for one update to each version, and codes it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from agent.core.cut_off import CutOff
from agent.core.drift import Drift
from agent.core.privacy import Ledger
from fleetlink.codec import Codec, Coded, decode_parts, encode_parts, norm
from fleetlink.effects import Effects, Train
from fleetlink.errors import Refused
from fleetlink.events import Conditions
from fleetlink.identity import Signed
from fleetlink.layout import Layout, Parts
from fleetlink.messages import Contribution, Norms, Version
from fleetlink.training import Score, TrainJob, TrainResult
from fleetlink.turns import is_invited
from fleetlink.version import Line
from fleetlink.wire import Message, Stored, pack, unpack

FIRST_RETRY_S = 2.0
MAX_RETRY_S = 300.0


class Progress(Message, frozen=True):
    trained_round: int = -1
    served_round: int = -1
    updates_trained: int = 0
    scores: dict[str, Score] = {}  # noqa: RUF012
    unprotected_rounds: int = 0
    """Those that were trained without privacy."""


class _Carried(Message, frozen=True):
    """What quantising has dropped so far."""

    trial: int = 0
    parts: Coded = {}  # noqa: RUF012


def code_update(
    trained: Parts, base: Parts, carried: Coded, layout: Layout, codec: Codec
) -> tuple[Coded, Coded, Norms]:
    changes = {
        name: values if layout.parts[name].kind == "statistics" else values - base[name]
        for name, values in trained.items()
    }
    coded, rest = encode_parts(changes, carried, layout, codec)
    return coded, rest, {name: norm(values) for name, values in decode_parts(coded, layout).items()}


@dataclass
class _Running:
    job: TrainJob
    base: Signed
    started_s: float
    brought: Parts
    """What the car learnt without the EPC. It stands in for training on this version."""


class Learner:
    def __init__(
        self,
        name: str,
        stored: Stored,
        line: Line,
        ledger: Ledger,
        drift: Drift,
        cut_off: CutOff,
        on_update: Callable[[Contribution, Norms], None],
        out: Effects,
    ):
        self._name = name
        self._line = line
        self.ledger = ledger
        self._drift = drift
        self._cut_off = cut_off
        self._on_update = on_update
        self._out = out
        self.progress = unpack(stored["progress"], Progress) if "progress" in stored else Progress()
        self._carried = unpack(stored["carried"], _Carried) if "carried" in stored else _Carried()
        self.problem: str | None = None
        self._running: _Running | None = None
        self._retry_at_s = -math.inf
        self._retry_s = FIRST_RETRY_S

    @property
    def busy(self) -> bool:
        return self._running is not None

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
        if self.busy or conditions.holds or now_s < self._retry_at_s or policy.serial < version.policy:
            return
        if drift.is_overtaken and policy.learns_at(version.step):
            if conditions.has_data and not self.has_trained and (brought := drift.as_trained()):
                self._start(self._job(learn=False), now_s, brought)
                return
            self._out.log("drift_dropped", rounds=drift.rounds)
            drift.clear()
        learn = self._may_train(conditions) and self.is_due
        if learn or self.progress.served_round < version.number:
            self._start(self._job(learn), now_s, {})
        elif self._may_train(conditions) and self._cut_off.round_is_due(drift.rounds, now_s):
            self._cut_off.on_round_begun(now_s)
            own = replace(
                self._job(learn=True),
                encoder=drift.encoder(),
                step=version.step + drift.rounds,
                rounds_cut_off=drift.rounds + 1,
            )
            self._start(own, now_s, {})

    def on_trained(self, result: TrainResult, now_s: float) -> None:
        assert self._running is not None
        job, trained = self._running.job, self._running.brought or result.parts
        if result.problem is not None:
            self._failed(result.problem, now_s)
        elif not trained:
            self._finished(result, 0)
        elif job.rounds_cut_off:
            base = self._running.base.peek(Version)
            rounds = min(self._drift.rounds + 1, self._line.policy.settings.no_coverage.max_rounds)
            self._drift.move(base, job.encoder, trained, rounds)
            self._out.log("trained_cut_off", base=job.round, rounds=rounds)
            self._finished(result, 0)
        else:
            carried = self._carried.parts if self._carried.trial == job.trial else {}
            work = partial(
                code_update, trained, job.encoder, carried, job.layout, self._line.policy.settings.codec
            )
            self._out.compute(work, partial(self._coded, result))

    def _may_train(self, conditions: Conditions) -> bool:
        learns = self._line.policy.learns_at(self._line.version.step)
        return conditions.has_data and learns and not self.ledger.is_used_up

    def _job(self, learn: bool) -> TrainJob:
        version, policy = self._line.version, self._line.policy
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
        self._carried = _Carried(job.trial, rest)
        self._out.store("carried", pack(self._carried))
        seconds = round(now_s - running.started_s, 2)
        self._out.log("update_trained", base=job.round, bytes=len(pack(parts)), seconds=seconds)
        self._on_update(Contribution(running.base, parts), norms)
        self._finished(result, 1)

    def _finished(self, result: TrainResult, updates: int) -> None:
        assert self._running is not None
        job, before = self._running.job, self.progress
        trained_round = (
            job.round if updates or (job.learn and not job.rounds_cut_off) else before.trained_round
        )
        unprotected = before.unprotected_rounds + bool(result.parts and job.privacy is None)
        self.progress = Progress(
            trained_round, job.round, before.updates_trained + updates, result.scores, unprotected
        )
        self._out.store("progress", pack(self.progress))
        self.ledger.book(result.spent)
        self._running, self.problem, self._retry_s = None, None, FIRST_RETRY_S

    def _failed(self, problem: str, now_s: float) -> None:
        assert self._running is not None
        self._out.log("training_failed", base=self._running.job.round, reason=problem)
        self._running, self.problem, self._retry_at_s = None, problem, now_s + self._retry_s
        self._retry_s = min(2 * self._retry_s, MAX_RETRY_S)
