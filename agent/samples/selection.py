"""Chooses the frames of a drive that are worth storing. It does no I/O and reads no clock."""

import math
from collections import Counter, deque
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from agent.samples.batch import Array
from agent.samples.looks import scene_of, thumbnail

OVER_RATE = "beyond samples.frames_per_minute"
NEAR_COPY = "near copies"
PARKED = "from a standing car"

_MINUTE_S = 60.0
_USUAL_SHARE = 2 / 3  # of the bound. The rest is left for stretches that are rare or hard
_MOST_WEIGHT = 3.0  # such frames are kept up to this many times as often as usual ones
_MEMORY = 2000  # frames that were looked at: five minutes at the default rate
_COPIES_MEMORY = 256
_STANDING_MPS = 0.5  # a receiver at rest reports up to this
_STILL_S, _STILL_SHARE = 2.0, 0.7  # passers-by may move in the rest of the view
_NOISE, _EDGE = 2.0, 8.0  # of 255 levels, in a thumbnail
_COPY = 0.04  # of the view's contrast
_SAME_VALUE = 0.25  # of the targets' standard deviation


class Selector:
    """One for each task and camera. In no 60 s does it keep more than `frames_per_minute`."""

    def __init__(self, frames_per_minute: float) -> None:
        self._bound = frames_per_minute
        self._usual_s = _MINUTE_S / (frames_per_minute * _USUAL_SHARE)
        self._looked_s, self._credit = -math.inf, 0.0
        self._kept_s: deque[float] = deque()
        self._kept: deque[tuple[Array, Array]] = deque(maxlen=_COPIES_MEMORY)
        self._still: tuple[Array, float] | None = None
        self._scenes, self._targets, self._errors, self._weights = (_Recent() for _ in range(4))
        self._verdict = OVER_RATE
        self.skipped: Counter[str] = Counter()
        """By reason, in words that follow a count. Its reader may clear it."""

    def keeps(
        self,
        frame: Array,
        time_s: float,
        target: ArrayLike = (),
        *,
        speed_mps: float | None = None,
        error: Callable[[], float | None] | None = None,
    ) -> bool:
        """Offer every frame, in order of time on any one clock. A frame is RGB or grey, of any size.

        `target` is its values or its class's number, if that is known. Without `speed_mps`, the view
        itself tells whether the car stands. `error` says how wrong the served model is about this frame,
        on any scale, or None if there is no trained model. It is called for only a few frames a second.
        """
        if time_s < self._looked_s - _MINUTE_S:  # the clock was set, or another log begins
            self._looked_s, self._still = -math.inf, None
            self._kept_s.clear()
        if self.wants(time_s):
            verdict = self._judge(frame, time_s, np.ravel(target).astype(float), speed_mps, error)
            self._verdict = verdict or OVER_RATE
            if verdict is None:
                return True
        self.skipped[self._verdict] += 1  # frames between two looks share the last one's fate
        return False

    def wants(self, time_s: float) -> bool:
        """If not, `keeps` will not look at a frame of that time, so it need not be decoded."""
        return not -_MINUTE_S <= time_s - self._looked_s < 0.8 * self._usual_s / _MOST_WEIGHT

    def _judge(
        self,
        frame: Array,
        time_s: float,
        target: Array,
        speed_mps: float | None,
        error: Callable[[], float | None] | None,
    ) -> str | None:
        passed_s, self._looked_s = time_s - self._looked_s, time_s
        small = thumbnail(frame)
        view = small.mean(2) - small.mean()  # so that a change of exposure is no change
        if self._is_still(view, time_s) if speed_mps is None else abs(speed_mps) < _STANDING_MPS:
            return PARKED
        weight = self._weight(scene_of(small), target, error() if error else None)
        self._credit = min(self._credit + weight * passed_s / self._usual_s, 2.0)
        while self._kept_s and self._kept_s[0] < time_s - max(_MINUTE_S, _MINUTE_S / self._bound):
            self._kept_s.popleft()
        if self._credit < 1 or len(self._kept_s) + 1 > max(1, self._bound):
            return OVER_RATE
        if self._is_copy(view, target):
            return NEAR_COPY
        self._credit = (self._credit - 1) % 1
        self._kept_s.append(time_s)
        self._kept.append((view, target))
        return None

    def _is_still(self, view: Array, time_s: float) -> bool:
        """Only edges count, since the sky and the road look the same at any speed."""
        if self._still:
            then, since_s = self._still
            edges = np.hypot(*np.gradient(then)) > _EDGE
            change = (view - then)[edges]
            if change.size and np.mean(abs(change - np.median(change)) < _NOISE) >= _STILL_SHARE:
                return time_s - since_s >= _STILL_S
        self._still = view, time_s
        return False

    def _is_copy(self, view: Array, target: Array) -> bool:
        if not self._kept:
            return False
        views, targets = map(np.array, zip(*self._kept, strict=True))
        alike = abs(views - view).mean((1, 2)) <= max(_COPY * view.std(), _NOISE / 2)
        return bool((alike & _same(targets, target, self._targets.values)).any())

    def _weight(self, scene: int, target: Array, error: float | None) -> float:
        """1 for a usual frame. Square roots favour what is rare, and still leave the common its lead."""
        targets = self._targets.add(target)
        share = np.mean(self._scenes.add(scene) == scene) * np.mean(_same(targets, target, targets))
        weight = float(share) ** -0.5
        if error is not None and math.isfinite(error) and (usual := self._errors.add(error).mean()) > 0:
            weight *= math.sqrt(0.5 + 0.5 * error / usual)
        return min(weight / float(self._weights.add(weight).mean()), _MOST_WEIGHT)


class _Recent:
    def __init__(self) -> None:
        self.values: Array = np.empty(0)

    def add(self, value: ArrayLike) -> Array:
        new = np.asarray(value, float)[None]
        self.values = np.concatenate([self.values[1 - _MEMORY :], new]) if len(self.values) else new
        return self.values


def _same(targets: Array, target: Array, seen: Array) -> Array:
    return np.asarray((abs(targets - target) <= _SAME_VALUE * seen.std(0)).all(1))
