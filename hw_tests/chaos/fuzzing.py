"""Targets for a fuzzer: a running head and EPC, and an enrolled member that signs and seals any bytes.

Without valid signatures a fuzzer would test only the first check.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from random import Random
from typing import Any

import msgspec
import numpy as np

from agent.core.settings import V2V, UplinkSettings, VehicleSettings
from agent.core.vehicle import Vehicle
from fleetlink.config.fleet import FleetSettings
from fleetlink.errors import Refused
from fleetlink.protocol.events import Delivered, Heard, Moved
from fleetlink.protocol.geo import Fix
from fleetlink.protocol.messages import (
    Answer,
    AnswerParcel,
    Chunk,
    Commit,
    Confirm,
    Contribution,
    ContributionParcel,
    Hello,
    Missing,
    PolicyParcel,
    Receipt,
    Reject,
    Report,
    ReportParcel,
    Settle,
    UpdateParcel,
    Verdict,
    Want,
)
from fleetlink.protocol.policy import Policy
from fleetlink.protocol.release import whole_release
from fleetlink.transport import topics
from fleetlink.weights.codec import Quantised, decode, exact, quantise
from fleetlink.wire import WIRE_FORMAT, content_id, pack, unpack
from hw_tests.chaos.links import Noise, NoisyRadio
from hw_tests.chaos.marks import CARS, LAYOUT, MODEL, PART, MarkingLearner
from hw_tests.chaos.served import ServedFiles
from hw_tests.clock import VirtualClock
from hw_tests.links.cellular import Cellular
from hw_tests.virtual.host import Host
from hw_tests.virtual.world import World

HEAD, MEMBER = CARS[:2]
STEP_S = 0.03  # between inputs, so that timers and computations meet what they left behind
INPUTS_PER_FLEET = 500  # then a new one, since the member may have talked itself out of the cluster


class FuzzTargets:
    def __init__(self) -> None:
        self.refusals: set[str] = set()
        self._targets: list[Callable[[bytes], object]] = [
            self._frame,
            self._message,
            self._parcel,
            self._publish,
            self._contribution,
            self._receipt,
            self._report,
            self._from_broker,
            self._codec,
        ]
        self._fed = 0
        self._found()

    def feed(self, data: bytes) -> None:
        """The first byte chooses the target. Any exception is a bug."""
        self._fed += 1
        if self._fed % INPUTS_PER_FLEET == 0:
            self._found()
        if data:
            self._targets[data[0] % len(self._targets)](data[1:])
            self._world.clock.run_until(self._world.clock.now_s + STEP_S)
        hosts: list[Host[Any]] = [self._world.epc, *self._world.cars.values()]
        for host in hosts:
            assert host.core is not None
            self.refusals.update(host.core.drops.totals)
            assert np.isfinite(host.core.replica.encoder[PART]).all()

    def samples(self) -> Iterator[bytes]:
        """A sound input for each kind of message."""
        replica, key, parcel = self._member.replica, self._keys, bytes(12)
        values = np.linspace(-1, 1, LAYOUT.parameters, dtype=np.float32) ** 9
        update = Contribution(replica.signed_version, {PART: quantise(values)})
        receipt = Receipt(MEMBER, replica.version.number, parcel, MEMBER, {PART: 1.0})
        report = unpack(self._world.epc.stored[f"report/{MEMBER}"], Report)
        report = msgspec.structs.replace(report, count=10**6, fetch=True, pending=(parcel,))
        release = whole_release(replica.signed_version, replica.encoder, LAYOUT)
        hello = Hello(9, "CH", (44.49, 11.33, 9.0, 90.0), 1.0, True, True, 0, 0, True, HEAD, 1, {HEAD: 1})
        answer = Answer(HEAD, 0, bytes(32), 0, parcel, (Verdict(parcel, "unknown"),))
        inputs: dict[Callable[[bytes], object], list[Any]] = {
            self._frame: [msgspec.Raw(self._member.radio.frames.seal(hello, None))],
            self._message: [
                *(
                    hello,
                    Chunk(parcel, 0, 2, b"data"),
                    Missing(parcel, (0, 1)),
                    Want(0, bytes(32), 0),
                    Confirm(parcel),
                ),
                *(
                    Reject(parcel, "no"),
                    Commit(key.sign(receipt)),
                    Settle(parcel),
                    self._member.radio.frames.group_key,
                ),
            ],
            self._parcel: [
                *(release, PolicyParcel(replica.signed_policy), UpdateParcel(MEMBER, update)),
                ReportParcel(key.sign(report)),
            ],
            self._publish: [Chunk(parcel, 0, 2, b"data")],
            self._contribution: [
                Contribution(update.base, update.parts, (key.sign(receipt),)),
                Contribution(update.base, {PART: exact(values)}, (key.sign(receipt),)),
            ],
            self._receipt: [receipt],
            self._report: [
                report,
                msgspec.structs.replace(report, proof=(update.base, replica.signed_policy)),
            ],
            self._from_broker: [release, AnswerParcel(self._world.keys.sign(answer))],
            self._codec: [quantise(values), quantise(values, 0.1)],
        }
        for target, messages in inputs.items():
            for message in messages:
                yield bytes([self._targets.index(target)]) + pack(message)

    def _found(self) -> None:
        clock, random = VirtualClock(), Random(0)
        radio = NoisyRadio(clock, Noise(random))
        learner = MarkingLearner(random, ServedFiles([HEAD], bad_share=0).publish)
        self._world = world = World(clock, radio, Cellular(clock), learner, seed=0)
        world.found(Policy(FleetSettings(), MODEL), LAYOUT, {PART: np.zeros(LAYOUT.parameters, np.float32)})
        world.epc.power_on()
        for name in (HEAD, MEMBER):
            car = world.add_car(
                name, VehicleSettings(V2V("udp://lo:1"), UplinkSettings(enabled=name == HEAD))
            )
            car.set(Moved(Fix(44.49, 11.33, 10, 90)))
            car.power_on()
        clock.run_until(15.1)  # the cluster stands, and the second round has just opened
        member = world.cars[MEMBER].core
        assert member is not None and member.election.head == HEAD
        self._member: Vehicle = member
        self._keys = world.enrol(MEMBER).keys
        self._update = Contribution(
            member.replica.signed_version, {PART: exact(member.replica.encoder[PART])}
        )

    def _frame(self, data: bytes) -> None:
        self._world.cars[HEAD].handle(Heard(data))

    def _message(self, data: bytes) -> None:
        raw: Any = msgspec.Raw(data)
        self._frame(self._member.radio.frames.seal(raw, HEAD))

    def _parcel(self, data: bytes) -> None:
        self._member.radio.outbox.offer(data or b"\0", HEAD, self._world.clock.now_s)

    def _publish(self, data: bytes) -> None:
        self._world.epc.handle(Delivered(topics.up(MEMBER), WIRE_FORMAT + data))

    def _contribution(self, data: bytes) -> None:
        self._publish(_chunk(pack(ContributionParcel(self._keys.sign_bytes(Contribution, data)))))

    def _receipt(self, data: bytes) -> None:
        receipt = self._keys.sign_bytes(Receipt, data)
        self._message(pack(Commit(receipt)))
        self._contribution(pack(Contribution(self._update.base, self._update.parts, (receipt,))))

    def _report(self, data: bytes) -> None:
        self._publish(_chunk(pack(ReportParcel(self._keys.sign_bytes(Report, data)))))

    def _from_broker(self, data: bytes) -> None:
        self._world.cars[HEAD].handle(Delivered(topics.down(HEAD), WIRE_FORMAT + _chunk(data)))

    def _codec(self, data: bytes) -> None:
        with suppress(Refused):
            assert decode(unpack(data, Quantised), LAYOUT.parameters).shape == (LAYOUT.parameters,)


def _chunk(parcel: bytes) -> bytes:
    return pack(Chunk(content_id(parcel), 0, 1, parcel))
