"""The trial's rounds so far. They are read from the EPC's log, so a restart loses none."""

import os
import re
from collections import deque
from pathlib import Path
from typing import Any

from epc_server.report.charts import thinned
from epc_server.report.events import Entry, parse_events
from epc_server.report.scores import Reported
from fleetlink.io.event_log import log_files

MAX_ROUNDS = 20_000  # three days at the default pace
RECENT_ROUNDS = 20
_WANTED = re.compile(rb'"event": ?"(round|attendance|run|scores|reissued)"')
_ENVELOPE_BYTES = 80


class RecentRounds:
    def __init__(self, folder: Path) -> None:
        self.rounds: deque[Entry] = deque(maxlen=MAX_ROUNDS)
        self.attendance: deque[Entry] = deque(maxlen=RECENT_ROUNDS)
        self._scores = Reported()
        self._folder = folder
        self._trial: int | None = None
        self._read_to: dict[bytes, int] = {}
        """By a file's first bytes, which stay as it is renamed. An inode's number may be used again."""

    def catch_up(self) -> None:
        read_to = {}
        for path in log_files(self._folder):
            with path.open("rb") as file:
                start = os.pread(file.fileno(), _ENVELOPE_BYTES, 0)
                if len(start) < _ENVELOPE_BYTES:
                    continue
                offset = file.seek(self._read_to.get(start, 0))
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    offset += len(line)
                    if _WANTED.search(line, 0, _ENVELOPE_BYTES):
                        self._take(line)
                read_to[start] = self._read_to[start] = offset
        self._read_to = read_to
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
        return {"rounds": thinned(list(self.rounds)), "attendance": list(self.attendance), "curves": curves}

    def _take(self, line: bytes) -> None:
        for entry in parse_events([line]):
            if entry["event"] == "run" and entry["trial"] != self._trial:
                self._trial = entry["trial"]
                self.rounds.clear()
                self.attendance.clear()
                self._scores = Reported()
            elif entry["event"] == "scores":
                self._scores.on_scores(entry)
            elif entry["event"] == "reissued":
                self._scores.on_reissued(entry)
            elif entry["event"] == "attendance":
                self.attendance.append(entry)
            elif entry["event"] == "round":
                taken = self.attendance and self.attendance[-1]["round"] == entry["round"]
                kept = {key: entry[key] for key in ("t", "round", "vehicles", "senders", "quorum", "seconds")}
                self.rounds.append(kept | {"bytes": self.attendance[-1]["bytes"] if taken else {}})
