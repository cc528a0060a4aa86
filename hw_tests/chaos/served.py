"""What the storms' cars serve: the shipped gate on made-up scores, and what must hold of its choices."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from hashlib import sha256

import numpy as np

from agent.core.gate import Gate, Held, Model
from fleetlearn.tasks import kind_of
from fleetlearn.tasks.metric import Errors
from fleetlink.protocol.jobs import TrainJob, TrainResult
from fleetlink.protocol.messages import Report
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.serving import Pick, Score, Served
from fleetlink.weights.layout import Parts
from fleetlink.wire import Stored, unpack
from hw_tests.chaos.audit import demand
from hw_tests.chaos.marks import LAYOUT, TASK

_SAMPLES = 20
_ROUNDS_TO_LEARN = 2


@dataclass
class _Unit:
    held: Held
    classes: tuple[str, ...]


class ServedFiles:
    """Like files, they outlast a power cut."""

    def __init__(self, judges: Collection[str], bad_share: float) -> None:
        self._judges = judges
        self._bad_share = bad_share
        self._units: dict[str, _Unit] = {}

    def publish(self, car: str, job: TrainJob) -> TrainResult:
        before = self._units[car].held if car in self._units else Held()
        pick = Pick(job.round, job.serving.digest)
        candidate = Model(pick, job.step, job.trial, job.step > 0, False, job.encoder)
        errors = self._errors if car in self._judges else None
        metric = kind_of(job.model.tasks[TASK]).metric
        choice = Gate(TASK, job.serving, partial(_model_of, job), errors, metric).choose(before, candidate)
        served = choice.held.served
        assert served is not None
        self._check(car, job, before.served, served)
        self._units[car] = _Unit(choice.held, job.model.tasks[TASK].classes)
        scores = {TASK: Score(_SAMPLES, 1 - float(errors(candidate).mean()))} if errors else {}
        state = Served(served.pick.round, choice.why, served.trained, None, choice.approves, choice.wants)
        return TrainResult(scores=scores, served={TASK: state})

    def lacking(
        self, cars: Collection[str], replica: Replica, epc: Stored, vouched: Pick | None
    ) -> list[str]:
        """Once the fleet is paused and at rest, this must be empty."""
        faults = []
        for car in cars:
            unit, version = self._units[car], replica.version
            served, released = unit.held.served, replica.policy.released_to(car)
            assert served is not None
            reported = unpack(epc[f"report/{car}"], Report).served if f"report/{car}" in epc else {}
            newest = Model(version.pick, version.step, version.trial, True, False, replica.encoder)
            follows = car not in self._judges and vouched
            goals = {
                "the fleet's classes": unit.classes == replica.policy.model.tasks[TASK].classes,
                "its served round at the EPC": TASK in reported and reported[TASK].round == served.pick.round,
                "the released round": not released or served.pick == released,
                "the rollback": released or served.pick.round >= version.rollback,
                "the vouched round": released or not follows or served.pick == vouched,
                "the newest round, which is good": released
                or car not in self._judges
                or not self._is_good(newest)
                or served.pick == version.pick,
            }
            faults += [f"{goal} for {car}" for goal, met in goals.items() if not met]
        return faults

    def _check(self, car: str, job: TrainJob, old: Model | None, new: Model) -> None:
        orders = job.serving
        demand(
            LAYOUT.sha256(new.weights).startswith(new.pick.digest),
            f"{car} serves other bits than its round's",
        )
        if old is None or new is old or orders.released or old.pick.round < orders.rollback:
            return
        if car in self._judges:
            demand(self._is_good(new) or not self._is_good(old), f"{car} gave up a good model for a bad one")
        elif TASK in orders.vouched:
            demand(new.pick == orders.vouched[TASK], f"{car} serves what the fleet does not vouch for")
        else:
            demand(new.trial == old.trial or new.step >= old.step, f"{car} serves a new trial too early")

    def _is_good(self, model: Model) -> bool:
        return not self._errors(model).any()

    def _errors(self, model: Model) -> Errors:
        """The same on every car: an encoder is right on all samples, or on none."""
        bad = model.step < _ROUNDS_TO_LEARN or _draw(model.weights) < self._bad_share
        return np.full(_SAMPLES, float(bad))


def _draw(encoder: Parts) -> float:
    return sha256(LAYOUT.sha256(encoder)).digest()[0] / 256


def _model_of(job: TrainJob, pick: Pick) -> Model | None:
    if pick not in job.serving.versions:
        return None
    version, encoder = job.serving.versions[pick]
    return Model(pick, version.step, version.trial, version.step > 0, False, encoder)
