"""The trial's rounds so far. They are read from the EPC's log, so a restart loses none."""

import math
import re
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from epc_server.core.roster import LATELY_S
from epc_server.core.tally import bytes_since
from epc_server.dashboard.attendance import compact
from epc_server.dashboard.tail import ENVELOPE_BYTES, LogTail
from epc_server.report.events import MALFORMED, Entry, parse_events
from epc_server.report.links import RoundBytes
from epc_server.report.marks import Marks
from epc_server.report.scores import Reported
from epc_server.report.thinning import thinned

MAX_ROUNDS = 20_000  # three days at the default pace
RECENT_ROUNDS = 20
_MARKED = [method.removeprefix("on_") for method in dir(Marks) if method.startswith("on_")]
_WANTED = re.compile(f'"event": ?"(run|scores|heard|{"|".join(_MARKED)})"'.encode())


class RecentRounds:
    def __init__(self, folder: Path) -> None:
        self.rounds: deque[Entry] = deque(maxlen=MAX_ROUNDS)
        self.attendance: deque[Entry] = deque(maxlen=RECENT_ROUNDS)
        self._scores = Reported()
        self._bytes = RoundBytes()
        self._readings: dict[str, tuple[int, dict[str, int]]] = {}
        """By car, its boot and its totals."""
        self._marks = Marks()
        self._tail = LogTail(folder)
        self._trial: int | None = None

    def catch_up(self) -> None:
        for line in self._tail.new_lines():
            if _WANTED.search(line, 0, ENVELOPE_BYTES):
                with suppress(*MALFORMED):
                    self._take(line)
        self._scores.book.keep(MAX_ROUNDS)

    def for_page(self, status: dict[str, Any]) -> dict[str, Any]:
        """The log may be a second ahead of `status`, so each curve is made to end in the status's score."""
        curves = {}
        for task in status["tasks"]:
            last = status["scores"].get(task)
            points = [
                each.described() for each in thinned(self._scores.book.curve(task, self._scores.lineage))
            ]
            curves[task] = (
                [each for each in points if each["round"] < last["round"]] + [last] if last else points
            )
        return {
            "rounds": self._rounds_with_bytes(),
            "attendance": list(self.attendance),
            "curves": curves,
            "marks": self._marks.for_page(),
        }

    def _rounds_with_bytes(self) -> list[Entry]:
        """A round's bytes are known once every car that is in touch has reported after it."""
        times_s = self._bytes.read_at_s.values()
        lately_s = max(times_s, default=0) - LATELY_S
        known_s = min((t for t in times_s if t > lately_s), default=-math.inf)
        sent = self._bytes.rounded()
        return [
            each | {"bytes": {link: sizes[index] for link, sizes in sent.items() if each["t"] <= known_s}}
            for index, each in thinned(list(enumerate(self.rounds, start=-len(self.rounds) - 1)))
        ]

    def _take(self, line: bytes) -> None:
        for entry in parse_events([line]):
            if entry["event"] in _MARKED:
                getattr(self._marks, f"on_{entry['event']}")(entry)
            match entry["event"]:
                case "run" if entry["trial"] != self._trial:
                    self._trial, self._scores, self._bytes = entry["trial"], Reported(), RoundBytes()
                    self._marks = Marks()
                    self._bytes.begin(entry["t"])
                    self.rounds.clear()
                    self.attendance.clear()
                case "scores":
                    self._scores.on_scores(entry)
                case "reissued":
                    self._scores.on_reissued(entry)
                case "attendance":
                    self.attendance.append(compact(entry))
                case "heard":
                    self._on_heard(entry)
                case "round":
                    self._bytes.close(entry["t"])
                    kept = "t", "round", "vehicles", "senders", "quorum", "seconds"
                    self.rounds.append({key: entry[key] for key in kept})

    def _on_heard(self, entry: Entry) -> None:
        name = entry["vehicle"]
        boot, before = self._readings.get(name, (None, {}))
        if boot != entry["boot"]:
            self._bytes.read_at_s[name] = entry["t"]
        self._readings[name] = entry["boot"], entry["bytes"] or before
        if entry["bytes"]:
            self._bytes.add(name, entry["t"], bytes_since(before, entry["bytes"]))
