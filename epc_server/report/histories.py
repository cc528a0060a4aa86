"""What each car served, scored and missed, round by round."""

import sys
from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from epc_server.report.events import Entry
from fleetlink.protocol.serving import Score

ByRound = dict[int, float | None]


@dataclass(slots=True)
class History:
    served: dict[str, list[tuple[float, int | None, str]]] = field(default_factory=dict)
    """By task, each change: time, round, and a key of `WHY`."""
    reported: dict[str, tuple[str, bool, ByRound]] = field(default_factory=dict)
    """By task: its latest metric, whether that is a share, and the values."""
    tested: dict[tuple[str, str], ByRound] = field(default_factory=dict)
    """On the bench, by task and metric."""
    missed: list[tuple[int, str]] = field(default_factory=list)


class Histories:
    def __init__(self) -> None:
        self.cars: defaultdict[str, History] = defaultdict(History)

    def on_served(self, entry: Entry) -> None:
        for task, each in entry["tasks"].items():
            changes = self.cars[entry["vehicle"]].served.setdefault(task, [])
            if not changes or changes[-1][1:] != (each["round"], each["why"]):
                changes.append((entry["t"], each["round"], sys.intern(each["why"])))

    def on_scores(self, entry: Entry) -> None:
        reported = self.cars[entry["vehicle"]].reported
        for task, score in msgspec.convert(entry["tasks"], dict[str, Score]).items():
            metric, value, is_share = score.headline
            if task not in reported or reported[task][:2] != (metric, is_share):
                reported[task] = metric, is_share, {}
            reported[task][2][int(entry["round"])] = value

    def on_test(self, entry: Entry) -> None:
        for name, figures in entry["cars"].items():
            for key, value in figures.items():  # as the fleet's curves, it keeps to one test set
                self.cars[name].tested.setdefault((entry["task"], key), {}).setdefault(entry["round"], value)

    def on_attendance(self, entry: Entry) -> None:
        for why, names in entry["missed"].items():
            missed = int(entry["round"]), why
            for name in names:
                self.cars[name].missed.append(missed)
