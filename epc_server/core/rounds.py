"""One open round: what has come in, when it may close, and its mean (the paper's Algorithm 3)."""

import math
import statistics
from collections.abc import Set
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from epc_server.core.aggregation import rule_for
from epc_server.core.intake import Checked
from epc_server.core.pool import Pool
from epc_server.record.leaves import Leaves
from epc_server.rules.mean import Mean
from epc_server.rules.rule import Rule
from fleetlink.config.fleet import Aggregation, Rounds
from fleetlink.protocol.weighing import is_slight, staleness_weight, trust, weight
from fleetlink.weights.codec import Coded
from fleetlink.weights.layout import Layout, Parts, Vector

MAX_EXAMINED = 32  # contributions whose directions are compared; each is kept and decoded once more
_ON_TIME_FOR_MOMENTUM = 0.8  # the share of a round's updates from which on it has all its momentum


def quorum(learning: int, settings: Rounds) -> int:
    return max(settings.min_vehicles, math.ceil(round(settings.quorum * learning, 6)))


class Share(NamedTuple):
    """What one car's update brought to one part."""

    norm: float
    weight: float
    evidence: int | None
    base: int = 0


class Examined(NamedTuple):
    """A contribution that is kept, so that its direction can be compared with the others'."""

    vehicle: str
    """Who answers for it: the car, or the head of a cluster's mean."""
    vehicles: int
    weight: float
    parts: Coded
    doubted: bool


@dataclass
class Round:
    layout: Layout
    aggregation: Aggregation
    opened_at_s: float
    senders: dict[bytes, str] = field(default_factory=dict)
    """By contribution."""
    updates: dict[tuple[str, int], bytes] = field(default_factory=dict)
    """The contribution that brought each car's update to each base."""
    vehicles: set[str] = field(default_factory=set)
    tasks: set[str | None] = field(default_factory=set)
    """The tasks that were trained. It holds None if some car did not name its tasks."""
    shares: dict[str, dict[str, Share]] = field(default_factory=dict)
    """By part, then by car."""
    examined: dict[bytes, Examined] = field(default_factory=dict)
    """The doubted cars' contributions, and a draw from the rest."""
    late: list[int] = field(default_factory=list)
    """The age of each update that is to an earlier version."""
    leaves: Leaves = field(default_factory=dict)
    """The signed receipts, for the record."""
    pool: Pool = field(default_factory=Pool)
    """The masked updates."""
    heads: set[str] = field(default_factory=set)
    """The senders of sums of masked updates."""
    _rules: dict[str, Rule] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._rule = rule_for(self.aggregation)

    @property
    def room(self) -> float:
        """How many more senders its rule can hold."""
        return (self._rule.max_senders or math.inf) - len(self.senders)

    def add(self, key: bytes, checked: Checked) -> None:
        rule, sender, base, receipts, age = (
            self._rule,
            checked.sender,
            checked.base,
            checked.receipts,
            checked.age,
        )
        # A mean cannot be checked against its receipts, so it is only as good as its head.
        carrier = trust(sender, base) if len(receipts) > 1 else 1
        heaviest = 0.0
        for name, values in checked.parts.items():
            is_statistics = self.layout.parts[name].kind == "statistics"
            if name not in self._rules:
                self._rules[name] = (Mean if is_statistics and rule.guarded else rule)(
                    values.size, self.aggregation
                )
            shares = {
                each.vehicle: Share(
                    each.norms[name],
                    carrier * weight(each, name, base) if rule.weighs else 1,
                    each.evidence.get(name),
                    each.base,
                )
                for each in receipts
                if name in each.norms
            }
            total = sum(share.weight for share in shares.values())
            late = age > 0 and rule.guarded and not is_statistics
            self._rules[name].add_sparse(values.times(staleness_weight(age)) if late else values, total)
            self._take_shares(name, shares)
            heaviest = max(heaviest, total)
        self.senders[key] = sender
        self.leaves |= checked.leaves
        self.late += [age] * len(receipts) if age else []
        for receipt in receipts:
            self.updates[receipt.vehicle, receipt.base] = key
            self.vehicles.add(receipt.vehicle)
            self.tasks.update((None,) if receipt.tasks is None else receipt.tasks)
        if checked.masked:
            self.pool.add(receipts, checked.masked)
            self.heads.update([sender] * (len(receipts) > 1))
        elif not is_slight(receipts, base):
            vehicle = sender if len(receipts) > 1 else receipts[0].vehicle
            self._examine(
                key, Examined(vehicle, len(receipts), heaviest, checked.coded, vehicle in base.doubts)
            )

    def add_unmasked(self, part: str, mean: Vector, median_norm: float, vehicles: Set[str]) -> None:
        """All that is known of each car is what is usual."""
        self._rules[part] = Mean(mean.size, self.aggregation)
        self._rules[part].add(mean, 1)
        self.shares[part] = dict.fromkeys(vehicles, Share(median_norm, 1, None))

    def merge(self, other: "Round") -> None:
        """As if the other's contributions, which are of other updates, had been added here."""
        for name, rule in other._rules.items():
            if name in self._rules:
                self._rules[name].merge(rule)
            else:
                self._rules[name] = rule
            self._take_shares(name, other.shares[name])
        self.senders |= other.senders
        self.leaves |= other.leaves
        self.pool.merge(other.pool)
        self.heads |= other.heads
        self.updates |= other.updates
        self.vehicles |= other.vehicles
        self.tasks |= other.tasks
        self.late += other.late
        for key, contribution in other.examined.items():
            self._examine(key, contribution)

    def _take_shares(self, part: str, shares: dict[str, Share]) -> None:
        """Of a car's two updates the newer one stands, whichever came first."""
        held = self.shares.setdefault(part, {})
        held |= {car: share for car, share in shares.items() if held.get(car, share).base <= share.base}

    def _examine(self, key: bytes, contribution: Examined) -> None:
        """A key is a hash, so the draw is fair and does not depend on the order of arrival."""
        self.examined[key] = contribution
        if len(self.examined) > MAX_EXAMINED:
            doubted = sum(each.doubted for each in self.examined.values()) > MAX_EXAMINED // 2
            del self.examined[max(key for key, each in self.examined.items() if each.doubted == doubted)]

    def may_close(self, needed: int, settings: Rounds, now_s: float) -> bool:
        open_s = now_s - self.opened_at_s
        enough = settings.min_vehicles if open_s >= settings.deadline_s or self.room <= 0 else needed
        return len(self.vehicles) >= enough and open_s >= settings.min_interval_s

    def mean(self, needed: int, least_cars: int, heaviest: dict[str, float]) -> Parts:
        """As if whoever is missing had sent zeros, so a thin round takes a small step.

        A part takes a full step only with `needed` updates, and only if its cars together weigh `least_cars`
        times the `heaviest` car that has trained it lately. So one car alone, whose noise nobody evens out,
        takes half a step, and a car with a few samples hardly any.
        """
        means = {name: rule.result().astype(np.float32) for name, rule in sorted(self._rules.items())}
        for name, shares in self.shares.items():
            if self._rule.guarded and self.layout.parts[name].kind != "statistics":
                total = math.fsum(share.weight for share in shares.values())
                full = least_cars * heaviest[name]
                means[name] *= np.float32(min(1.0, len(self.updates) / needed, total / full))
        return means

    def damped(self, settings: Aggregation) -> Aggregation:
        """A late update repeats a step that was taken, which is momentum already (Mitliagkas et al., 2016).

        A fleet whose cars are all behind would swing wider in each round. So the fewer are on time, the
        less momentum there is, and the nearer a late update's weight comes to 1 / (1 + age).
        """
        on_time = min(1.0, (1 - len(self.late) / max(len(self.updates), 1)) / _ON_TIME_FOR_MOMENTUM)
        if on_time == 1 or settings.optimizer_name != "momentum":
            return settings
        rate = on_time + (1 - on_time) * statistics.fmean(map(staleness_weight, self.late))
        return replace(
            settings, momentum=on_time * settings.momentum, server_rate=rate * (settings.server_rate or 1)
        )

    def median_norms(self) -> dict[str, float]:
        """By weight, so that a car with a few samples does not say what is usual."""
        return {name: median_norm(list(shares.values())) for name, shares in sorted(self.shares.items())}

    def median_evidence(self, part: str) -> int:
        claims = [share.evidence for share in self.shares[part].values() if share.evidence is not None]
        return statistics.median_low(claims or [0])

    def waiting_for(self, needed: int, settings: Rounds) -> str:
        have = len(self.vehicles)
        if have < settings.min_vehicles:
            is_least = self.aggregation.masked and self.aggregation.least_group == settings.min_vehicles
            key = "aggregation.least_group" if is_least else "rounds.min_vehicles"
            return f"updates from at least {settings.min_vehicles} cars ({key}); {have} so far"
        if have < needed:
            return f"a quorum of {needed} cars, or the deadline; {have} so far"
        return "rounds.min_interval_s to pass"


def median_norm(shares: list[Share]) -> float:
    shares.sort(key=lambda share: share[:2])
    below = list(accumulate(share.weight for share in shares))
    return next(share.norm for share, weight in zip(shares, below, strict=True) if 2 * weight >= below[-1])
