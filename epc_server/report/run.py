"""One pass over a log. Each part takes the events for which it has an `on_EVENT` method."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from epc_server.report.clusters import Clusters
from epc_server.report.drive import DriveMap
from epc_server.report.events import MALFORMED, Entry, is_car
from epc_server.report.histories import Histories
from epc_server.report.links import Links
from epc_server.report.marks import Marks, release_text
from epc_server.report.scores import Scores
from epc_server.report.updates import Updates
from epc_server.report.wording import duration, setting
from fleetlink.protocol.served_status import DOUBTS

_ENVELOPE = ("t", "node", "event")


class Run:
    def __init__(self) -> None:
        self.updates = Updates()
        self.clusters = Clusters()
        self.links = Links()
        self.scores = Scores()
        self.drive = DriveMap()
        self.marks = Marks()
        self.histories = Histories()
        self.start_s = self.end_s = 0.0
        self.cars: list[str] = []
        self.about: dict[str, Any] = {}
        """Title, software, seed and settings by dotted key, as they were for the first round."""
        self._in_force: dict[str, Any] = {}
        self.notes: list[str] = []
        self.units: dict[str, dict[str, Any]] = {}
        """The same for each real unit, with its board."""
        self.rounds: list[Entry] = []
        self.newest = 0
        self.gaps: list[Entry] = []
        self.happenings: list[tuple[float, str, str]] = []
        """Time, who, what."""
        self.troubles: Counter[str] = Counter()
        self.why_missed: Counter[str] = Counter()
        self.served: dict[str, dict[str, int | None]] = {}
        """By car and task, the round that it served last."""
        self.unreadable_lines = 0
        self.expectations: list[dict[str, Any]] = []
        """A scenario's, with `expect`, `value` and `met`. The bench judges them by these very figures."""
        self._problem = ""
        self._stalled = False
        self._nodes: set[str] = set()
        self._takers: defaultdict[str, list[Callable[[Entry], None]]] = defaultdict(list)
        parts = self.updates, self.clusters, self.links, self.scores, self.drive, self.marks, self.histories
        for part in (self, *parts):
            for method in dir(part):
                if method.startswith("on_"):
                    self._takers[method.removeprefix("on_")].append(getattr(part, method))

    def take(self, entry: Entry) -> None:
        if not self._nodes:
            self.start_s = entry["t"]
        self.end_s = max(self.end_s, entry["t"])
        self._nodes.add(entry["node"])
        try:
            for take in self._takers.get(entry["event"], ()):
                take(entry)
        except MALFORMED:
            self.unreadable_lines += 1

    def finish(self) -> None:
        self.updates.finish(self.newest, self.end_s)
        self.clusters.finish(self.end_s)
        self.scores.finish()
        scored = (series.cars for series in self.scores.series)
        self.cars = sorted(filter(is_car, self._nodes.union(*scored, (car for car, _ in self.updates.all))))

    def rounds_until(self, version: int) -> int:
        """How many of this run's rounds a version took. Its number goes on from earlier trials."""
        if not self.rounds:  # cars that train alone have no EPC to close any
            return 0 if self.newest else version
        return bisect_right(self.rounds, version, key=lambda each: each["round"])

    @property
    def failures(self) -> list[str]:
        """Why the figures are not those of a run that went well."""
        missed = sum(not each["met"] for each in self.expectations)
        quiet = duration(self.end_s - (self.rounds[-1]["t"] if self.rounds else self.start_s))
        stalled = self._stalled and not self._problem
        failures = {
            f"The run failed: {self._problem}.": self._problem,
            f"The fleet was stalled when the log ends: no round had closed for {quiet}.": stalled,
            "No round closed.": self.clusters.cars and not self.rounds,
            f"The run missed {missed} of its {len(self.expectations)} expectations.": missed,
        }
        return [failure for failure, holds in failures.items() if holds]

    @property
    def served_tasks(self) -> list[str]:
        return sorted({task for tasks in self.served.values() for task in tasks})

    def figures(self) -> dict[str, Any]:
        return {
            "tasks": self.scores.figures(),
            "scores": {task: each.described() for task, each in self.scores.latest.items()},
            "converged_round": self.scores.converged_round,
            "bytes": self.links.figures(),
            "bytes_after_last_round": {
                link: each[-1] for link, each in self.links.by_round.rounded().items()
            },
            "updates": self.updates.figures(),
            "clusters": self.clusters.figures(),
        }

    def on_run(self, entry: Entry) -> None:
        about = dict(_flattened(entry))
        changed = [
            f"{key} = {setting(value)}"
            for key, value in about.items()
            if self._in_force.get(key, value) != value
        ]
        if changed:
            self._happened(entry, "changed " + ", ".join(changed))
        self._in_force |= about
        self.about |= {} if self.rounds and self.about else about
        ages = (value for key, value in about.items() if key.endswith("rounds.max_age"))
        self.updates.max_age = next(ages, self.updates.max_age)

    def on_note(self, entry: Entry) -> None:
        self.notes.append(entry["text"])

    def on_unit(self, entry: Entry) -> None:
        self.units[entry["node"]] = {key: value for key, value in _flattened(entry) if key != "fleet"}

    def on_round(self, entry: Entry) -> None:
        self.newest = max(self.newest, entry["round"])
        self._stalled = False
        self.rounds.append({key: entry[key] for key in ROUND_FIELDS})

    def on_attendance(self, entry: Entry) -> None:
        self.why_missed.update({why: len(names) for why, names in entry["missed"].items()})

    def on_reissued(self, entry: Entry) -> None:
        self.newest = max(self.newest, entry["round"])
        self._happened(entry, f"issued version {entry['round']}: {entry['reason']}")

    def on_released(self, entry: Entry) -> None:
        self._happened(entry, release_text(entry))

    def on_converged(self, entry: Entry) -> None:
        self._happened(entry, f"the reported scores converged in round {entry['round']}")

    def on_convergence_withdrawn(self, entry: Entry) -> None:
        self._happened(entry, "the reported scores no longer count as converged")

    def on_stalled(self, entry: Entry) -> None:
        self._stalled = True
        self._happened(entry, "the fleet stalled: a round is overdue")

    def on_stall_ended(self, entry: Entry) -> None:
        self._stalled = False
        self._happened(entry, "the stall ended")

    def on_ended(self, entry: Entry) -> None:
        self._problem = entry.get("problem") or ""

    def on_served(self, entry: Entry) -> None:
        name = entry["vehicle"]
        self.served[name] = {task: each["round"] for task, each in entry["tasks"].items()}
        for task, each in entry["tasks"].items():
            if each["why"] == "refused":
                self.troubles[f"a car refused to serve a newer model of {task}"] += 1

    def on_trust(self, entry: Entry) -> None:
        if entry["reason"] in DOUBTS:
            self._happened(entry, DOUBTS[entry["reason"]])

    def on_fault(self, entry: Entry) -> None:
        self._happened(entry, entry["what"])

    def on_gap(self, entry: Entry) -> None:
        self.gaps.append({key: entry[key] for key in ("t", "node", "until", "why")})

    def on_unreadable(self, entry: Entry) -> None:
        self.unreadable_lines += entry["lines"]

    def on_training_failed(self, entry: Entry) -> None:
        self.troubles[f"training failed: {entry['reason']}"] += 1

    def on_update_refused(self, entry: Entry) -> None:
        self.troubles[f"a head refused an update: {entry['reason']}"] += 1

    def on_contribution_refused(self, entry: Entry) -> None:
        self.troubles[f"the EPC refused a contribution: {entry['reason']}"] += 1

    def on_round_failed(self, entry: Entry) -> None:
        self.troubles[f"a round failed: {entry['reason']}"] += 1

    def on_dropped(self, entry: Entry) -> None:
        self.troubles.update({f"message dropped: {why}": count for why, count in entry["reasons"].items()})

    def _happened(self, entry: Entry, what: str) -> None:
        who = entry.get("vehicle") or ("" if entry["node"].startswith("_") else entry["node"])
        self.happenings.append((entry["t"], who, what))


ROUND_FIELDS = ("t", "round", "step", "seconds", "vehicles", "senders", "quorum", "sha256")


def analyse(entries: Iterable[Entry]) -> Run:
    """`entries` come in time order."""
    run = Run()
    for entry in entries:
        run.take(entry)
    run.finish()
    return run


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, "" if prefix + key == "settings" else f"{prefix}{key}.")
        elif prefix or key not in _ENVELOPE:
            yield prefix + key, value
