"""Reads a CSV log of time and speed into the samples that the agent would have made on that drive."""

import math
import re
from collections import deque
from collections.abc import Iterator

import numpy as np

from agent.samples.batch import Batch, Skipped, unlabelled
from agent.samples.errors import Unfit
from agent.samples.sheet import Sheet
from agent.samples.speed import MAX_GAP_S, MAX_SPEED_MPS, EverySecond, SpeedWindows
from fleetlink.model_spec import SPEED_HORIZON_S, SPEED_WINDOW_S

DAY_S = 86_400
_MPS_PER_UNIT = {
    "mph|mi_h|miles_per_hour": 0.44704,
    "kmh|km_h|kph|kmph": 1 / 3.6,
    "mps|m_s|ms|meters_ps|met(?:er|re)s_per_second": 1.0,
    "kn|kts?|knots?": 1852 / 3600,
}
_SECONDS = re.compile(
    r"(?:(?:cycle|elapsed|epoch|unix)_?)?(?:t|time|timestamp|sec|secs|seconds)(?:_?(?:m?s|sec|seconds))?"
)
_CLOCK = re.compile(r"(?<![\d:])(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)(?:\s?([ap])\.?m\b\.?)?", re.IGNORECASE)


def is_speed(name: str) -> bool:
    return "speed" in name or "velocity" in name


def read_speed_log(sheet: Sheet, skipped: Skipped, labelled: bool) -> Iterator[Batch]:
    """Without labels, there is a window for every second that has 20 s behind it."""
    every_second, windows = EverySecond(), SpeedWindows()
    recent: deque[float] = deque(maxlen=SPEED_WINDOW_S)
    made = 0
    for time_s, speed_mps in _measurements(sheet, skipped):
        samples = windows.feed_speed(time_s, speed_mps) if labelled else []
        for second in [] if labelled else every_second.feed(time_s, speed_mps):
            if second.first:
                recent.clear()
            recent.append(second.speed_mps)
            if len(recent) == SPEED_WINDOW_S:
                samples.append(unlabelled(np.array([recent], "<f4")))
        made += len(samples)
        yield from samples
    if not made:
        needed = f"{SPEED_WINDOW_S + SPEED_HORIZON_S} s of driving" if labelled else f"{SPEED_WINDOW_S} s"
        skipped.note(f"without {needed} in time order and free of gaps over {MAX_GAP_S} s", "the whole log")


def _measurements(sheet: Sheet, skipped: Skipped) -> Iterator[tuple[float, float]]:
    speed_column, mps_per_unit = _speed_column(sheet)
    clock = _Clock(sheet)
    for line, cells in sheet.rows():
        speed_mps = sheet.number(cells[speed_column], line) * mps_per_unit
        if math.isnan(speed_mps) or not re.search(r"\d", cells[clock.column]):
            skipped.note("with a missing value", f"line {line}")
        elif not 0 <= speed_mps <= MAX_SPEED_MPS:
            skipped.note(f"with a speed outside 0 to {MAX_SPEED_MPS:g} m/s", f"line {line}")
        else:
            yield clock.read(cells, line), speed_mps


def _speed_column(sheet: Sheet) -> tuple[int, float]:
    for column, name in enumerate(sheet.names):
        for unit, mps in _MPS_PER_UNIT.items():
            if re.search(f"(?:speed|velocity)_?(?:in_)?(?:{unit})$", name):
                return column, mps
    name = next(filter(is_speed, sheet.names))
    raise Unfit(f"the column {name} has no unit. Name it speed_mps, speed_kmh, speed_mph or speed_knots")


class _Clock:
    """Only differences in time matter, so a date is never parsed: it is the same as before, or it is not."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        clocks = [column for column, cells in enumerate(sheet.examples) if any(map(_CLOCK.search, cells))]
        counters = [
            column
            for column, name in enumerate(sheet.names)
            if _SECONDS.fullmatch(name) and not sheet.holds_text(column)
        ]
        # A spreadsheet may have turned a timestamp into days, so a name with a unit comes first.
        counters.sort(key=lambda column: sheet.names[column] in ("t", "time", "timestamp"))
        if not clocks and not counters:
            raise Unfit("it has no times. Add a column named time, in seconds or as HH:MM:SS")
        self.column, self._counts = (clocks or counters)[0], not clocks
        self._in_ms = sheet.names[self.column].endswith("ms")
        self._date, self._time_of_day_s, self._midnight_s = "", 0.0, 0

    def read(self, cells: list[str], line: int) -> float:
        cell = cells[self.column]
        if self._counts:
            count = self._sheet.number(cell, line)
            return count / 1000 if self._in_ms or count > 1e11 else count  # 1e11 s is the year 5138
        clock = _CLOCK.search(cell)
        if clock is None:
            raise Unfit(f"line {line}: {cell[:40]!r} has no time of day such as 11:07:21")
        hour = int(clock[1]) % 12 + 12 * (clock[4].lower() == "p") if clock[4] else int(clock[1])
        time_of_day_s = hour * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
        date = cell[: clock.start()] + cell[clock.end() :]
        if date != self._date or time_of_day_s < self._time_of_day_s - DAY_S / 2:
            self._midnight_s += DAY_S
        self._date, self._time_of_day_s = date, time_of_day_s
        return self._midnight_s + time_of_day_s
