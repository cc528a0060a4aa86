"""Chooses the model that a car serves for one task. The unit, the bench and the storms all ask here."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fleetlearn.tasks.metric import Errors, Metric
from fleetlink.protocol.encoder_store import RECENT_VERSIONS
from fleetlink.protocol.jobs import ServingOrders
from fleetlink.protocol.serving import Pick

FEWEST_TO_JUDGE = 10
_BLOCKS = 10  # frames of one sign lie side by side and fail together, so the test is on blocks of samples
_RUINED = 10  # times the error of a model that is no better than a blind guess
_AS_GOOD = 1 / 3  # the share of the margin by which a new trial may trail the old one, and be served


@dataclass(frozen=True, eq=False)
class Model:
    """One task's whole model."""

    pick: Pick
    step: int
    trial: int
    trained: bool
    own: bool
    """The car has trained it on from that version, offline or because its labels are in dispute."""
    weights: Any

    def is_version(self, pick: Pick) -> bool:
        return self.pick == pick and not self.own


@dataclass(frozen=True)
class Held:
    """The models that a car keeps for one task."""

    served: Model | None = None
    best: Model | None = None
    """The best that it has served. Against only the last one, a slow decline would pass."""


@dataclass(frozen=True)
class Choice:
    held: Held
    why: str
    approves: bool | None = None
    """The car's vote on the candidate. None if it gives none."""
    wants: int | None = None
    """An earlier version to fetch."""


@dataclass(frozen=True)
class Gate:
    task: str
    orders: ServingOrders
    model_of: Callable[[Pick], Model | None]
    """None if the car lacks that version."""
    errors: Callable[[Model], Errors] | None
    """On the held-out samples, in the order in which they were stored. None if the car cannot judge."""
    metric: Metric
    shared: bool = True
    """Whether a version gives every car the same model, so that the fleet can vouch for it."""
    blind_error: float = math.inf
    """That of a guess which sees no inputs."""

    def choose(self, held: Held, candidate: Model, may_defer: bool = False) -> Choice:
        """With `may_defer`, an ordinary step forward is put off, to spare the disk."""
        if self.errors is not None:
            choice = self._judge(held, candidate, self.errors)
        elif self.shared and self.task in self.orders.vouched:
            vouched = self.orders.vouched[self.task]
            choice = self._follow(held, vouched, "vouched") if vouched else Choice(held, "unvouched")
        else:
            choice = self._newest(held, candidate)
        if self.orders.released is not None:
            released = self._follow(held, self.orders.released, "released")
            choice = Choice(released.held, released.why, choice.approves, released.wants)
        elif may_defer and self._is_a_step_forward(held.served, choice):
            choice = Choice(held, "deferred", choice.approves, choice.wants)
        if choice.held.served is None:  # the file is lost, and something must stand in
            return Choice(Held(candidate, choice.held.best), choice.why, choice.approves, choice.wants)
        return choice

    def _in_force(self, model: Model | None) -> bool:
        """Whether it is trained, and no rollback has withdrawn it."""
        return model is not None and model.trained and model.pick.round >= self.orders.rollback

    def _is_a_step_forward(self, old: Model | None, choice: Choice) -> bool:
        new = choice.held.served
        if not (old and new and old.trial == new.trial and old.pick.round < new.pick.round):
            return False
        ordinary = self._in_force(old) or not (old.trained or new.trained)
        return ordinary and choice.why in ("accepted", "vouched", "unjudged")

    def _follow(self, held: Held, pick: Pick, why: str) -> Choice:
        if held.served is not None and held.served.is_version(pick):
            return Choice(held, why)
        if (model := self.model_of(pick)) is None:
            return Choice(held, "fetching", wants=pick.round)
        return Choice(Held(model, held.best), why)

    def _newest(self, held: Held, candidate: Model) -> Choice:
        old = held.served
        behind = old is not None and (old.step > candidate.step or not candidate.trained)
        if old and behind and self._in_force(old) and old.trial != candidate.trial:
            return Choice(held, "trial_too_young")
        return Choice(Held(candidate), "unjudged")

    def _judge(self, held: Held, candidate: Model, errors: Callable[[Model], Errors]) -> Choice:
        """A car whose own models are no measure of the fleet's also compares with the vouched version."""
        rivals = [model for model in (held.served, held.best) if model and self._in_force(model)]
        vouched = self.orders.vouched.get(self.task) if self.shared else None
        if vouched is None or any(model.is_version(vouched) for model in rivals):
            return self._compare(rivals, candidate, errors)
        has_best, rounds = self._in_force(held.best), [model.pick.round for model in rivals]
        was_away = has_best and max(rounds) < vouched.round
        came_late = has_best and min(rounds) > vouched.round and _is_long_ago(vouched, candidate)
        if has_best and not (was_away or came_late):
            return self._compare(rivals, candidate, errors)
        if model := self.model_of(vouched):
            return self._compare(rivals + [model] * self._in_force(model), candidate, errors)
        choice = self._compare(rivals, candidate, errors)
        if has_best:
            return Choice(choice.held, choice.why, wants=vouched.round)
        served = choice.held.served if candidate.trained else held.served
        return Choice(Held(served), "fetching", wants=vouched.round)

    def _compare(self, rivals: list[Model], candidate: Model, errors: Callable[[Model], Errors]) -> Choice:
        if not rivals:  # with nothing to compare, it can only give the fleet its first verdict
            first = candidate.trained and self.task not in self.orders.vouched
            return Choice(Held(candidate, candidate), "accepted", first or None)
        best = min(rivals, key=lambda model: self._error(errors(model)))
        fallback = best if self._clearly_worse(errors(rivals[0]), errors(best)) else rivals[0]
        new, old = errors(candidate), errors(best)
        if fallback.trial != candidate.trial and (
            not candidate.trained or self._excess(new, old) > _AS_GOOD * self._margin(old)
        ):
            return Choice(Held(fallback, best), "earlier_trial", False)
        if self._clearly_worse(new, old):
            return Choice(Held(fallback, best), "refused", False)
        best = candidate if self._error(new) <= self._error(old) else best
        return Choice(Held(candidate, best), "accepted", True)

    def _margin(self, old: Errors) -> float:
        """A model that hardly beats a blind guess may only suit these samples, such as a straight road."""
        error = self._error(old)
        margin = self.metric.margin(error)
        return (_RUINED - 1) * abs(error) if error + margin > self.blind_error else margin

    def _clearly_worse(self, new: Errors, old: Errors) -> bool:
        """A paired test on the same samples: worse by two standard errors, and by the margin."""
        now, before = self._error(new), self._error(old)
        if math.isinf(before) or math.isinf(now):
            return now > before
        if now - before <= self._margin(old):
            return False
        # The jackknife, since a metric such as mIoU is no mean over samples.
        blocks = np.array_split(np.arange(len(new)), _BLOCKS)
        without = [self._excess(np.delete(new, block, 0), np.delete(old, block, 0)) for block in blocks]
        standard_error = math.sqrt((_BLOCKS - 1) * np.var(without))
        return now - before > 2 * standard_error

    def _excess(self, new: Errors, old: Errors) -> float:
        return self._error(new) - self._error(old)

    def _error(self, errors: Errors) -> float:
        error = self.metric.error(errors) if np.isfinite(errors).all() else math.inf
        return error if math.isfinite(error) else math.inf


def _is_long_ago(vouched: Pick, candidate: Model) -> bool:
    return candidate.pick.round - vouched.round >= RECENT_VERSIONS
