"""Reads a table's times as seconds. Only their differences matter, so a date is never parsed."""

import math
import re
from contextlib import suppress
from itertools import pairwise
from statistics import median

from agent.samples.readers.sheet import Sheet
from fleetlink.errors import Unfit

DAY_S = 86_400
_SECONDS_PER_UNIT = {
    "ms|msecs?|millis|milliseconds": 1e-3,
    "us|μs|usecs?|micros|microseconds": 1e-6,
    "ns|nsecs?|nanos|nanoseconds": 1e-9,
    "s|secs?|seconds": 1.0,
    "min|minutes": 60.0,
    "days": DAY_S,
}
_UNIT = "|".join(_SECONDS_PER_UNIT)
_WHOSE = "cycle|elapsed|epoch|unix|utc|gps|gnss|device|system|sensor|local|relative|log|field_header"
_NAME = re.compile(
    rf"(?:(?:{_WHOSE})_?)*(?:t|(?:date_?|up)?time|(?:time_?)?stamp|elapsed|epoch|utc|secs?|seconds|millis"
    rf"|micros|nanos|(?:milli|micro|nano)seconds)(?:_?(?:{_WHOSE}|since_start|in))*(?:_?(?:{_UNIT}))?"
)
_TIME_OF_DAY = re.compile(
    r"(?<![\d:])(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)(?:\s?([ap])\.?m\b\.?)?", re.IGNORECASE
)


def time_columns(sheet: Sheet) -> list[int]:
    """The surest first: times of day, then counts whose name has a unit."""
    times_of_day = [column for column in range(sheet.width) if _holds_times_of_day(sheet, column)]
    counts = [
        column
        for column, name in enumerate(sheet.names)
        if _NAME.fullmatch(name) and sheet.holds_numbers(column) and column not in times_of_day
    ]
    # `t` may be a temperature.
    counts = [each for each in counts if len(sheet.names[each]) > 2 or _only_rises(_counts(sheet, each))]
    counts.sort(key=lambda column: _named_unit_s(sheet, column) is None)
    return sorted(times_of_day + counts, key=lambda column: len(set(sheet.examples[column])) < 2)


class Clock:
    def __init__(self, sheet: Sheet, column: int) -> None:
        self.column, self._sheet = column, sheet
        self._unit_s = None if _holds_times_of_day(sheet, column) else _unit_s(sheet, column)
        self._dates = [
            other
            for other, name in enumerate(sheet.names)
            if name == "date"
            and len(set(sheet.examples[other])) <= 3
            and not _holds_times_of_day(sheet, other)
        ]
        self._date, self._time_of_day_s, self._midnight_s = "", 0.0, 0
        times_s = [self.read_if_possible(cells, line) for line, cells in sheet.preview]
        self.usual_step_s = _usual_step(times_s) or 1.0  # a fast log's first rows may all be in one second

    def describe(self) -> str:
        units = {1e-9: "ns", 1e-6: "µs", 1e-3: "ms", 1.0: "s", 60.0: "minutes", DAY_S: "days"}
        return self._sheet.title(self.column) + (f" in {units[self._unit_s]}" if self._unit_s else "")

    def read(self, cells: list[str], line: int) -> float:
        """NaN where the cell has no digit, as in a row of totals."""
        cell = cells[self.column]
        if not re.search(r"\d", cell):
            return math.nan
        if self._unit_s:
            time_s = self._sheet.number(cell, line) * self._unit_s
            return round(time_s, 2) if self._unit_s == DAY_S else time_s  # a second is no round part of a day
        clock = _TIME_OF_DAY.search(cell)
        if clock is None:
            raise Unfit(f"line {line}: {cell[:40]!r} has no time of day such as 11:07:21")
        hour = int(clock[1]) % 12 + 12 * (clock[4].lower() == "p") if clock[4] else int(clock[1])
        time_of_day_s = hour * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
        beside = [cells[other] for other in self._dates]
        date = " ".join([cell[: clock.start()], cell[clock.end() :], *beside])
        if date != self._date or time_of_day_s < self._time_of_day_s - DAY_S / 2:
            self._midnight_s += DAY_S
        self._date, self._time_of_day_s = date, time_of_day_s
        return self._midnight_s + time_of_day_s

    def read_if_possible(self, cells: list[str], line: int) -> float:
        with suppress(Unfit):
            return self.read(cells, line)
        return math.nan


def _holds_times_of_day(sheet: Sheet, column: int) -> bool:
    return any(map(_TIME_OF_DAY.search, sheet.examples[column]))


def _counts(sheet: Sheet, column: int) -> list[float]:
    counts = []
    for cell in sheet.examples[column]:
        with suppress(Unfit):
            counts.append(sheet.number(cell, 0))
    return [count for count in counts if not math.isnan(count)]


def _only_rises(counts: list[float]) -> bool:
    return len(set(counts)) > 2 and counts == sorted(counts)


def _usual_step(times: list[float]) -> float | None:
    steps = [later - earlier for earlier, later in pairwise(times) if later > earlier]
    return median(steps) if steps else None


def _named_unit_s(sheet: Sheet, column: int) -> float | None:
    name = f"{sheet.names[column]}_{sheet.units[column]}"
    for unit, seconds in _SECONDS_PER_UNIT.items():
        if re.search(f"(?:^|_|time|stamp|elapsed|epoch)(?:{unit})_", f"{name}_"):
            return seconds
    return None


def _unit_s(sheet: Sheet, column: int) -> float:
    if named := _named_unit_s(sheet, column):
        return named
    counts = _counts(sheet, column)
    size = median(counts) if counts else 0
    # A spreadsheet counts days from 1900. As seconds, such steps would be a log of over 2,000 Hz.
    if 25_000 < size < 75_000 and (_usual_step(counts) or 1) < 5e-4:
        return DAY_S
    # Unix time, in the unit that puts it before the year 5138.
    return next((unit_s for unit_s in (1.0, 1e-3, 1e-6) if size * unit_s < 1e11), 1e-9)
