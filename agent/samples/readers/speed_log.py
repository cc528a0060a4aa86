"""Reads a CSV log of time and speed into the samples that the agent would have made on that drive."""

import math
import re
from collections.abc import Iterator

from agent.samples.batch import CUT_OFF, Batch, Skipped
from agent.samples.readers.clock import Clock, time_columns
from agent.samples.readers.request import Hints, Request
from agent.samples.readers.sheet import Sheet
from agent.samples.speed import MAX_GAP_S, MAX_SPEED_MPS, MPS_PER_UNIT, SpeedWindows, takes_speed
from fleetlink.config.model_spec import TaskSpec
from fleetlink.config.sources import SPEED_WINDOW_S
from fleetlink.errors import Unfit

_PER = "_?(?:per_?|p)?"
_HOUR, _SECOND = "(?:hour|hr|h)", "(?:second|sec|s)"
_SPELLINGS = {
    "kmh": f"(?:kilomet(?:er|re)s?|km|k){_PER}{_HOUR}",
    "mph": f"(?:miles?|mi){_PER}{_HOUR}|mph",
    "mps": f"(?:met(?:er|re)s?|m){_PER}{_SECOND}(?:_?1)?",
    "knots": "knots?|kn|kts?",
}
_SPEED = "speed|velocity"
# Words that say the speed is the car's own, and words that say it is not.
_OWN = re.compile(rf"(?:{_SPEED}|vehicle|car|ego|gps|gnss|obd|can|ground|over|current|actual|in|_)*")
_OTHER = re.compile(
    r"(?:^|_)(?:wind|air|av[eg]|average|mean|max(?:imum)?|min(?:imum)?|top|limit|target|set|cruise|desired|lead"
    r"|rel(?:ative)?|engine|motor|fan|rpm|vert(?:ical)?|lateral|angular|north|east|up|down|acc(?:uracy)?|err(?:or)?"
    r"|std|diff(?:erence)?|delta)(?:_|$)"
)


def is_speed(name: str) -> bool:
    return bool(re.search(_SPEED, name))


def is_log_for(task: TaskSpec, sheet: Sheet, hints: Hints) -> bool:
    """A sheet with a column for each second of speed holds finished samples instead."""
    has_speed = hints.speed or sum(map(is_speed, sheet.names)) in range(1, SPEED_WINDOW_S)
    return takes_speed(task) and bool(has_speed) and not hints.inputs


def hint(task: TaskSpec) -> str:
    """Ends the error about a sheet that does not fit the task."""
    if task.source == "gnss_path":
        return ". A recorded drive is NMEA with a fix, GPX, or a unit's log"
    return ". A speed log needs the columns time and speed_mps" if takes_speed(task) else ""


class SpeedLog:
    def __init__(self, sheet: Sheet, hints: Hints) -> None:
        self._sheet = sheet
        self._column = sheet.find(hints.speed) if hints.speed else _speed_column(sheet)
        title, named_unit = sheet.title(self._column), _read_name(sheet, self._column)[1]
        if not (unit := hints.speed_unit or named_unit):
            raise Unfit(f"the column {title} has no unit. Give it with --speed-unit {'|'.join(MPS_PER_UNIT)}")
        if named_unit not in (None, unit):
            raise Unfit(f"the column {title} is in {named_unit}, but --speed-unit says {unit}")
        self._unit = unit
        times = [sheet.find(hints.time)] if hints.time else time_columns(sheet)
        if not times:
            raise Unfit(
                f"it has no times in seconds or as HH:MM:SS, only {sheet.titles(range(sheet.width))}. "
                "Add such a column, or name it with --time"
            )
        self._clock = Clock(sheet, times[0])

    def describe(self) -> str:
        return f"speed: {self._sheet.title(self._column)} in {self._unit}; time: {self._clock.describe()}"

    def samples(self, request: Request) -> Iterator[Batch]:
        windows, made = SpeedWindows(request.labelled), 0
        for time_s, speed_mps in self._measurements(request.skipped):
            samples = windows.feed_speed(time_s, speed_mps)
            made += len(samples)
            yield from samples
        if not made:
            needed = f"{windows.needs_s} s{' of driving' * request.labelled}"
            request.skipped.note(
                f"without {needed} in time order and free of gaps over {MAX_GAP_S} s", self._pace()
            )

    def _pace(self) -> str:
        step_s = self._clock.usual_step_s
        unit = ". If that unit is wrong, name the column time_ms, time_us or time_ns" * (step_s > MAX_GAP_S)
        return f"the whole log, whose rows are {step_s:g} s apart by {self._clock.describe()}{unit}"

    def _measurements(self, skipped: Skipped) -> Iterator[tuple[float, float]]:
        for line, cells in self._sheet.rows():
            if cells is None:
                skipped.note(CUT_OFF, f"line {line}")
                continue
            speed_mps = self._sheet.number(cells[self._column], line) * MPS_PER_UNIT[self._unit]
            if math.isnan(speed_mps) or math.isnan(time_s := self._clock.read(cells, line)):
                skipped.note("with a missing value", f"line {line}")
            elif not 0 <= speed_mps <= MAX_SPEED_MPS:
                skipped.note(f"with a speed outside 0 to {MAX_SPEED_MPS:g} m/s", f"line {line}")
            else:
                yield time_s, speed_mps


def _speed_column(sheet: Sheet) -> int:
    speeds = {column: _read_name(sheet, column) for column, name in enumerate(sheet.names) if is_speed(name)}
    # An unplugged source leaves its column empty.
    filled = list(filter(sheet.holds_numbers, speeds)) or list(speeds)
    possible = [column for column in filled if not _OTHER.search(re.sub(_SPEED, "_", speeds[column][0]))]
    own = [column for column in possible if _OWN.fullmatch(speeds[column][0])] or possible
    best = [column for column in own if speeds[column][1]] or own
    names, units = ({speeds[column][part] for column in best} for part in (0, 1))
    if len(names) != 1 or len(units) < len(best):  # one speed may be there in several units
        raise Unfit(
            f"it is not clear which column is the car's speed: {sheet.titles(speeds)}. Name it with --speed"
        )
    return best[0]


def _read_name(sheet: Sheet, column: int) -> tuple[str, str | None]:
    """The column's name without its unit, and that unit."""
    name = f"{sheet.names[column]}_{sheet.units[column]}"
    for unit, spelling in _SPELLINGS.items():
        if found := re.search(rf"(?:^|_|(?<=speed)|(?<=velocity))(?:{spelling})(?=_)(?!_2)", f"{name}_"):
            return (name[: found.start()] + name[found.end() :]).strip("_"), unit
    return name.strip("_"), None
