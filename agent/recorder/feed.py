"""A thread that keeps one source open, and says what is wrong while it is not."""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress

from agent.recorder.messages import CAMERA, CAN, Sensor
from agent.recorder.sources import News, Source
from agent.sensors.events import Frame, Reading, SensorError

RETRY_S = 2.0
STUCK_AFTER_S = 20.0  # from when it counts as stalled


class Feed:
    def __init__(
        self,
        source: Source,
        sensor_of: Callable[[SensorError], str],
        deliver: Callable[[News], None],
        running: threading.Event,
    ) -> None:
        self._source, self._sensor_of, self._deliver, self._running = source, sensor_of, deliver, running
        self._read = dict.fromkeys(source.sensors, 0)
        self._failure: tuple[str, str] | None = None
        self._waiting_since_s: float | None = None
        self._flowing = self._ended = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=source.sensors[0], daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str | None:
        failure = self._failed()
        return failure and f"{failure[0]}: {failure[1]}"

    @property
    def is_stuck(self) -> bool:
        """In a driver's call that does not return. Only the end of the process frees the device."""
        return self._is_overdue(STUCK_AFTER_S)

    def sensors(self) -> dict[str, Sensor]:
        failure, sensors = self._failed(), {}
        for name, read in self._read.items():
            sensor = sensors[name] = Sensor(read=read)
            if failure:
                sensor.state = "failed" if failure[0] == name else "paused"
            elif self._ended or not self._running.is_set():
                sensor.state = "ended" if self._ended else "paused"
            elif self._flowing and read:
                sensor.state = "ok"
        return sensors

    def stop(self, within_s: float = 1.0) -> None:
        """Lets an adapter be closed properly, if its thread is not held up."""
        self._stopping.set()
        self._thread.join(within_s)

    def _failed(self) -> tuple[str, str] | None:
        if self._failure is None and self._is_overdue():
            return self._source.sensors[0], "it has stalled"
        return self._failure

    def _is_overdue(self, by_s: float = 0.0) -> bool:
        """At twice `stale_after_s`, so that the libraries' own time limits come first."""
        since_s, stale_after_s = self._waiting_since_s, self._source.stale_after_s
        return bool(since_s and stale_after_s and time.monotonic() - since_s > 2 * stale_after_s + by_s)

    def _run(self) -> None:
        while self._running.wait() and not self._stopping.is_set():
            files = self._look_at_files()
            try:
                self._pass_on()
            except SensorError as error:
                self._failure = self._sensor_of(error), error.cause
            except Exception as error:  # a driver's own. The other sensors go on
                traceback.print_exc()
                self._failure = self._source.sensors[0], f"reading it failed ({type(error).__name__})"
            self._flowing, self._waiting_since_s = False, None
            # The same recording would give the same frames, or the same error.
            while not self._stopping.wait(RETRY_S) and files and files == self._look_at_files():
                pass

    def _pass_on(self) -> None:
        self._ended, self._waiting_since_s = False, time.monotonic()
        with closing(self._source.open()) as series:
            for news in series:
                self._waiting_since_s = None
                if isinstance(news, Frame | Reading):
                    self._failure, self._flowing = None, True
                    if (sensor := CAMERA if isinstance(news, Frame) else CAN) in self._read:
                        self._read[sensor] += 1
                self._deliver(news)
                is_live = self._source.stale_after_s is not None
                if self._stopping.is_set() or (is_live and not self._running.is_set()):
                    return  # which frees the device
                self._running.wait()
                self._waiting_since_s = time.monotonic()
        self._ended = True

    def _look_at_files(self) -> list[object]:
        seen: list[object] = []
        for file in self._source.files:
            seen.append(None)
            with suppress(OSError):
                seen[-1] = file.stat().st_ctime_ns
        return seen
