"""What became of each update. An update is one car's work on one version, its base."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from epc_server.report.events import LINEAGE_BEGINS, Entry
from fleetlink.config.fleet import Rounds
from fleetlink.protocol.messages import LINEAGE_ENDED

Fate = Literal["counted", "lost", "under way"]
GONE_S = 30.0  # nobody stops a whole fleet at once, so a car that is off for less has not left
CLOSING_S = 5.0  # a round that closes this soon after a car went off does not show that it was missed


@dataclass(slots=True)
class Update:
    vehicle: str
    base: int
    trained_at_s: float | None = None
    """None where the car's own record is missing."""
    training_s: float | None = None
    size_bytes: int | None = None
    head: str | None = None
    counted_at_s: float | None = None
    counted_in: int | None = None
    times_counted: int = 0
    why_lost: str | None = None
    uploaded_at_s: float | None = None

    @property
    def fate(self) -> Fate:
        return "counted" if self.times_counted else "lost" if self.why_lost else "under way"

    @property
    def delivery_s(self) -> float | None:
        if self.trained_at_s is None or self.counted_at_s is None:
            return None
        return self.counted_at_s - self.trained_at_s


class Updates:
    def __init__(self) -> None:
        self.all: dict[tuple[str, int], Update] = {}
        self.max_age = Rounds().max_age
        self.unknown: Counter[str] = Counter()
        """By car, how many more it told the EPC that it had trained. Only its pack could tell their fate."""
        self._reported: Counter[str] = Counter()
        self._off_since_s: dict[str, float] = {}
        self._last_round_s = -math.inf
        self._lineage = 0

    def on_update_trained(self, entry: Entry) -> None:
        update = self._of(entry["node"], entry["base"])
        update.trained_at_s = entry["t"]
        update.training_s, update.size_bytes = entry["seconds"], entry["bytes"]

    def on_update_sent(self, entry: Entry) -> None:
        self._of(entry["node"], entry["base"]).head = entry["head"]

    def on_update_dropped(self, entry: Entry) -> None:
        update = self._of(entry["vehicle"], entry["base"])
        update.why_lost = update.why_lost or (
            LINEAGE_ENDED if update.base < self._lineage else entry["reason"]
        )

    def on_contribution_sent(self, entry: Entry) -> None:
        for vehicle in entry["vehicles"]:
            if update := self.all.get((vehicle, entry["base"])):
                update.uploaded_at_s = entry["t"]

    def on_reported(self, entry: Entry) -> None:
        self._reported[entry["node"]] = entry["trained"] or 0
        self.on_started(entry)

    def on_started(self, entry: Entry) -> None:
        self._off_since_s.pop(entry["node"], None)

    def on_gap(self, entry: Entry) -> None:
        self._off_since_s.setdefault(entry["node"], entry["t"])

    on_silent = on_gap

    def on_power(self, entry: Entry) -> None:
        (self.on_started if entry["on"] else self.on_gap)(entry)

    def on_round(self, entry: Entry) -> None:
        self._last_round_s = entry["t"]

    def on_reissued(self, entry: Entry) -> None:
        if entry["reason"] in LINEAGE_BEGINS:
            self._lineage = entry["round"]

    def on_update_counted(self, entry: Entry) -> None:
        update = self._of(entry["vehicle"], entry["base"])
        update.times_counted += 1
        update.counted_at_s, update.counted_in, update.head = entry["t"], entry["round"], entry["head"]

    def finish(self, newest: int, end_s: float) -> None:
        for update in self.all.values():
            if update.times_counted:
                update.why_lost = None  # a member that missed its head's answer gives up on what did count
            elif update.why_lost is None:
                update.why_lost = self._lost_unsaid(update, newest, end_s)
        self.unknown = self._reported - Counter(vehicle for vehicle, _ in self.all)

    def _lost_unsaid(self, update: Update, newest: int, end_s: float) -> str | None:
        """A car that is off cannot say what it has lost."""
        holder = update.head or update.vehicle
        who = "its car" if holder == update.vehicle else "its head"
        if update.base < self._lineage:
            return LINEAGE_ENDED
        if newest - update.base > self.max_age:
            return f"{who} was off or out of touch until too late"
        off_s = self._off_since_s.get(holder, math.inf)
        passed_over = self._last_round_s > off_s + CLOSING_S
        if passed_over or (update.uploaded_at_s is None and end_s - off_s > GONE_S):
            return f"{who} went off with it, and did not come back"
        return None

    def by_car(self) -> defaultdict[str, list[Update]]:
        updates = defaultdict(list)
        for update in self.all.values():
            updates[update.vehicle].append(update)
        return updates

    def figures(self) -> dict[str, Any]:
        fates = Counter(update.fate for update in self.all.values())
        why = Counter(update.why_lost for update in self.all.values() if update.why_lost)
        trained = len(self.all) + self.unknown.total()
        return {
            "trained": trained,
            "counted": fates["counted"],
            "counted_twice": sum(update.times_counted > 1 for update in self.all.values()),
            "lost": fates["lost"],
            "under_way": fates["under way"],
            "unknown": self.unknown.total(),
            "counted_share": fates["counted"] / trained if trained else None,
            "lost_why": dict(why.most_common()),
        }

    def _of(self, vehicle: str, base: int) -> Update:
        if (vehicle, base) not in self.all:
            self.all[vehicle, base] = Update(vehicle, base)
        return self.all[vehicle, base]
