"""Takes the frames of a camera that the car's software owns, and keeps those worth a label."""

import logging
import threading
from numbers import Real
from pathlib import Path
from time import monotonic

import numpy as np
from numpy.typing import ArrayLike

from agent.samples.batch import Array, check_frames, fit_frames, has_places
from agent.samples.selection import Selector
from agent.samples.store.counts import count_skipped
from agent.samples.store.settings import shared_settings
from agent.samples.store.waiting import WaitingFrames
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit

_LAST_TIME_S = 1e11  # Unix time in milliseconds is larger
_SHORTLIST = 2  # times the rate, where the recorder chooses again once it knows the frames' values

log = logging.getLogger(__name__)


class Handover:
    def __init__(self, folder: Path, task: str, spec: TaskSpec, interval_s: float) -> None:
        self._folder, self._task, self._spec, self._interval_s = folder, task, spec, interval_s
        self._waiting = WaitingFrames(folder, task)
        self._rate = self._wanted_rate()
        self._selector = Selector(self._rate)
        self._reported_s = monotonic()
        self._lock = threading.RLock()
        self.problem: str | None = None

    def checked(self, x: ArrayLike, time_s: object) -> tuple[Array, float]:
        if self._spec.input != "image":
            raise Unfit(f"only camera frames can wait for a label, and {self._task} takes signals")
        if not isinstance(time_s, Real) or not 0 <= float(time_s) < _LAST_TIME_S:
            raise Unfit(f"time is {time_s!r}, but must be one number of seconds, as time.time() gives")
        frame = np.asarray(x)
        check_frames((1, *frame.shape), self._spec)
        if frame.dtype != np.uint8:
            fit_frames(frame[None], self._spec)  # which says what is wrong with its values, if anything
        return frame, float(time_s)

    def offer(self, frame: Array, time_s: float, group: int) -> bool | None:
        """Whether the frame is needed. None if it is, but cannot be written."""
        with self._lock:
            if monotonic() - self._reported_s >= self._interval_s:
                self.report()
            if not self._selector.keeps(frame, time_s):
                return False
            try:
                self._waiting.put(frame, time_s, group, self._spec)
            except OSError as error:
                problem = f"cannot write in {self._folder}: {error.strerror}"
                if problem != self.problem:
                    log.warning("frames for %s are not kept: %s", self._task, problem)
                self.problem = problem
                return None
            self.problem = None
            return True

    def report(self) -> None:
        """Counts what was skipped, and follows the agent's settings."""
        with self._lock:
            self._reported_s = monotonic()
            count_skipped(self._folder, self._task, self._selector.skipped)
            if (rate := self._wanted_rate()) != self._rate:
                self._rate, self._selector = rate, Selector(rate)

    def _wanted_rate(self) -> float:
        return shared_settings(self._folder).frames_per_minute * (1 if has_places(self._spec) else _SHORTLIST)
