"""One open round: what has come in, when it may close, and its mean (the paper's Algorithm 3)."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from epc_server.aggregation import rule_for
from epc_server.rules.mean import Mean
from epc_server.rules.rule import Rule
from fleetlink.layout import Layout, Parts
from fleetlink.messages import Receipt
from fleetlink.policy import Aggregation, Rounds, freshness


def quorum(learning: int, settings: Rounds) -> int:
    return max(settings.min_vehicles, math.ceil(round(settings.quorum * learning, 6)))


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
    norms: dict[str, dict[str, float]] = field(default_factory=dict)
    """By part, then by car."""
    _rules: dict[str, Rule] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._rule = rule_for(self.aggregation)

    @property
    def full(self) -> bool:
        return len(self.senders) >= (self._rule.max_senders or math.inf)

    def add(self, key: bytes, sender: str, receipts: list[Receipt], parts: Parts, age: int) -> None:
        rule = self._rule
        weights = Counter(name for receipt in receipts for name in receipt.norms)
        for name, values in parts.items():
            plain = self.layout.parts[name].kind == "statistics"
            if name not in self._rules:
                self._rules[name] = (Mean if plain and rule.guarded else rule)(values.size, self.aggregation)
            late = age > 0 and rule.guarded and not plain
            self._rules[name].add(values * np.float32(freshness(age)) if late else values, weights[name])
        self.senders[key] = sender
        for receipt in receipts:
            self.updates[receipt.vehicle, receipt.base] = key
            self.vehicles.add(receipt.vehicle)
            for name, norm in receipt.norms.items():
                self.norms.setdefault(name, {})[receipt.vehicle] = norm

    def may_close(self, needed: int, settings: Rounds, now_s: float) -> bool:
        open_s = now_s - self.opened_at_s
        enough = settings.min_vehicles if open_s >= settings.deadline_s or self.full else needed
        return len(self.vehicles) >= enough and open_s >= settings.min_interval_s

    def mean(self, needed: int) -> Parts:
        """As if the cars missing from the quorum had sent zeros, so a thin round takes a small step."""
        share = min(1.0, len(self.updates) / needed) if self._rule.guarded else 1.0
        return {
            name: rule.result().astype(np.float32)
            * np.float32(1 if self.layout.parts[name].kind == "statistics" else share)
            for name, rule in sorted(self._rules.items())
        }

    def median_norms(self) -> dict[str, float]:
        return {name: statistics.median_low(norms.values()) for name, norms in sorted(self.norms.items())}

    def waiting_for(self, needed: int, settings: Rounds) -> str:
        have = len(self.vehicles)
        if have < settings.min_vehicles:
            return f"updates from at least {settings.min_vehicles} cars (rounds.min_vehicles); {have} so far"
        if have < needed:
            return f"a quorum of {needed} cars, or the deadline; {have} so far"
        return "rounds.min_interval_s to pass"
