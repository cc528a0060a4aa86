"""Gives each frame the signals of its own time. Either may arrive first."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from agent.sensors.events import Reading
from agent.sensors.labels.rule import Rule

HISTORY_S = 60.0  # how late a frame may come
SIGNALS_LATE_S = 2.0  # how long a frame waits for signals that are due
STALE, UNMET = "with no fresh signal", "that fail the condition"  # in words that follow a count

T = TypeVar("T")


class NoLabel(NamedTuple):
    reason: str
    signal: str | None = None
    """The one that was not fresh."""


Label = tuple[float, ...]


class _History:
    def __init__(self) -> None:
        self._times: list[float] = []
        self._values: list[float] = []

    def add(self, time_s: float, value: float) -> None:
        at = bisect_left(self._times, time_s)
        self._times.insert(at, time_s)
        self._values.insert(at, value)
        if time_s - self._times[0] > 1.25 * HISTORY_S:  # in steps, since deleting moves all the rest
            old = bisect_left(self._times, time_s - HISTORY_S)
            del self._times[:old], self._values[:old]

    def nearest(self, time_s: float, within_s: float) -> float | None:
        """Not interpolated: between two gears there is no gear."""
        after = bisect_left(self._times, time_s)
        around = range(max(after - 1, 0), min(after + 1, len(self._times)))
        at = min(around, key=lambda index: abs(self._times[index] - time_s), default=None)
        return None if at is None or abs(self._times[at] - time_s) > within_s else self._values[at]


class Pairing(Generic[T]):
    """Frames wait here until the signals have passed their time. `due` gives each back once, in order."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self._histories = {name: _History() for name in rule.names}
        self._waiting: deque[tuple[float, T]] = deque()
        self._known_until_s = -math.inf

    def add_reading(self, reading: Reading) -> None:
        for name, value in reading.values.items():
            if name in self._histories and math.isfinite(value):
                self._histories[name].add(reading.time_s, value)
        self.advance(reading.time_s)

    def add_frame(self, time_s: float, frame: T) -> None:
        self._waiting.append((time_s, frame))
        self.advance(time_s)

    def advance(self, now_s: float) -> None:
        """Time passes even while no signal comes."""
        self._known_until_s = max(self._known_until_s, now_s - SIGNALS_LATE_S)

    def due(self, everything: bool = False) -> Iterator[tuple[float, T, Label | NoLabel]]:
        """With `everything`, no more signals are awaited."""
        wait_s = self.rule.ahead_s + self.rule.max_age_s
        while self._waiting and (everything or self._waiting[0][0] + wait_s <= self._known_until_s):
            time_s, frame = self._waiting.popleft()
            yield time_s, frame, self._label(time_s)

    def _label(self, time_s: float) -> Label | NoLabel:
        now = self._values(self.rule.condition_names, time_s)
        if isinstance(now, NoLabel):
            return now
        if not all(condition.holds(now) for condition in self.rule.conditions):
            return NoLabel(UNMET)
        ahead = self._values(self.rule.output_names, time_s + self.rule.ahead_s)
        if isinstance(ahead, NoLabel):
            return ahead
        return tuple(self.rule.scale * output.of(ahead) for output in self.rule.outputs)

    def _values(self, names: list[str], time_s: float) -> dict[str, float] | NoLabel:
        values = {}
        for name in names:
            if (value := self._histories[name].nearest(time_s, self.rule.max_age_s)) is None:
                return NoLabel(STALE, name)
            values[name] = value
        return values
