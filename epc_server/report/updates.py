"""What became of each update. An update is one car's work on one version, its base."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from epc_server.report.events import Entry
from fleetlink.config.fleet import Rounds

Fate = Literal["counted", "lost", "under way"]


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

    def on_update_trained(self, entry: Entry) -> None:
        update = self._of(entry["node"], entry["base"])
        update.trained_at_s = entry["t"]
        update.training_s, update.size_bytes = entry["seconds"], entry["bytes"]

    def on_update_sent(self, entry: Entry) -> None:
        self._of(entry["node"], entry["base"]).head = entry["head"]

    def on_update_dropped(self, entry: Entry) -> None:
        update = self._of(entry["vehicle"], entry["base"])
        update.why_lost = update.why_lost or entry["reason"]

    def on_update_counted(self, entry: Entry) -> None:
        update = self._of(entry["vehicle"], entry["base"])
        update.times_counted += 1
        update.counted_at_s, update.counted_in, update.head = entry["t"], entry["round"], entry["head"]

    def finish(self, newest: int) -> None:
        """A car that is off cannot say that its update has grown too old, but it has."""
        for update in self.all.values():
            if update.times_counted:
                update.why_lost = None  # a member that missed its head's answer gives up on what did count
            elif update.why_lost is None and newest - update.base > self.max_age:
                holder = "its car" if update.head in (None, update.vehicle) else "its head"
                update.why_lost = f"{holder} was off or out of touch until too late"

    def figures(self) -> dict[str, Any]:
        fates = Counter(update.fate for update in self.all.values())
        why = Counter(update.why_lost for update in self.all.values() if update.why_lost)
        return {
            "trained": len(self.all),
            "counted": fates["counted"],
            "counted_twice": sum(update.times_counted > 1 for update in self.all.values()),
            "lost": fates["lost"],
            "under_way": fates["under way"],
            "counted_share": fates["counted"] / len(self.all) if self.all else None,
            "lost_why": dict(why.most_common()),
        }

    def _of(self, vehicle: str, base: int) -> Update:
        if (vehicle, base) not in self.all:
            self.all[vehicle, base] = Update(vehicle, base)
        return self.all[vehicle, base]
