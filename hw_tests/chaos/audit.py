"""What must hold after every step of a fleet, whatever happens to it."""

from dataclasses import dataclass, field

import numpy as np

from agent.core.vehicle import Vehicle
from epc_server.core.history import mended_replica
from fleetlink.protocol.effects import Effect, Publish, Store
from fleetlink.protocol.messages import (
    Answer,
    AnswerParcel,
    Contribution,
    ContributionParcel,
    FromEpc,
    Receipt,
    Release,
    ToEpc,
    Version,
)
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.weighing import staleness_weight
from fleetlink.security.identity import EPC
from fleetlink.transport.topics import V2V
from fleetlink.transport.transfer import published_chunk
from fleetlink.weights.layout import Vector
from fleetlink.wire import unpack_one_of
from hw_tests.chaos.host import FrailHost
from hw_tests.chaos.marks import PART, place
from hw_tests.virtual.journal import Entry
from hw_tests.virtual.world import World

Update = tuple[str, int]
"""A car, and the version that it trained."""


class Violation(Exception):
    pass


def demand(holds: object, otherwise: str) -> None:
    if not holds:
        raise Violation(otherwise)


@dataclass
class EpcState:
    """What the EPC has stored. A restored backup takes it back in time."""

    replica: Replica
    counted: set[Update] = field(default_factory=set)


class Audit:
    def __init__(self, world: World, exact: bool) -> None:
        """With `exact` updates and a plain mean, each version shows which updates are in it."""
        self.epc_state = EpcState(Replica.read(world.epc.stored))
        self.trained: set[Update] = set()
        self.damaged: set[str] = set()
        """The hosts on whose disks a bit was flipped."""
        self._world = world
        self._exact = exact
        self._accounted: set[Update] = set()
        self._signed = {self.epc_state.replica.signed_version}
        self._before = self.epc_state.replica
        self._reissued = False
        self._in_round: list[Update] = []
        self._contributions: dict[bytes, list[Update]] = {}
        self._receipts: dict[Update, str] = {}

    def on_effect(self, host: FrailHost, effect: Effect) -> None:
        if isinstance(effect, Store):
            if any(key.startswith(("delta/", "checkpoint/")) for key in effect.changes):
                (self._epc_stored if host.name == EPC else self._car_stored)(host)
        elif isinstance(effect, Publish) and not effect.topic.startswith(V2V):
            chunk = published_chunk(effect.payload)
            if host.name == EPC:
                self._epc_said(unpack_one_of(chunk.data, FromEpc))
            elif isinstance(parcel := unpack_one_of(chunk.data, ToEpc), ContributionParcel):
                receipts = [each.peek(Receipt) for each in parcel.contribution.peek(Contribution).receipts]
                self._contributions[chunk.parcel] = [(each.vehicle, each.base) for each in receipts]

    def on_entry(self, entry: Entry) -> None:
        event = entry["event"]
        update: Update = entry.get("vehicle") or entry["node"], entry.get("base", 0)
        if event == "update_trained":
            demand(update not in self.trained, f"trained twice: {update}")
            self.trained.add(update)
        elif event == "update_sent":
            first = self._receipts.setdefault(update, entry["head"])
            demand(first == entry["head"], f"two receipts: {update} went to {first} and {entry['head']}")
        elif event == "update_dropped":
            self._accounted.add(update)
        elif event == "update_counted":
            demand(update not in self.epc_state.counted, f"counted twice: {update}")
            demand(self._receipts.get(update) == entry["head"], f"counted without its receipt: {update}")
            self.epc_state.counted.add(update)
            self._accounted.add(update)
            self._in_round.append(update)
        elif event == "round":
            self._check_round()
            self._reissued = False
        elif event == "reissued":
            self._reissued = True

    def at_end(self) -> None:
        """Every update is counted, reported as lost, or still in some car's hands."""
        kept: set[Update] = set()
        for host in self._world.cars.values():
            car: Vehicle | None = host.core
            assert car is not None
            kept.update((car.name, base) for base in car.member.bases)
            held = car.head.collector.held.values()
            kept.update((each.vehicle, each.base) for each in held if each.receipt)
            kept.update(car.head.forwarder.updates)
        vanished = self.trained - self._accounted - kept
        demand(not vanished, f"vanished without a word: {sorted(vanished)}")

    def _epc_stored(self, host: FrailHost) -> None:
        replica = Replica.read(host.stored)
        if host.name in self.damaged and replica.damaged:
            replica = mended_replica(host.stored)
        if host.name in self.damaged and replica.signed_version == self.epc_state.replica.signed_version:
            return
        self._before = self.epc_state.replica
        self.epc_state.replica = replica
        self._signed.add(replica.signed_version)
        demand(replica.version.number > self._before.version.number, "one number for two versions")
        demand(replica.layout.sha256(replica.encoder) == replica.version.sha256, "other bits: the EPC's disk")
        demand(np.isfinite(replica.encoder[PART]).all(), "a version is not finite")

    def _car_stored(self, host: FrailHost) -> None:
        assert host.core is not None
        for replica in (host.core.replica, Replica.read(host.stored)):
            if replica.damaged and host.name in self.damaged:
                continue
            demand(
                replica.signed_version in self._signed, f"{host.name} holds a version that is not the EPC's"
            )
            demand(
                replica.layout.sha256(replica.encoder) == replica.version.sha256, f"other bits: {host.name}"
            )

    def _epc_said(self, parcel: FromEpc) -> None:
        """The power could fail right now, so whatever is said must be on the disk."""
        if isinstance(parcel, Release):
            number = parcel.version.peek(Version).number
            demand(
                number <= self.epc_state.replica.version.number, f"announced but not stored: version {number}"
            )
        elif isinstance(parcel, AnswerParcel):
            for verdict in parcel.answer.peek(Answer).verdicts:
                if verdict.outcome == "counted":
                    missing = set(self._contributions[verdict.contribution]) - self.epc_state.counted
                    demand(not missing, f"acknowledged but not stored: {missing}")

    def _check_round(self) -> None:
        updates, self._in_round = self._in_round, []
        floor = self.epc_state.replica.policy.settings.rounds.min_vehicles
        demand(len({car for car, _ in updates}) >= floor, f"a version from too few cars: {updates}")
        if self._exact:
            self._check_change(updates, self.epc_state.replica.encoder[PART] - self._before.encoder[PART])

    def _check_change(self, updates: list[Update], change: Vector) -> None:
        expected = np.zeros_like(change)
        for car, base in updates:
            expected[place(car, base)] = staleness_weight(self._before.version.number - base)
        if self._reissued:  # their ages on arrival, and so their weights, are not known
            change, expected = np.sign(change), np.sign(expected)
        same = change.any() and np.allclose(change / change.sum(), expected / expected.sum(), atol=1e-4)
        demand(same, f"the version does not hold each of {updates} exactly once")
