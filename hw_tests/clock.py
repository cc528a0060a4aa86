"""The event queue. Actions are bound methods, not closures, so that a checkpoint can hold them."""

import heapq
import math
from collections.abc import Callable
from typing import Any


class VirtualClock:
    def __init__(self) -> None:
        self.now_s = 0.0
        self._queue: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._scheduled = 0

    def at(self, time_s: float, action: Callable[..., object], *arguments: Any) -> None:
        """Actions for the same moment run in the order of these calls."""
        self._scheduled += 1
        heapq.heappush(self._queue, (max(time_s, self.now_s), self._scheduled, action, arguments))

    def after(self, delay_s: float, action: Callable[..., object], *arguments: Any) -> None:
        self.at(self.now_s + delay_s, action, *arguments)

    @property
    def next_s(self) -> float:
        """When the next action is due. A driver that follows the wall clock sleeps until then."""
        return self._queue[0][0] if self._queue else math.inf

    def run_until(self, time_s: float) -> None:
        queue = self._queue
        while queue and queue[0][0] <= time_s:
            self.now_s, _, action, arguments = heapq.heappop(queue)
            action(*arguments)
        self.now_s = max(self.now_s, time_s)
