"""One V2V channel that neighbours share: carrier sensing, collisions, frame errors and the duty limit."""

import random
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from hw_tests.clock import VirtualClock
from hw_tests.links.profiles import Profile
from hw_tests.links.reach import Hearer, Reach
from hw_tests.mobility.poses import Poses

Listener = Callable[[bytes], None]

QUEUE_FRAMES = 128  # about what a UDP socket's buffer holds
BACKOFF_SLOTS = 16  # broadcasts are never retried, so the window never grows
HOST_DELAY_S = 0.001  # units do not react in lockstep
CAPTURE_DB = 10.0  # a frame survives an overlapping one that is this much weaker
# Adaptive congestion control (ETSI TS 102 687), which updates the duty every 0.2 s.
_FORGETTING, _GAIN, _TARGET_BUSY, _MIN_DUTY, _UPDATE_S = 0.016, 0.0012, 0.68, 0.0006, 0.2


class Channel(Protocol):
    sent_bytes: Counter[str]
    """By car, with headers."""

    def switch(self, name: str, listener: Listener | None) -> None:
        """On with a listener, off without."""

    def send(self, name: str, frame: bytes) -> None: ...


class _Station:
    def __init__(self, name: str, duty: float) -> None:
        self.name = name
        self.listener: Listener | None = None
        self.hearers: list[Hearer] = []
        self.queue: deque[bytes] = deque()
        self.contending = False
        self.duty = duty
        self.allowed_s = 0.0
        self.busy_from_s = self.busy_until_s = self.busy_total_s = 0.0
        self.receiving: object = None
        self.receiving_dbm = 0.0


class SharedChannel:
    def __init__(
        self, clock: VirtualClock, names: Sequence[str], profile: Profile, reach: Reach, seed: int
    ) -> None:
        self.sent_bytes = Counter[str]()
        self.frames = Counter[str]()
        """`sent` and `overflowed` count frames; `received`, `collided` and `garbled` count their hearers."""
        self._clock = clock
        self._profile = profile
        self._reach = reach
        self._rng = random.Random(f"radio {seed}")
        self._stations = [_Station(name, profile.duty) for name in names]
        self._named = {station.name: station for station in self._stations}
        self._moved_s = clock.now_s

    def switch(self, name: str, listener: Listener | None) -> None:
        self._named[name].listener = listener
        self._named[name].queue.clear()

    def move(self, poses: Poses, jammed: Collection[str] = ()) -> None:
        """A jammed car hears nobody, and nobody hears it."""
        deaf = {index for index, station in enumerate(self._stations) if station.name in jammed}
        elapsed_s, self._moved_s = self._clock.now_s - self._moved_s, self._clock.now_s
        for station, hearers in zip(self._stations, self._reach.hearers(poses), strict=True):
            if deaf:
                hearers = [] if station.name in jammed else [link for link in hearers if link[0] not in deaf]
            station.hearers = hearers
            if elapsed_s and self._profile.duty < 1:
                self._adapt_duty(station, elapsed_s)

    def send(self, name: str, frame: bytes) -> None:
        station = self._named[name]
        if len(station.queue) >= QUEUE_FRAMES:
            self.frames["overflowed"] += 1
            return
        station.queue.append(frame)
        if not station.contending:
            self._contend(station, self._clock.now_s + self._rng.random() * HOST_DELAY_S)

    def _adapt_duty(self, station: _Station, elapsed_s: float) -> None:
        busy, station.busy_total_s = min(1.0, station.busy_total_s / elapsed_s), 0.0
        settled = _GAIN * (_TARGET_BUSY - busy) / _FORGETTING
        duty = settled + (station.duty - settled) * (1 - _FORGETTING) ** (elapsed_s / _UPDATE_S)
        station.duty = min(self._profile.duty, max(_MIN_DUTY, duty))

    def _contend(self, station: _Station, ready_s: float) -> None:
        station.contending = True
        backoff_s = self._profile.quiet_s + int(self._rng.random() * BACKOFF_SLOTS) * self._profile.slot_s
        start_s = max(ready_s, station.busy_until_s) + backoff_s
        self._clock.at(max(start_s, station.allowed_s), self._start, station)

    def _start(self, station: _Station) -> None:
        now_s, profile = self._clock.now_s, self._profile
        station.contending = False
        if not station.queue:
            return
        # A frame that began within this very slot cannot be sensed yet.
        if station.busy_from_s + profile.slot_s / 2 < now_s < station.busy_until_s:
            self._contend(station, now_s)
            return
        frame = station.queue.popleft()
        air_s = profile.air_time_s(len(frame))
        end_s = now_s + air_s
        self.sent_bytes[station.name] += len(frame) + profile.header_bytes
        self.frames["sent"] += 1
        station.allowed_s = now_s + max(profile.gap_s, air_s / station.duty)
        station.busy_from_s, station.busy_until_s = now_s, max(end_s, station.busy_until_s)
        station.busy_total_s += air_s
        station.receiving = None  # a radio cannot listen while it sends

        for index, _, dbm in station.hearers:
            hearer = self._stations[index]
            if hearer.busy_until_s <= now_s:
                hearer.receiving, hearer.receiving_dbm = station, dbm
                hearer.busy_from_s, hearer.busy_until_s = now_s, end_s
                hearer.busy_total_s += air_s
                continue
            if dbm > hearer.receiving_dbm - CAPTURE_DB:
                hearer.receiving = None
            if end_s > hearer.busy_until_s:
                hearer.busy_total_s += end_s - hearer.busy_until_s
                hearer.busy_until_s = end_s
        if station.hearers:
            self._clock.at(end_s, self._end, station, station.hearers, frame)
        if station.queue:
            self._contend(station, end_s)

    def _end(self, station: _Station, hearers: list[Hearer], frame: bytes) -> None:
        for index, chance, _ in hearers:
            hearer = self._stations[index]
            if hearer.listener is None:
                continue
            if hearer.receiving is not station:
                self.frames["collided"] += 1
            elif self._rng.random() >= chance:
                self.frames["garbled"] += 1
            else:
                self.frames["received"] += 1
                hearer.listener(frame)
