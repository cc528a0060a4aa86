"""From the settings to series of events on the unit's steady clock."""

import time
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from agent.recorder.messages import CAMERA, CAN, Orders
from agent.sensors.events import Event, Note, SensorError
from agent.sensors.labels.clock import ClocksDisagree, SourceClock
from agent.sensors.labels.pairing import HISTORY_S
from agent.sensors.labels.rule import Resolver, Rule
from agent.sensors.recording import Recording, is_bag
from agent.sensors.settings import is_bus, is_camera, is_off

MAX_BEHIND_S = 1.0  # a replay that was held up for longer goes on from there, and does not hurry
MAX_GAP_S = 30.0  # a longer hole in a recording, as when its clock was set, is not waited out


class Resolved(NamedTuple):
    """By task, with the names that the readings will have."""

    rules: dict[str, Rule]


class Break:
    """The signals that follow are not to label the frames that came before."""


News = Event | Resolved | Break
Series = Generator[News, None, None]


@dataclass(frozen=True)
class Source:
    sensors: tuple[str, ...]
    """Recordings of both are played as one, so that a busy unit cannot shift one against the other."""
    open: Callable[[], Series]
    stale_after_s: float | None = None
    """None for a replay."""
    files: tuple[Path, ...] = ()


class Sources:
    def __init__(self, home: Path, orders: Orders, rules: Mapping[str, Rule], note: Note) -> None:
        self._camera, self._can, self._rules, self._note = orders.camera, orders.can, rules, note
        camera, can = self._camera.source, self._can.source if rules else "off"
        self._frames = None if is_off(camera) or is_camera(camera) else home / Path(camera).expanduser()
        self._log = None if is_off(can) or is_bus(can) else home / Path(can).expanduser()
        self._dbc = home / Path(self._can.dbc or "").expanduser()
        self._has_bus = is_bus(can)

    @property
    def has_signals(self) -> bool:
        """A bag that is not there yet counts, since it is reported as missing."""
        bag = self._frames is not None and (is_bag(self._frames) or not self._frames.exists())
        return self._has_bus or self._log is not None or bag

    def all(self) -> list[Source]:
        sources = []
        if is_camera(self._camera.source):
            sources.append(Source((CAMERA,), self._watch, self._camera.stale_after_s))
        if self._has_bus:
            sources.append(Source((CAN,), self._listen, self._can.stale_after_s))
        if replayed := {name: file for name, file in [(CAMERA, self._frames), (CAN, self._log)] if file}:
            files = (*replayed.values(), *([self._dbc] if self._log else []))
            sources.append(Source(tuple(replayed), self._replay, files=files))
        return sources

    def sensor_of(self, error: SensorError) -> str:
        return CAN if error.source in (self._dbc, self._log, self._can.source) else CAMERA

    def _watch(self) -> Series:
        from agent.sensors.video import watch

        yield from _on_our_clock(watch(self._camera, self._note), CAMERA, self._camera.latency_s)

    def _listen(self) -> Series:
        from agent.sensors.canbus.bus import listen
        from agent.sensors.canbus.dbc import Dbc, Decoder

        dbc = Dbc(self._dbc)
        yield (resolved := self._resolved(dbc.resolve))
        decoder = Decoder(dbc, (name for rule in resolved.rules.values() for name in rule.names))
        yield from _on_our_clock(listen(self._can, decoder), self._can.source)

    def _replay(self) -> Series:
        log = None
        if self._log:
            from agent.sensors.canbus.dbc import Dbc

            log = self._log, Dbc(self._dbc)
        choices = partial(
            Recording, start_s=self._can.start_s, topic=self._camera.topic, channel=self._can.channel
        )
        recording, rules = choices(self._frames, log, self._note), []
        if not self._has_bus and self.has_signals:
            yield (resolved := self._resolved(recording.resolve))
            rules = list(resolved.rules.values())
        with closing(recording.events(rules)) as events:
            yield from _paced(events) if self._frames else self._beside_live_frames(events)

    def _beside_live_frames(self, readings: Iterable[Event]) -> Series:
        """The frames' clock is the unit's, so the log must be on that, or be told where it starts."""
        start_s, checked = self._can.start_s, False
        offset_s = time.monotonic() - (time.time() if start_s is None else start_s)
        for reading in readings:
            wait_s = reading.time_s + offset_s - time.monotonic()
            if not checked and (wait_s > HISTORY_S or (start_s is None and wait_s < -HISTORY_S)):
                raise SensorError(
                    self._log,
                    f"the clocks disagree: the log begins at {reading.time_s:.3f}, which is not now. "
                    "Set can.start_s to the time from which to play it",
                )
            checked = True
            time.sleep(max(0.0, wait_s))
            yield reading._replace(time_s=reading.time_s + offset_s)

    def _resolved(self, resolve: Resolver) -> Resolved:
        return Resolved({task: rule.resolved(resolve) for task, rule in self._rules.items()})


def _on_our_clock(events: Generator[Event, None, None], name: str, latency_s: float = 0.0) -> Series:
    clock = SourceClock()
    with closing(events):
        for event in events:
            try:
                time_s = clock.place(event.time_s, time.monotonic())
            except ClocksDisagree as error:
                raise SensorError(name, str(error)) from None
            if time_s is not None:
                yield event._replace(time_s=time_s - latency_s)


def _paced(events: Iterable[Event]) -> Series:
    offset_s, latest_s = None, float("-inf")
    for event in events:
        now_s, latest_s = time.monotonic(), max(latest_s, event.time_s)
        if offset_s is None or not -MAX_GAP_S <= now_s - latest_s - offset_s <= MAX_BEHIND_S:
            offset_s = now_s - latest_s
            yield Break()
        if (
            wait_s := latest_s + offset_s - now_s
        ) > 0.01:  # waking for each message costs more than reading it
            time.sleep(wait_s)
        yield event._replace(time_s=event.time_s + offset_s)
