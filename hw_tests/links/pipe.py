"""One direction of a TCP connection: in order, at a rate that may change, and never lossy."""

from collections import deque
from collections.abc import Callable
from typing import Any

from hw_tests.clock import VirtualClock


class Pipe:
    def __init__(self, clock: VirtualClock, delay_s: float, bytes_per_s: float) -> None:
        self.queued_bytes = 0
        self._clock = clock
        self._delay_s = delay_s
        self._bytes_per_s = bytes_per_s
        self._queue: deque[tuple[int, Callable[..., object], tuple[Any, ...]]] = deque()
        self._sending = False
        self._open = True

    def send(self, size_bytes: int, on_arrival: Callable[..., object], *arguments: Any) -> None:
        self._queue.append((size_bytes, on_arrival, arguments))
        self.queued_bytes += size_bytes
        self._start()

    def set_rate(self, bytes_per_s: float) -> None:
        """At 0 the pipe stalls, and holds on to what waits."""
        self._bytes_per_s = bytes_per_s
        self._start()

    def close(self) -> None:
        """What has not arrived is lost."""
        self._open = False
        self._queue.clear()

    def _start(self) -> None:
        if self._queue and self._bytes_per_s and not self._sending:
            self._sending = True
            self._clock.after(self._queue[0][0] / self._bytes_per_s, self._sent)

    def _sent(self) -> None:
        self._sending = False
        if self._queue and self._bytes_per_s:
            size_bytes, on_arrival, arguments = self._queue.popleft()
            self.queued_bytes -= size_bytes
            self._clock.after(self._delay_s, self._arrive, on_arrival, arguments)
            self._start()

    def _arrive(self, on_arrival: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        if self._open:
            on_arrival(*arguments)
