"""One car's packs as one stream of events on the EPC's clock, with its gaps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from epc_server.report.events import Entry, parse_events
from epc_server.report.trial.epc_record import EpcRecord, Span
from epc_server.report.trial.packs import OpenedPack
from epc_server.report.wording import duration

CLOCK_SLACK_S = 2.0
DRIFT_S = 5.0  # a smaller step of the clock mends its drift, and says nothing about earlier times


@dataclass
class _Session:
    """From a start of the agent to its end. Its times are as logged, less the clock's steps so far."""

    first_s: float
    midway: bool
    """Its start is not in the pack."""
    last_s: float = -math.inf
    stepped_s: float = 0.0
    least_s: float = -math.inf
    """The least to add, so that the car adopts no version before the EPC has issued it."""
    most_s: float = math.inf
    """The most, so that no update is counted before it was trained."""
    stopped: bool = False
    offset_s: float = 0.0

    def settle(self, epc_end_s: float) -> None:
        """Its own clock holds, unless the EPC's log contradicts it."""
        most_s = min(self.most_s, epc_end_s - self.first_s) if self.least_s > -math.inf else self.most_s
        if self.least_s - CLOCK_SLACK_S <= self.stepped_s <= most_s + CLOCK_SLACK_S:
            self.offset_s = self.stepped_s
        else:  # a car adopts a version within moments, but its update may wait a whole round
            self.offset_s = self.least_s if self.least_s > -math.inf else most_s


class UnitRecord:
    def __init__(self, name: str, packs: list[OpenedPack], epc: EpcRecord) -> None:
        self._name = name
        self._packs = sorted(packs, key=_age) if len(packs) > 1 else packs
        self._sessions: list[_Session] = []
        self._evaluations: dict[str, Entry] = {}
        """By their text, since packs overlap."""
        for entry in self._read():
            if entry["event"] in ("unit", "midway"):
                self._sessions.append(_Session(entry["t"], entry["event"] == "midway"))
            self._learn_from(entry, self._sessions[-1], epc)
        for session in self._sessions:
            session.settle(epc.end_s)

    def notes(self, span: Span) -> Iterator[str]:
        for pack in self._packs:
            if pack.cut_short:
                yield f"{self._name}: {pack.path.name} is cut short or damaged. Its start was read."
        inside = [
            each
            for each in self._sessions
            if each.first_s + each.offset_s < span.end_s and each.last_s + each.offset_s >= span.start_s
        ]
        if errors_s := [
            abs(each.offset_s - each.stepped_s) for each in inside if each.offset_s != each.stepped_s
        ]:
            yield (
                f"{self._name}: its clock was off by up to {duration(max(errors_s))}, "
                "so its times were set by the versions that it got from the EPC."
            )
        if not inside:
            yield f"{self._name}: its pack holds nothing from the time of this trial."

    def evaluations(self, trial: int) -> list[Entry]:
        """By the trial of the model, since one may be tested long after its trial has ended."""
        own = {"node": self._name}
        return [each | own for each in self._evaluations.values() if each.get("trial") == trial]

    def entries(self) -> Iterator[Entry]:
        sessions, session, now_s = iter(self._sessions), None, -math.inf
        for entry in self._read():
            if entry["event"] in ("unit", "midway"):
                before, session = session, next(sessions, None)
                if session is None:  # a running agent has been restarted since we first read its folder
                    return
                yield from self._gap(now_s, max(now_s, session.first_s + session.offset_s), before, session)
            assert session is not None
            entry["t"] = now_s = max(now_s, round(entry["t"] + session.offset_s, 3))
            yield entry
        yield from self._gap(now_s, math.inf, session, None)

    def _gap(
        self, from_s: float, until_s: float, before: _Session | None, after: _Session | None
    ) -> Iterator[Entry]:
        own = {"t": from_s, "node": self._name}
        missing = after is not None and after.midway
        if missing:
            why = "the unit's log had reached its cap, and dropped this part"
        elif before is None:
            why = "its record has not begun"
        elif before.stopped:
            why = "the agent was stopped"
            yield own | {"event": "power", "on": False}
        else:
            why = "it lost power, or crashed" if after else "its pack ends: it was collected, or lost power"
        yield own | {"event": "gap", "until": until_s, "why": why, "missing": missing}

    def _learn_from(self, entry: Entry, session: _Session, epc: EpcRecord) -> None:
        t = session.last_s = entry["t"]
        match entry:
            case {"event": "clock", "stepped_s": float(stepped_s)}:
                session.stepped_s = stepped_s
            case {"event": "stopped"}:
                session.stopped = True
            case {"event": "version_adopted", "round": int(number)}:
                session.least_s = max(session.least_s, epc.issued_at_s.get(number, -math.inf) - t)
            case {"event": "update_trained", "base": int(base)}:
                session.most_s = min(session.most_s, epc.counted_at_s.get((self._name, base), math.inf) - t)

    def _read(self) -> Iterator[Entry]:
        """Each session begins with `unit` or `midway`. What two packs share comes once."""
        seen: set[int] = set()
        stepped_s = 0.0
        for pack in self._packs:
            lines = _NewLines(pack, seen, remember=pack is not self._packs[-1])
            begun = False
            for entry in parse_events(lines):
                if entry["event"] == "evaluated":
                    self._evaluations[repr(entry)] = entry
                    continue
                if entry["node"] not in (self._name, "_log") or entry["event"] == "pack":
                    continue
                match entry:
                    case {"event": "unit"}:
                        stepped_s = 0.0
                    case _ if not begun and not lines.overlapped:
                        stepped_s = 0.0
                        yield pack.header | {"t": entry["t"], "event": "midway"}
                    case {"event": "clock", "step_s": float(step_s)} if abs(step_s) > DRIFT_S:
                        entry["stepped_s"] = stepped_s = stepped_s + step_s
                begun = True
                yield entry | {"t": entry["t"] - stepped_s}


class _NewLines:
    def __init__(self, pack: OpenedPack, seen: set[int], remember: bool) -> None:
        self._pack, self._seen, self._remember = pack, seen, remember
        self.overlapped = False

    def __iter__(self) -> Iterator[bytes]:
        own = set()
        for line in self._pack.lines():
            if hash(line) not in self._seen:
                own.update([hash(line)] if self._remember else [])
                yield line
            elif line and b'"pack"' not in line:
                self.overlapped = True
        self._seen |= own


def _age(pack: OpenedPack) -> tuple[int, float]:
    """A unit's clock may be wrong, but the versions that it holds only rise."""
    held, last_s = -1, -math.inf
    for entry in parse_events(pack.lines()):
        match entry:
            case {"event": "started" | "version_adopted", "round": int(number)}:
                held = number
            case {"event": "evaluated"}:
                continue
        last_s = entry["t"]
    return held, last_s
