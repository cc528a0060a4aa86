"""Holds the event queue to the wall clock, and says so when it cannot."""

import asyncio
import math
import time
from collections.abc import Callable

from hw_tests.clock import VirtualClock

LATE_S = 0.5  # a HELLO's interval: from here on, a real unit notices
WARN_EVERY_S = 30.0
SLICE_S = 0.01  # after this much work the sockets get a turn, however far behind we are
MAX_SLEEP_S = 0.25


class Pacer:
    def __init__(
        self, clock: VirtualClock, warn: Callable[[float], None], wall: Callable[[], float] = time.monotonic
    ) -> None:
        """`warn` is told how many seconds the simulation is behind."""
        self.max_lag_s = 0.0
        self.late_s = 0.0
        """Virtual time that passed more than LATE_S behind the wall clock."""
        self._clock = clock
        self._warn = warn
        self._wall = wall
        self._began_s: float | None = None
        self._warned_at_s = -math.inf
        self._news = asyncio.Event()

    async def run(self, done: Callable[[], bool]) -> None:
        self._began_s = self._wall() - self._clock.now_s
        try:
            while not done():
                self._work()
                self._news.clear()
                sleep_s = min(self._clock.next_s - self._now_s(), MAX_SLEEP_S)
                alarm = asyncio.get_running_loop().call_later(sleep_s, self._news.set)
                await self._news.wait()
                alarm.cancel()
        finally:
            self._began_s = None

    def arrive(self) -> None:
        """Call it before acting on news from outside. It moves the clock to now, and runs nothing."""
        self._clock.run_until(min(self._now_s(), math.nextafter(self._clock.next_s, -math.inf)))
        self._news.set()

    def _now_s(self) -> float:
        return self._clock.now_s if self._began_s is None else self._wall() - self._began_s

    def _work(self) -> None:
        clock, until_s = self._clock, self._now_s() + SLICE_S
        while clock.next_s <= (now_s := self._now_s()) < until_s:
            lag_s = now_s - clock.next_s
            self.max_lag_s = max(self.max_lag_s, lag_s)
            if lag_s > LATE_S:
                self.late_s += clock.next_s - clock.now_s
                if now_s - self._warned_at_s >= WARN_EVERY_S:
                    self._warned_at_s = now_s
                    self._warn(lag_s)
            clock.run_until(clock.next_s)
