"""What becomes of a frame for one task: it gets its label from signals, or waits for a teacher."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from agent.recorder.mistakes import Mistakes
from agent.samples.batch import Array, group_of
from agent.samples.selection import OVER_RATE, Selector
from agent.samples.signal_labels import fit_frame, fit_label
from agent.samples.store.counts import count_skipped
from agent.samples.store.waiting import DAMAGED, WaitingFrame, WaitingFrames
from agent.samples.writer import GROUP_S, SampleWriter
from agent.sensors.events import Frame, Reading
from agent.sensors.labels.pairing import HISTORY_S, STALE, Label, NoLabel, Pairing
from agent.sensors.labels.rule import Rule
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit
from fleetlink.io.unit_folder import UnitFolder

OTHER_CLOCK = "whose time is not on the unit's clock"
UNFIT = "whose label does not fit the task"
NOT_WRITTEN = "that could not be written"
LASTING_S = 3.0  # a shorter gap in the signals is only counted
_LOOKS = 2.5  # frames that are looked at for each one that may be kept
_MAX_EARLY_S = 1.0
_MAX_STEP_S = 0.05


class Taker:
    def __init__(self, unit: UnitFolder, task: str, spec: TaskSpec, frames_per_minute: float) -> None:
        self.task, self._spec, self._folder = task, spec, unit.samples
        self._selector = Selector(frames_per_minute)
        self._waiting = WaitingFrames(unit.samples, task)
        self._skipped: Counter[str] = self._selector.skipped
        self._look_every_s, self._looked_s = 60 / (_LOOKS * frames_per_minute), -math.inf
        self.kept = 0
        self.problem: str | None = None

    def add_frame(self, frame: Frame) -> None:
        raise NotImplementedError

    def save_counts(self) -> None:
        count_skipped(self._folder, self.task, self._skipped)

    def close(self) -> None:
        self.save_counts()

    def _looks_at(self, frame: Frame) -> bool:
        """Decided before its pixels are converted and wait in memory."""
        if 0 <= frame.time_s - self._looked_s < self._look_every_s:
            return False
        self._looked_s = frame.time_s
        return True


class ForTeacher(Taker):
    _run = os.urandom(8).hex()

    def add_frame(self, frame: Frame) -> None:
        if not self._looks_at(frame):
            self._skipped[OVER_RATE] += 1
        elif self._selector.keeps(pixels := frame.pixels(), frame.time_s):
            fitted, group = fit_frame(pixels, self._spec), group_of(f"{self._run} {frame.time_s // GROUP_S}")
            try:
                whole = pixels if fitted.ndim == pixels.ndim else fitted
                self._waiting.put(whole, frame.time_s + _epoch_s(), group, self._spec, fitted)
                self.kept, self.problem = self.kept + 1, None
            except OSError as error:
                self._skipped[NOT_WRITTEN] += 1
                self.problem = f"frames for {self.task} cannot be written: {error.strerror}"


class FromSignals(Taker):
    """Takes the camera's frames, and those that the car's software hands to `SampleWriter` with a time."""

    def __init__(
        self, unit: UnitFolder, task: str, spec: TaskSpec, frames_per_minute: float, rule: Rule
    ) -> None:
        super().__init__(unit, task, spec, frames_per_minute)
        self._writer = SampleWriter(unit.path, task)
        self._mistakes = Mistakes(unit, task, spec)
        self._pairing: Pairing[Array | WaitingFrame | None] = Pairing(rule)
        self._handed: set[WaitingFrame] = set()
        self._epoch_s: float | None = None
        self._stale_since_s: float | None = None

    @property
    def signals(self) -> list[str]:
        return self._pairing.rule.names

    def start_anew(self, rule: Rule | None = None) -> None:
        """With no signals. Frames that wait get what there is."""
        self._finish(everything=True)
        self._pairing = Pairing(rule or self._pairing.rule)

    def follow(self, rule: Rule) -> None:
        if rule != self._pairing.rule:
            self.start_anew(rule)

    def add_reading(self, reading: Reading) -> None:
        self._pairing.add_reading(reading)

    def add_frame(self, frame: Frame) -> None:
        pixels = fit_frame(frame.pixels(), self._spec) if self._looks_at(frame) else None
        self._pairing.add_frame(frame.time_s, pixels)
        self._finish()

    def catch_up(self, now_s: float) -> None:
        """Call it about once a second, when all that has arrived has been added."""
        self._take_handed(now_s)
        self._pairing.advance(now_s)
        self._finish()

    def miss(self) -> None:
        """Says that no signals were read for a while, so that old frames are not blamed on their clock."""
        self._epoch_s = None

    def close(self) -> None:
        self._finish(everything=True)
        self._writer.close()
        self._mistakes.close()
        super().close()

    def _take_handed(self, now_s: float) -> None:
        before_s, self._epoch_s = self._epoch_s, (epoch_s := _epoch_s())
        was_set = before_s is not None and abs(epoch_s - before_s) > _MAX_STEP_S
        for frame in self._waiting.frames():
            if frame in self._handed:
                continue
            time_s = frame.time_s - epoch_s
            if not was_set and now_s - HISTORY_S <= time_s <= now_s + _MAX_EARLY_S:
                self._handed.add(frame)
                self._pairing.add_frame(time_s, frame)
                continue
            frame.remove()
            self._skipped[STALE if before_s is None else OTHER_CLOCK] += 1
            if before_s is not None and not was_set:
                self.problem = (
                    f"the clocks disagree: frames for {self.task} are handed over with a time that is "
                    "not now. Give SampleWriter the time on the clock of time.time()"
                )

    def _finish(self, everything: bool = False) -> None:
        for time_s, frame, label in self._pairing.due(everything):
            self._watch_freshness(time_s, label)
            if isinstance(label, NoLabel):
                self._skipped[label.reason] += 1
            elif frame is None:
                self._skipped[OVER_RATE] += 1
            elif (pixels := frame.pixels() if isinstance(frame, WaitingFrame) else frame) is None:
                self._skipped[DAMAGED] += 1
            else:
                self._offer(pixels, time_s, label, frame.group if isinstance(frame, WaitingFrame) else None)
            if isinstance(frame, WaitingFrame):
                frame.remove()
                self._handed.discard(frame)

    def _watch_freshness(self, time_s: float, label: Label | NoLabel) -> None:
        if not isinstance(label, NoLabel) or label.reason != STALE:
            self._stale_since_s = None
            if self.problem and self.problem.startswith(self._no_label):
                self.problem = None
        elif self._stale_since_s is None:
            self._stale_since_s = time_s
        elif time_s - self._stale_since_s >= LASTING_S + self._pairing.rule.ahead_s:
            self.problem = f"{self._no_label} no fresh {label.signal}"

    @property
    def _no_label(self) -> str:
        return f"frames for {self.task} get no label:"

    def _offer(self, pixels: Array, time_s: float, label: Label, group: int | None) -> None:
        try:
            pixels, target = fit_frame(pixels, self._spec), fit_label(label, self._spec)
            error: Callable[[], float | None] = partial(self._mistakes.on, pixels, target)
            if not self._selector.keeps(pixels, time_s, target, error=error):
                return
            named = self._spec.classes[target] if self._spec.classes and not target.shape else target
            written = self._writer.add(pixels, named, group)
        except Unfit:  # its words hold the value, which is the car's own
            self._skipped[UNFIT] += 1
            self.problem = f"the signal gives {self.task} a label that the task does not have"
            return
        self.kept += written
        self._skipped[NOT_WRITTEN] += not written
        self.problem = None if written else f"samples for {self.task} cannot be written"


def _epoch_s() -> float:
    """From the steady clock to Unix time."""
    return time.time() - time.monotonic()
