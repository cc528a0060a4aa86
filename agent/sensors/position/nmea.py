"""From NMEA 0183 bytes to one fix per cycle of the receiver. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, time
from typing import Any

import pynmeagps

from agent.sensors.position.source import checked_fix
from fleetlink.protocol.geo import Fix

KNOT_MPS = 1852 / 3600
DAY_S = 86_400
SAME_INSTANT_S = 0.009  # one receiver may write an instant as 19.295 and as 19.30
MAX_SENTENCE_BYTES = 200  # the standard allows 82; high-precision receivers write about 100

# How many fields a sentence has in the oldest version of the standard. With fewer it was cut off.
_FIELDS = {b"RMC": 11, b"GGA": 14, b"GNS": 12, b"GLL": 6, b"VTG": 8, b"ZDA": 6}
_SENTENCE = re.compile(
    rb"\$[A-OQ-Z][A-Z](%b)(,[-+.,0-9A-Za-z ]{0,%d})(\*[0-9A-Fa-f]{2}|(?=[\r\n]))"
    % (b"|".join(_FIELDS), MAX_SENTENCE_BYTES)
)


@dataclass
class _Cycle:
    """What the sentences of one instant have said so far."""

    time_of_day_s: float | None = None
    place: tuple[float, float] | None = None
    speed_mps: float | None = None
    heading_deg: float | None = None
    has_rmc: bool = False
    void: bool = False
    warned: bool = False
    """The RMC says that there is no fix, which outweighs a position in another sentence."""
    reported: bool = False


class NmeaStream:
    """Yields a Fix for each cycle that has one, and None for each that has none.

    Most sentences give only the time of day. Until one brings the date, times count from `midnight_s`.
    """

    def __init__(self, midnight_s: float | None = None) -> None:
        self._unread = b""
        self._has_checksums: set[bytes] = set()
        self._cycle = _Cycle()
        self._midnight_s = midnight_s
        self._rmc_follows_place = False

    def feed(self, chunk: bytes) -> Iterator[Fix | None]:
        text, end = self._unread + chunk, 0
        for match in _SENTENCE.finditer(text):
            end = match.end()
            if sentence := self._parse(match):
                yield from self._take(sentence)
        self._unread = text[end:][-MAX_SENTENCE_BYTES - 10 :]

    def finish(self) -> Iterator[Fix | None]:
        """At the end of a file. A last cycle that still lacks its RMC was cut off, and gpsd drops it too."""
        yield from self.feed(b"\n")
        if not self._rmc_follows_place or self._cycle.has_rmc:
            yield from self._report()

    def _parse(self, match: re.Match[bytes]) -> Any:
        kind, fields, checksum = match.groups()
        # Old receivers send no checksums. From any other, a sentence without one was cut off.
        if not checksum and (kind in self._has_checksums or fields.count(b",") < _FIELDS[kind]):
            return None
        try:
            sentence = pynmeagps.NMEAReader.parse(
                match[0] if checksum else match[0] + b"*00",
                validate=pynmeagps.VALCKSUM if checksum else pynmeagps.VALNONE,
            )
        except (pynmeagps.NMEAParseError, pynmeagps.NMEATypeError):
            return None
        if checksum:
            self._has_checksums.add(kind)
        return sentence

    def _take(self, sentence: Any) -> Iterator[Fix | None]:
        said = vars(sentence)  # an empty field is "", and one that an old receiver lacks is absent
        kind = sentence.msgID
        if kind == "VTG":
            if said.get("posMode") != "N":
                self._note_motion(said.get("sogn"), said.get("cogt"))
            return
        clock = said.get("time")
        if kind == "ZDA":
            # Some receivers send it a cycle early. Across midnight its date is then not this cycle's.
            if isinstance(clock, time) and abs(_seconds(clock) - (self._cycle.time_of_day_s or 0)) < 60:
                self._note_date(said.get("year"), said.get("month"), said.get("day"))
            return
        if isinstance(clock, time):
            yield from self._move_to(_seconds(clock))
        elif kind != "GLL" or self._cycle.time_of_day_s is None:  # the receiver gives no time
            yield from self._report()
            self._cycle = _Cycle()
        cycle = self._cycle
        if not _is_valid(kind, said):
            cycle.void = True
            cycle.warned |= kind == "RMC"
            return
        had_place, cycle.place = cycle.place is not None, (said["lat"], said["lon"])
        if kind == "RMC":
            cycle.has_rmc, self._rmc_follows_place = True, had_place
            if isinstance(day := said.get("date"), date):
                self._note_date(day.year, day.month, day.day)
            self._note_motion(said.get("spd"), said.get("cog"))
            if cycle.speed_mps is not None:  # nothing more to wait for
                yield from self._report()

    def _move_to(self, time_of_day_s: float) -> Iterator[Fix | None]:
        before_s = self._cycle.time_of_day_s
        if before_s is not None and abs(time_of_day_s - before_s) < SAME_INSTANT_S:
            return
        yield from self._report()
        if before_s is not None and self._midnight_s is not None:
            self._midnight_s += DAY_S * round((before_s - time_of_day_s) / DAY_S)
        self._cycle = _Cycle(time_of_day_s)

    def _note_date(self, year: Any, month: Any, day: Any) -> None:
        try:
            self._midnight_s = (date(year, month, day) - date(1970, 1, 1)).total_seconds()
        except (TypeError, ValueError, OverflowError):
            return

    def _note_motion(self, knots: Any, heading_deg: Any) -> None:
        if isinstance(knots, int | float):
            self._cycle.speed_mps = knots * KNOT_MPS
        if isinstance(heading_deg, int | float):
            self._cycle.heading_deg = heading_deg

    def _report(self) -> Iterator[Fix | None]:
        cycle = self._cycle
        if cycle.reported or not (cycle.place or cycle.void):
            return
        cycle.reported = True
        time_s = None
        if self._midnight_s is not None and cycle.time_of_day_s is not None:
            time_s = self._midnight_s + cycle.time_of_day_s
        place = None if cycle.warned else cycle.place
        yield place and checked_fix(*place, cycle.speed_mps, cycle.heading_deg, time_s)


def first_midnight_s(start: bytes) -> float:
    """The day on which a file starts, for the fixes before its first date. 1970-01-01 if it gives none."""
    dated_s = next((fix.time_s for fix in NmeaStream().feed(start) if fix and fix.time_s), None)
    if dated_s is None:
        return 0.0
    time_of_day_s = next(fix.time_s for fix in NmeaStream(0.0).feed(start) if fix and fix.time_s is not None)
    return DAY_S * round((dated_s - time_of_day_s % DAY_S) / DAY_S)


def _is_valid(kind: str, said: dict[str, Any]) -> bool:
    placed = all(isinstance(said.get(axis), float) for axis in ("lat", "lon"))
    if not placed or said.get("NS") not in ("N", "S") or said.get("EW") not in ("E", "W"):
        return False
    if kind == "GGA":
        return bool(said.get("quality")) and said.get("numSV") != 0
    if kind == "GNS":  # a letter for each constellation
        return bool(said.get("posMode", "").strip("N"))
    return said.get("status") == "A" and said.get("posMode") != "N"


def _seconds(clock: time) -> float:
    return clock.hour * 3600 + clock.minute * 60 + clock.second + clock.microsecond / 1e6
