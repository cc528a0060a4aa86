"""A recorded drive: a video or a bag, and a CAN log, as one series of events on one clock."""

import heapq
import math
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, dropwhile
from pathlib import Path
from typing import TYPE_CHECKING

from agent.sensors.events import Event, Frame, Note, Reading, SensorError
from agent.sensors.labels.rule import Rule

if TYPE_CHECKING:
    from agent.sensors.canbus.dbc import Dbc

BAG_SUFFIXES = (".mcap", ".db3", ".bag")
VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".avi", ".webm", ".ts", ".mts", ".m4v", ".mpg", ".flv", ".h264")
TOGETHER_S = 1.0  # a video and a log that begin this close are taken to have one clock


def is_bag(path: Path) -> bool:
    if path.is_dir():
        parts = (part for suffix in BAG_SUFFIXES for part in path.glob(f"*{suffix}*"))  # also .db3.zstd
        return (path / "metadata.yaml").is_file() and any(parts)
    return path.suffix.lower() in BAG_SUFFIXES


def is_recording(path: Path) -> bool:
    return is_bag(path) or (path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir())


class Recording:
    """Signals come from the log if there is one, and else from the bag. Each library loads when needed."""

    def __init__(
        self,
        frames: Path | None,
        log: "tuple[Path, Dbc] | None",
        note: Note,
        *,
        start_s: float | None = None,
        topic: str | None = None,
        channel: str | None = None,
    ) -> None:
        self._path, self._note, self._start_s = frames, note, start_s
        self._bag = self._video = self._log = None
        self.duration_s, self.count = math.inf, 0
        """About how many frames there are."""
        if frames and is_bag(frames):
            from agent.sensors.bag import Bag

            self._bag = Bag(frames)
            self._topic = self._bag.image_topic(topic)
            self.duration_s, self.count = self._bag.duration_s, self._bag.count(self._topic)
        elif frames:
            from agent.sensors.video import Video

            self._video = Video(frames, note)
            self.duration_s, self.count = self._video.duration_s or math.inf, self._video.count
        if log:
            from agent.sensors.canbus.logs import CanLog

            self._log, self._dbc = CanLog(log[0], note, channel), log[1]

    def resolve(self, names: Sequence[str]) -> list[str]:
        if self._log:
            return self._dbc.resolve(names, self._log.holds)
        if self._bag:
            return self._bag.resolve(names)
        raise SensorError(self._path, "a video holds no signals, so its labels need a CAN log and a DBC")

    def events(self, rules: Sequence[Rule]) -> Generator[Event, None, None]:
        """The frames, and the signals that these resolved rules need for them."""
        names = list(dict.fromkeys(name for rule in rules for name in rule.names))
        frames: Iterator[Event] = iter(())
        if self._bag:
            frames = self._rising(self._bag.events(self._topic, () if self._log else names))
        elif self._video:
            frames = self._video.frames()
        if not self._log or not names:
            yield from frames
        elif self._path is None:
            yield from self._readings(names)
        else:
            yield from self._merged(frames, self._readings(names), self._log.first_time_s(), rules)

    def _readings(self, names: Sequence[str]) -> Iterator[Reading]:
        from agent.sensors.canbus.dbc import Decoder

        assert self._log
        return self._log.readings(Decoder(self._dbc, names))

    def _rising(self, events: Iterator[Event]) -> Iterator[Event]:
        latest_s = -math.inf
        for event in events:
            if isinstance(event, Frame):
                if event.time_s < latest_s - TOGETHER_S:
                    jump = f"from {latest_s:.3f} to {event.time_s:.3f}"
                    raise SensorError(self._path, f"the frames' clock jumps back {jump}. Split it there")
                latest_s = max(latest_s, event.time_s)
            yield event

    def _merged(
        self, frames: Iterator[Event], readings: Iterator[Reading], log_s: float, rules: Sequence[Rule]
    ) -> Iterator[Event]:
        if (first := next(frames, None)) is None:
            raise SensorError(self._path, "it holds no frames")
        start_s = first.time_s if self._start_s is None else self._start_s
        if self._video and self._start_s is None and abs(log_s) <= TOGETHER_S:
            start_s = 0.0  # encoders put the first frame up to 1.4 s after their zero
        before_s = max(rule.max_age_s for rule in rules)
        after_s = max(rule.ahead_s + rule.max_age_s for rule in rules)

        def disagree(how: str) -> SensorError:
            return SensorError(
                self._path,
                f"the clocks disagree: the frames begin at {start_s:.3f}, and {how}. Give the log's time at "
                f"the first frame with --start, or can.start_s: {log_s:.6f} if both began together",
            )

        # A bag's stamps are a real clock's. A video counts from zero, whenever it began.
        unproven = self._video and self._start_s is None and abs(start_s - log_s) > TOGETHER_S
        if unproven or log_s > start_s + self.duration_s:
            raise disagree(f"the log at {log_s:.3f}")
        readings = dropwhile(lambda reading: reading.time_s < start_s - before_s, readings)
        if (first_reading := next(readings, None)) is None:
            raise disagree("the signals have ended by then")
        latest_s = math.inf

        def shifted() -> Iterator[Event]:
            nonlocal latest_s
            for frame in chain([first], frames):
                yield (last := frame._replace(time_s=frame.time_s - first.time_s + start_s))
            latest_s = last.time_s + after_s
            if first_reading.time_s > latest_s:
                raise disagree(f"the signals only at {first_reading.time_s:.3f}")

        merged = heapq.merge(shifted(), chain([first_reading], readings), key=lambda event: event.time_s)
        # The log is read to its end: if its clock starts again, these times may be another drive's.
        yield from (event for event in merged if event.time_s <= latest_s)
