"""What the embedded broker does about clients that stall, flood or crowd it. They are ours, on loopback."""

import asyncio
import socket
import tracemalloc
from contextlib import ExitStack

import pytest
from amqtt.mqtt import ConnectPacket, PublishPacket, SubscribePacket, packet_class
from amqtt.mqtt.packet import CONNACK, PINGRESP, PUBACK, PUBLISH, SUBACK, MQTTFixedHeader

from epc_server.admin.certificates import Authority
from epc_server.runtime.broker import embedded_broker, listener, router, session
from epc_server.runtime.broker.outbox import LEAST_BYTES, MAX_IN_FLIGHT
from fleetlink.io.tls import tls_context
from fleetlink.security.identity import EPC
from fleetlink.transport import topics
from fleetlink.transport.pacing import PACES
from fleetlink.transport.transfer import MQTT_CHUNK_BYTES
from hw_tests.local_fleet import free_port

PATIENCE_S = 60
PARCEL_BYTES = 1 << 20
CHUNK = bytes(MQTT_CHUNK_BYTES)
PING, ACKNOWLEDGE = b"\xc0\x00", b"\x40\x02"


class Client:
    """Unlike paho, it reads, acknowledges and pings only when it is told to."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def read(self, size):
        return await self.reader.readexactly(size)

    async def next(self):
        """None once the broker has closed the connection."""
        header = await MQTTFixedHeader.from_stream(self)
        return header and await packet_class(header).from_stream(self, header)

    async def ask(self, data):
        self.writer.write(data)
        packet = await self.next()
        return packet and packet.fixed_header.packet_type

    async def publish(self, topic, payload, qos=1):
        data = PublishPacket.build(topic, payload, 1 if qos else None, False, qos, False).to_bytes()
        if qos:
            assert await self.ask(data) == PUBACK
        else:
            self.writer.write(data)
            await self.writer.drain()

    async def receive(self):
        packet = await self.next()
        if packet.qos:
            self.writer.write(ACKNOWLEDGE + packet.packet_id.to_bytes(2, "big"))
        return packet.topic_name, packet.data


class Broker:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.port, self.log = folder, stack, free_port(), []
        self.authority, self.clients = Authority.create(folder), []
        self.authority.equip(folder, "broker", ["127.0.0.1"])

    def run(self, scenario):
        tls = tls_context(self.folder, server=True)
        with embedded_broker(
            "127.0.0.1", self.port, tls, lambda _: False, self.log.append, lambda: PARCEL_BYTES
        ):
            asyncio.run(self._play(scenario))

    async def _play(self, scenario):
        try:
            await asyncio.wait_for(scenario(), PATIENCE_S)
        finally:
            for client in self.clients:
                client.writer.transport.abort()

    async def dial(self, name, keep_alive_s=30):
        """None if it is turned away."""
        (keys := self.folder / name).mkdir(exist_ok=True)
        self.authority.equip(keys, name)
        client = Client(*await asyncio.open_connection("127.0.0.1", self.port, ssl=tls_context(keys)))
        self.clients.append(client)  # keeps it open
        connect = ConnectPacket()
        connect.variable_header, connect.payload = connect.VARIABLE_HEADER(), connect.PAYLOAD(name)
        connect.clean_session_flag, connect.keep_alive = True, keep_alive_s
        if await client.ask(connect.to_bytes()) != CONNACK:
            return None
        wishes = [(topic, 1) for topic in topics.readable(name)]
        assert await client.ask(SubscribePacket.build(wishes, 1).to_bytes()) == SUBACK
        return client


@pytest.fixture
def broker(tmp_path):
    with ExitStack() as stack:
        yield Broker(tmp_path, stack)


@pytest.fixture
def peak_mib():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()


@pytest.mark.parametrize("asked_s", [1, 0, 65535])
def test_a_silent_car_is_cut_off_whatever_keep_alive_it_asks_for(broker, monkeypatch, asked_s):
    monkeypatch.setattr(session, "MAX_KEEP_ALIVE_S", 2 if asked_s == 1 else 1)

    async def scenario():
        lively, silent = await broker.dial("lively"), await broker.dial("silent", asked_s)
        closed = asyncio.create_task(silent.next())
        while not closed.done():
            assert await lively.ask(PING) == PINGRESP
            await asyncio.sleep(0.1)
        assert closed.result() is None and await lively.ask(PING) == PINGRESP

    broker.run(scenario)
    assert broker.log == ["silent, which was silent for 1.5 s"]


def test_a_stalled_car_costs_a_bounded_queue_and_the_others_nothing(broker, peak_mib):
    async def scenario():
        epc, healthy, _ = [await broker.dial(name) for name in (EPC, "healthy", "stalled")]
        for _ in range(60_000_000 // len(CHUNK)):
            await epc.publish(topics.VERSIONS, CHUNK)
            assert await healthy.receive() == (topics.VERSIONS, CHUNK)

    broker.run(scenario)
    assert broker.log == ["stalled, which fell too far behind in reading"]
    assert peak_mib() < 10


def test_a_slow_car_still_gets_the_most_that_the_epc_may_send_at_once(broker):
    chunks = router.PARCELS_FOR_CAR * PARCEL_BYTES // len(CHUNK)

    async def scenario():
        epc, car = await broker.dial(EPC), await broker.dial("car")
        for number in range(chunks):
            await epc.publish(topics.down("car"), bytes([number]) + CHUNK)
        assert [(await car.receive())[1][0] for _ in range(chunks)] == list(range(chunks))

    broker.run(scenario)
    assert broker.log == []


def test_a_flood_of_frames_does_not_get_another_car_cut_off(broker):
    async def scenario():
        epc, slow, flooder = [await broker.dial(name) for name in (EPC, "slow", "flooder")]
        for _ in range(router.PARCELS_FOR_CAR * PARCEL_BYTES // len(CHUNK) + 2 * MAX_IN_FLIGHT):
            await flooder.publish(topics.v2v("slow", "flooder"), CHUNK)
        await epc.publish(topics.down("slow"), b"answer")
        while await slow.receive() != (topics.down("slow"), b"answer"):
            pass

    broker.run(scenario)
    assert broker.log == ["slow, which reads too slowly, and misses V2V frames"]


def test_a_flood_to_a_busy_epc_takes_bounded_memory_and_only_its_own_turn(broker, monkeypatch, peak_mib):
    monkeypatch.setattr(session, "CAR_BYTES_PER_S", 10**12)  # as if many cars flooded
    monkeypatch.setattr(router, "MAX_FOR_EPC_BYTES", PARCEL_BYTES)
    flood = 40_000_000 // len(CHUNK)

    async def scenario():
        epc, honest, flooder = [await broker.dial(name) for name in (EPC, "honest", "flooder")]
        sent = []

        async def send_all():
            for _ in range(flood):
                sent.append(await flooder.publish(topics.up("flooder"), CHUNK))

        sending = asyncio.create_task(send_all())
        while len(sent) < PARCEL_BYTES // len(CHUNK):
            await asyncio.sleep(0.01)
        await asyncio.sleep(1)  # in which an unbounded queue would take much of the flood
        update = asyncio.create_task(honest.publish(topics.up("honest"), b"update"))
        senders = [(await epc.receive())[0] for _ in range(flood + 1)]
        await asyncio.gather(sending, update)
        assert senders.index(topics.up("honest")) < 100

    broker.run(scenario)
    assert broker.log == [] and peak_mib() < 10


def test_a_car_that_waits_for_the_epc_is_not_silent_and_goes_on_when_the_epc_is_gone(broker, monkeypatch):
    monkeypatch.setattr(router, "MAX_FOR_EPC_BYTES", 1)

    async def scenario():
        _, car = await broker.dial(EPC, 2), await broker.dial("car", 1)
        for _ in range(2 * MAX_IN_FLIGHT):
            await car.publish(topics.up("car"), b"update")

    broker.run(scenario)
    assert broker.log == ["epc, which was silent for 3 s"]


@pytest.mark.parametrize("payload", [b"", CHUNK], ids=["small", "large"])
def test_a_car_past_its_rate_is_slowed_down_and_loses_nothing(broker, monkeypatch, payload):
    assert 2 / min(pace.min_gap_s for pace in PACES.values()) <= session.CAR_BYTES_PER_S / LEAST_BYTES
    monkeypatch.setattr(session, "CAR_BYTES_PER_S", 5 * max(len(payload), LEAST_BYTES))

    async def scenario():
        epc, car = await broker.dial(EPC), await broker.dial("car")
        for _ in range(14):
            await car.publish(topics.up("car"), payload, qos=0)
        assert [await epc.receive() for _ in range(14)] == 14 * [(topics.up("car"), payload)]

    broker.run(scenario)
    assert broker.log == ["car, which sends too fast, and is slowed down"]


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"\x30\xff\xff\xff\x7f", "sent a packet of over 131,072 bytes"),
        (b"\x82\x81\x08", "sent a packet of over 1,024 bytes"),
        (b"\x30\xff\xff\xff\xff\xff", "sent a malformed packet"),
        (b"\x30\x03\x00\x09a", "sent a malformed packet"),
        (b"\x30\x03\x00\x01#", "sent a malformed packet"),
        (b"\x40\x00", "sent a malformed packet"),
        (b"\x34\x05\x00\x01a\x00\x01", "sent a kind of packet that the fleet does not use"),
        (b"\xf0\x00", "sent a kind of packet that the fleet does not use"),
    ],
)
def test_a_bad_packet_ends_its_connection_and_is_logged(broker, monkeypatch, data, fault):
    monkeypatch.setattr(listener, "CHECK_EVERY_S", 0.01)

    async def scenario():
        assert await (await broker.dial("car")).ask(data) is None

    broker.run(scenario)
    assert broker.log == [f"car, which {fault}"]


def test_a_car_that_dials_again_replaces_its_half_open_connection(broker):
    async def scenario():
        epc, old, new = [await broker.dial(name) for name in (EPC, "car", "car")]
        assert await old.next() is None
        await epc.publish(topics.down("car"), b"answer")
        assert (await new.next()).fixed_header.packet_type == PUBLISH

    broker.run(scenario)


def test_clients_that_never_finish_connecting_keep_no_car_out(broker, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTING", 4)
    monkeypatch.setattr(listener, "CONNECT_WITHIN_S", PATIENCE_S)

    async def scenario():
        idle = [
            broker.stack.enter_context(socket.create_connection(("127.0.0.1", broker.port), PATIENCE_S))
            for _ in range(10)
        ]
        assert await broker.dial("car")
        assert [each.recv(1) for each in idle[:7]] == 7 * [b""]
        monkeypatch.setattr(listener, "CONNECT_WITHIN_S", 0)
        assert [each.recv(1) for each in idle[7:]] == 3 * [b""]

    broker.run(scenario)
    assert broker.log == 10 * ["a client that did not finish connecting in time"]


def test_a_full_broker_says_so_and_keeps_room_for_the_epc(broker, monkeypatch):
    monkeypatch.setattr(listener, "raise_open_file_limit", lambda: 16)
    monkeypatch.setattr(listener, "SPARE_FILES", 12)

    async def scenario():
        admitted = [bool(await broker.dial(name)) for name in ("a", "b", "c", "a", EPC)]
        assert admitted == [True, True, False, True, True]

    broker.run(scenario)
    assert broker.log == ["c, which found no room within the limit of 16 open files (ulimit -Hn)"]
