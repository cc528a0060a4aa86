"""Samples that need no labels: the last 20 s of a car's speed, and its speed 5 s later. No I/O."""

from collections import deque
from typing import NamedTuple

import numpy as np

from agent.samples.batch import Batch, digest, unlabelled
from fleetlink.config.model_spec import TaskSpec
from fleetlink.config.sources import GNSS_SPEED, SOURCES, SPEED_HORIZON_S, SPEED_WINDOW_S
from fleetlink.protocol.geo import Fix

MAX_GAP_S = 2.5  # lets a 0.5 Hz receiver through, with some jitter
MAX_SPEED_MPS = 120.0
MPS_PER_UNIT = {"mps": 1.0, "kmh": 1 / 3.6, "mph": 0.44704, "knots": 1852 / 3600}
STANDING_MPS = 1.0  # a parked receiver's noise stays below this
STRETCH_S = 180  # a drive is cut into groups of this length, which share no measurement


def takes_speed(task: TaskSpec) -> bool:
    return SOURCES[task.source] is GNSS_SPEED


class Second(NamedTuple):
    speed_mps: float
    measured: bool
    """False midway between two fixes of a slow receiver, where the value gives away the next fix."""
    first: bool
    """The first after a gap."""


class EverySecond:
    """Turns speeds at any rate into one a second."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None
        self._next_s = 0.0

    def interrupt(self) -> None:
        self._last = None

    def feed(self, time_s: float, speed_mps: float) -> list[Second]:
        if not 0 <= speed_mps <= MAX_SPEED_MPS or (self._last and time_s == self._last[0]):
            return []
        last, self._last = self._last, (time_s, speed_mps)
        if last is None or not 0 < time_s - last[0] <= MAX_GAP_S:
            self._next_s = time_s + 1
            return [Second(speed_mps, measured=True, first=True)]
        seconds = []
        while self._next_s <= time_s + 1e-3:
            since_s, until_s = self._next_s - last[0], max(0.0, time_s - self._next_s)
            speed = speed_mps + (last[1] - speed_mps) * until_s / (since_s + until_s)
            seconds.append(Second(speed, measured=min(since_s, until_s) <= 0.6, first=False))
            self._next_s += 1
        return seconds


class SpeedWindows:
    """Feed it every fix. It returns the samples that the fix completes, each as a batch of one.

    Without labels, there is a window for every second that has 20 s behind it.
    """

    def __init__(self, labelled: bool = True) -> None:
        self.needs_s = SPEED_WINDOW_S + SPEED_HORIZON_S * labelled
        self._labelled = labelled
        self._every_second = EverySecond()
        self._seconds: deque[Second] = deque(maxlen=self.needs_s)
        self._stretch_s = 0
        self._group: int | None = None

    def feed(self, fix: Fix | None, now_s: float) -> list[Batch]:
        """The receiver's own time counts where it has one, since fixes arrive with jitter."""
        if fix is None:
            self._every_second.interrupt()
        if fix is None or fix.speed_mps is None:
            return []
        return self.feed_speed(now_s if fix.time_s is None else fix.time_s, fix.speed_mps)

    def feed_speed(self, time_s: float, speed_mps: float) -> list[Batch]:
        samples = map(self._step, self._every_second.feed(time_s, speed_mps))
        return [sample for sample in samples if sample is not None]

    def _step(self, second: Second) -> Batch | None:
        if second.first or (self._labelled and self._stretch_s == STRETCH_S):
            self._seconds.clear()
            self._stretch_s, self._group = 0, None
        self._stretch_s += 1
        self._seconds.append(second)
        if len(self._seconds) < self.needs_s:
            return None
        speeds = np.array([[second.speed_mps for second in self._seconds]], "<f4")
        if not self._labelled:
            return unlabelled(speeds)
        if not self._seconds[SPEED_WINDOW_S - 1].measured:
            return None
        x, y = speeds[:, :SPEED_WINDOW_S], speeds[:, -1:]
        # Only x decides. Keeping a standstill when it ends would teach that standing cars always move off.
        if x.max() < STANDING_MPS or x.max() == x.min():
            return None
        if self._group is None:
            self._group = digest(speeds.tobytes())
        return Batch(x, y, np.array([self._group], np.int64))
