"""Makes the daemon's fixes into samples for every task whose source is `gnss_speed`."""

from collections import deque

from agent.samples.batch import Batch
from agent.samples.speed import SpeedWindows, takes_speed
from agent.samples.store.sample_store import SampleStore
from fleetlink.config.model_spec import ModelSpec
from fleetlink.protocol.geo import Fix

MAX_WAITING = 36_000  # ten hours of driving, in about 20 MB


class SpeedRecorder:
    """Samples wait in memory. Only `flush` touches the disk, and another thread may call it."""

    def __init__(self, model: ModelSpec) -> None:
        self._windows = SpeedWindows()
        self._waiting: deque[Batch] = deque()
        self.follow(model)

    def follow(self, model: ModelSpec) -> None:
        """Call it when the fleet's tasks change."""
        self._tasks = {task: spec for task, spec in model.tasks.items() if takes_speed(spec)}

    def observe(self, fix: Fix | None, now_s: float) -> None:
        samples = self._windows.feed(fix, now_s) if self._tasks else []
        if len(self._waiting) < MAX_WAITING:
            self._waiting.extend(samples)

    def flush(self, store: SampleStore) -> None:
        """If the store raises, the samples wait for the next call."""
        if samples := self._waiting.copy():
            for task, spec in self._tasks.items():
                store.add(task, spec, samples)
            for _ in samples:
                self._waiting.popleft()
