"""The EPC's log: its trials, the times by which units' clocks are checked, and what cars reported."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from epc_server.core.roster import LATELY_S
from epc_server.report.events import Entry, parse_events
from fleetlink.errors import UserError
from fleetlink.io.event_log import OLD_FILES, log_files
from fleetlink.io.log_archives import archives, lines_of
from fleetlink.security.identity import EPC

LAST_WORDS_S = 60.0  # units that are stopped just after the EPC log their totals then


@dataclass
class Span:
    """A trial, from `start_s` to just before `end_s`."""

    trial: int
    start_s: float
    end_s: float
    last_s: float
    """When the EPC last logged in it."""
    first_version: int = 0


class EpcRecord:
    def __init__(self, folder: Path, with_packs: set[str]) -> None:
        """The files stay open until `close`, since a running EPC renames and deletes them."""
        self._files = [path.open("rb") for path in archives(folder) + log_files(folder)]
        self._folder = folder
        self._with_packs = with_packs
        self.spans: dict[int, Span] = {}
        self.issued_at_s: dict[int, float] = {}
        self.counted_at_s: dict[tuple[str, int], float] = {}
        self.end_s = -math.inf
        self._gaps: list[Entry] = []
        self._index()

    def close(self) -> None:
        for file in self._files:
            file.close()

    def span(self, trial: int | None) -> Span:
        if not self.spans:
            raise UserError(f"{self._folder} holds no record of a trial. Run `epc-server start` first.")
        if trial is None:
            return max(self.spans.values(), key=lambda span: span.start_s)
        if trial not in self.spans:
            raise UserError(
                f"the EPC's log has no trial {trial}. It has {', '.join(map(str, sorted(self.spans)))}."
            )
        return self.spans[trial]

    def notes(self, span: Span) -> Iterator[str]:
        is_oldest = span is next(iter(self.spans.values()))
        if is_oldest and len(self._files) > OLD_FILES and next(self._read())["event"] != "starting":
            yield "The EPC's log had reached storage.log_mb, so the start of this trial may be missing."

    def entries(self) -> Iterator[Entry]:
        return heapq.merge(self._own_and_reported(), self._gaps, key=itemgetter("t"))

    def _own_and_reported(self) -> Iterator[Entry]:
        reported = HeardCars()
        for entry in self._read():
            yield from reported.gone_silent(entry["t"])
            if entry["event"] != "heard":
                yield entry
                continue
            if entry["vehicle"] not in self._with_packs:
                yield from reported.as_own_events(entry)
            counts = {key: entry.get(key) for key in ("bytes", "trained")}
            yield {"t": entry["t"], "node": entry["vehicle"], "event": "reported", **counts}

    def _index(self) -> None:
        span, stopped_at_s = None, None
        for entry in self._read():
            before_s, t, self.end_s = self.end_s, entry["t"], entry["t"]
            match entry:
                case {"event": "stopped"}:
                    stopped_at_s = t
                case {"event": "starting"} if span is not None:
                    why = "the EPC was stopped" if stopped_at_s else "the EPC lost power, or crashed"
                    gap = {"t": stopped_at_s or before_s, "node": EPC, "event": "gap", "until": t, "why": why}
                    self._gaps.append(gap)
                    stopped_at_s = None
                case {"event": "run", "trial": int(trial)} if span is None or trial != span.trial:
                    if span is not None:
                        span.end_s = span.last_s = t
                    span = self.spans[trial] = Span(trial, t, math.inf, math.inf)
                case {"event": "round" | "reissued", "round": int(number)}:
                    self.issued_at_s.setdefault(number, t)
                    if span is not None and entry.get("reason") == "new trial":
                        span.first_version = number
                case {"event": "update_counted", "vehicle": str(name), "base": int(base)} if (
                    name in self._with_packs
                ):
                    self.counted_at_s[name, base] = t
        if span is not None:
            span.end_s, span.last_s = self.end_s + LAST_WORDS_S, self.end_s

    def _read(self) -> Iterator[Entry]:
        """Its time never runs backwards, even if the server's clock did. One reading at a time."""
        now_s, trial = -math.inf, None
        for file in self._files:
            file.seek(0)
            for entry in parse_events(lines_of(file)):
                if entry["event"] == "run" and entry.get("trial") != trial:
                    # Trials are cut by time, so the old one's last line must be earlier than this one.
                    now_s, trial = now_s if trial is None else round(now_s + 0.001, 3), entry.get("trial")
                entry["t"] = now_s = max(now_s, entry["t"])
                yield entry


class HeardCars:
    """For a car without a pack, its reports to the EPC stand in for its own events."""

    def __init__(self) -> None:
        self._boots: dict[str, int] = {}
        self._latest: dict[str, Entry] = {}
        """The longest silent first."""

    def as_own_events(self, heard: Entry) -> Iterator[Entry]:
        name = heard["vehicle"]
        own, before = {"t": heard["t"], "node": name}, self._latest.pop(name, {})
        self._latest[name] = heard
        if name not in self._boots:
            why = "no pack, so only what it reported to the EPC"
            yield own | {"event": "gap", "until": math.inf, "why": why, "missing": True}
        if self._boots.get(name) != heard["boot"]:
            self._boots[name], before = heard["boot"], {}
            yield own | {"event": "started"}
        if heard["role"] != "IN" and (before.get("role"), before.get("head")) != (
            heard["role"],
            heard["head"],
        ):
            yield own | {"event": "role", "role": heard["role"], "head": heard["head"]}
        if heard["position"]:
            keys = "lat", "lon", "speed_mps", "heading_deg"
            yield own | {"event": "position"} | dict(zip(keys, heard["position"], strict=True))

    def gone_silent(self, now_s: float) -> Iterator[Entry]:
        while (oldest := next(iter(self._latest.values()), None)) and now_s - oldest["t"] > LATELY_S:
            del self._latest[oldest["vehicle"]]
            yield {
                "t": oldest["t"] + LATELY_S,
                "node": oldest["vehicle"],
                "event": "silent",
            }
