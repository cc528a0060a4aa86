"""Makes the daemon's fixes into samples for every task whose source is the GNSS receiver."""

from collections import deque

from agent.samples.batch import Batch
from agent.samples.gnss_windows import WINDOWS
from agent.samples.store.sample_store import SampleStore
from fleetlink.config.model_spec import ModelSpec
from fleetlink.config.sources import SourceName
from fleetlink.protocol.geo import Fix

MAX_WAITING = 36_000  # for each source: ten hours of driving, in about 20 MB


class GnssRecorder:
    """Samples wait in memory. Only `flush` touches the disk, and another thread may call it."""

    def __init__(self, model: ModelSpec) -> None:
        self._windows = {source: windows() for source, windows in WINDOWS.items()}
        self._waiting: dict[SourceName, deque[Batch]] = {source: deque() for source in WINDOWS}
        self.follow(model)

    def follow(self, model: ModelSpec) -> None:
        """Call it when the fleet's tasks change."""
        self._tasks = {task: spec for task, spec in model.tasks.items() if spec.source in WINDOWS}

    def observe(self, fix: Fix | None, now_s: float) -> None:
        for source in {spec.source for spec in self._tasks.values()}:
            samples = self._windows[source].feed(fix, now_s)
            if len(self._waiting[source]) < MAX_WAITING:
                self._waiting[source].extend(samples)

    def flush(self, store: SampleStore) -> None:
        """If the store raises, the samples wait for the next call."""
        for source, waiting in self._waiting.items():
            samples = waiting.copy()
            for task, spec in self._tasks.items():
                if samples and spec.source == source:
                    store.add(task, spec, samples)
            for _ in samples:
                waiting.popleft()
