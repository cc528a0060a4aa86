"""A `Road` whose EPC gets the cars' messages from intake workers, in batches that cross as pickles."""

import pickle
from typing import NamedTuple

from epc_server.core.batches import Batcher
from epc_server.core.commands import IntakeState
from epc_server.core.epc import Epc
from epc_server.runtime.intake.worker import GATHER_S, share_of
from fleetlink.protocol.effects import Publish
from fleetlink.protocol.events import Delivered
from fleetlink.transport import topics
from tests.support.masked_road import MaskedRoad
from tests.support.road import Road

COLLECT = object()


class ForWorker(NamedTuple):
    sender: str
    delivered: Delivered


class WithWorkers:
    def __init__(self, *arguments, workers=2, **more):
        self.workers, self.made_again = workers, 0
        super().__init__(*arguments, **more)

    def start(self, name, watcher=None):
        if name != "epc":
            return super().start(name, watcher)
        self.cores[name] = Epc(self.keys, self.policy, self.stored[name], with_workers=True)
        self.connect(name)
        self.deal()
        return self._later(GATHER_S, name, COLLECT)

    def carry_out(self, name, effect):
        """A worker subscribes to the enrolled cars of its share, by name."""
        super().carry_out(name, effect)
        if isinstance(effect, Publish) and name in self.subscriptions and effect.topic == topics.up(name):
            self._later(0.05, "epc", ForWorker(name, Delivered(effect.topic, effect.payload)))

    def deal(self):
        """All that the workers held is lost."""
        self.tell("epc", IntakeState("a worker was lost"))
        self.batchers = [Batcher(self["epc"].replica.max_parcel_bytes) for _ in range(self.workers)]
        self.tell("epc", IntakeState(None))

    def tell(self, name, event):
        if event is COLLECT:
            self.collect()
            self._later(GATHER_S, name, COLLECT)
        elif not isinstance(event, ForWorker):
            super().tell(name, event)
        elif event.sender in self["epc"].roster.enrolled:
            self.batchers[share_of(event.sender, self.workers)].on_delivered(event.delivered, self.now_s)

    def deliver(self, to, event):
        self.tell(to, ForWorker(event.topic.rpartition("/")[2], event) if to == "epc" else event)

    def collect(self):
        """The workers work side by side, so each batch is made before the EPC has seen the others."""
        epc = self["epc"]
        for batcher in self.batchers:
            batcher.enrol(epc.roster.signing_keys())
        batches = [batcher.next_batch(crossed(epc.briefing()), self.now_s) for batcher in self.batchers]
        for batcher, batch in zip(self.batchers, batches, strict=True):
            while again := epc.review(batch := crossed(batch)):
                self.made_again += 1
                batch = batcher.again(crossed(again))
            self.tell("epc", batch)


def crossed(value):
    return pickle.loads(pickle.dumps(value))


class IntakeRoad(WithWorkers, Road):
    pass


class MaskedIntakeRoad(WithWorkers, MaskedRoad):
    pass
