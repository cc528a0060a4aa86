"""What all hosts of one run share: the clock, the radio channel, the learner, the log and two caches."""

from collections.abc import Callable
from typing import Any

from hw_tests.clock import VirtualClock
from hw_tests.links.radio import Channel
from hw_tests.virtual.journal import Entry
from hw_tests.virtual.learner import VirtualLearner
from hw_tests.virtual.shared_work import SharedWork
from hw_tests.virtual.signatures import SignatureCache


class Simulation:
    def __init__(self, clock: VirtualClock, radio: Channel, learner: VirtualLearner, seed: int) -> None:
        self.clock = clock
        self.radio = radio
        self.learner = learner
        self.seed = seed
        self.shared_work = SharedWork()
        self.signatures = SignatureCache()
        self.watchers: list[Callable[[Entry], None]] = []
        """Each is shown every logged event."""

    def record(self, node: str, event: str, /, **fields: Any) -> None:
        entry = {"t": round(self.clock.now_s, 3), "node": node, "event": event, **fields}
        for watcher in self.watchers:
            watcher(entry)
