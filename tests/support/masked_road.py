"""A `Road` with a keyholder, whose fleet masks its updates."""

from dataclasses import replace

import msgspec

from epc_server.core.commands import SetPolicy
from epc_server.keyholder.core import Admit, Keyholder
from fleetlink.protocol.masking import Request
from fleetlink.security.identity import Keys, Signed
from fleetlink.security.masks import KEYHOLDER
from fleetlink.transport import topics
from fleetlink.transport.transfer import published_chunk
from fleetlink.wire import unpack
from tests.support.road import Road, policy

KEYHOLDER_KEYS = Keys(bytes(range(32)))
PINNED = {"masking.keyholder": KEYHOLDER_KEYS.signing_key.hex()}
EXACT = {"codec": "float32", "aggregation.optimizer": "fedavg"}


class MaskedRoad(Road):
    def __init__(self, settings=None, **more):
        self.settings = {"aggregation.masked": True} | (settings or {})
        self.admitted = {}
        super().__init__(self.settings, **more)
        self.order()
        self.start(KEYHOLDER)

    def order(self, settings=None, **fields):
        self.settings |= settings or {}
        self.policy = policy(self.settings, self.policy.model, keyholder=KEYHOLDER_KEYS.signing_key, **fields)
        self.tell("epc", SetPolicy(self.policy))

    def add(self, name, east_m=0, settings=None, admitted=True):
        super().add(name, east_m, settings=PINNED | (settings or {}))
        self.cars[name][0] = replace(self.cars[name][0], mask_keys=Keys(self.random.randbytes(32)))
        self.start(name)
        if admitted:
            self.admit(name)

    def add_apart(self, *names):
        for name in names:
            self.add(name, 5000 * len(self.cars))

    def admit(self, name):
        self.admitted[name] = self.cars[name][0].mask_keys.exchange_key
        self.tell(KEYHOLDER, Admit(self.admitted))

    def pin(self, name, **masking):
        settings = self.cars[name][1]
        masking = msgspec.structs.replace(settings.masking, **masking)
        self.cars[name][1] = msgspec.structs.replace(settings, masking=masking)
        self.start(name)

    def start(self, name, watcher=None):
        if name != KEYHOLDER:
            return super().start(name, watcher)
        self.cores[name] = Keyholder(KEYHOLDER_KEYS, self.keys.signing_key, self.random)
        self.tell(name, Admit(self.admitted))
        return self.connect(name)

    def learn(self, rounds, within_s=900):
        goal = self.step + rounds
        self.run(within_s, until=lambda: self.step >= goal)

    @property
    def step(self):
        return self["epc"].replica.version.step

    @property
    def waiting_for(self):
        return unpack(self.stored["epc"]["waiting_for"], list[str])

    def says(self, name):
        return " ".join(self[name].status(self.now_s)["waiting_for"])

    def requests(self):
        """Those for masks."""
        sent = (each.payload for _, each in self.published if each.topic == topics.down(KEYHOLDER))
        requests = (unpack(published_chunk(payload).data, Signed).peek(Request) for payload in sent)
        return [request for request in requests if request.groups]
