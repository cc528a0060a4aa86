"""One admitted client: its packets, its rate and its keep-alive."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from amqtt.mqtt import packet as kinds
from amqtt.mqtt.connack import CONNECTION_ACCEPTED, ConnackPacket
from amqtt.mqtt.pingresp import PingRespPacket
from amqtt.mqtt.puback import PubackPacket
from amqtt.mqtt.suback import SubackPacket
from amqtt.mqtt.unsuback import UnsubackPacket
from paho.mqtt.client import topic_matches_sub

from epc_server.runtime.broker.outbox import LEAST_BYTES, MqttMessage, SessionOutbox
from epc_server.runtime.broker.packets import UNEXPECTED, read_packet
from epc_server.runtime.broker.router import Router
from epc_server.runtime.broker.tls_stream import TlsStream
from fleetlink.errors import Refused
from fleetlink.io.mqtt import KEEP_ALIVE_S
from fleetlink.transport import topics

MAX_KEEP_ALIVE_S = 2 * KEEP_ALIVE_S  # the usual default of other clients; also for one that asks for none
GRACE = 1.5  # keep-alives of silence, by MQTT 3.1.1, 3.1.2.10
# A good LTE uplink. It is also 1,000 small packets a second, twice the frames of the fastest V2V pace.
CAR_BYTES_PER_S = 1000 * LEAST_BYTES
BURST_S = 2.0  # what a car may send at once, so that ordinary parcels never wait
_SUBSCRIPTION_FAILED = 0x80


class Session:
    """Built in the task that will run it."""

    def __init__(
        self, name: str, stream: TlsStream, keep_alive_s: int, router: Router, complain: Callable[[str], None]
    ) -> None:
        self.name = name
        self.outbox = SessionOutbox()
        self._stream = stream
        self._patience_s = GRACE * min(keep_alive_s or MAX_KEEP_ALIVE_S, MAX_KEEP_ALIVE_S)
        self._router = router
        self._complain = complain
        self._faults: set[str] = set()
        self._filters: set[str] = set()
        self._task = asyncio.current_task()
        self._paid_until_s = 0.0
        self._held_back = False

    def complain(self, fault: str) -> None:
        """Once for a connection, so that a flood crowds nothing out of the log."""
        if fault not in self._faults:
            self._faults.add(fault)
            self._complain(f"{self.name}, which {fault}")

    def cut_off(self, fault: str) -> None:
        self.complain(fault)
        self.end()

    def end(self) -> None:
        assert self._task is not None
        self._task.cancel()

    def check_keep_alive(self) -> None:
        if not self._held_back and time.monotonic() - self._stream.heard_at_s > self._patience_s:
            self.cut_off(f"was silent for {self._patience_s:g} s")

    async def run(self) -> None:
        await self._stream.write(ConnackPacket.build(0, CONNECTION_ACCEPTED).to_bytes())
        sending = asyncio.create_task(self._send())
        try:
            while (packet := await read_packet(self._stream)).fixed_header.packet_type != kinds.DISCONNECT:
                self._held_back = True  # while we do not read, its silence is not its fault
                await self._keep_to_rate(packet.fixed_header.remaining_length)
                answer = await self._handle(packet)
                self._held_back, self._stream.heard_at_s = False, time.monotonic()
                if answer is not None:
                    await self._stream.write(answer.to_bytes())
        finally:
            sending.cancel()
            self.outbox.close()
            for topic_filter in self._filters:
                self._router.unsubscribe(self, topic_filter)

    async def _send(self) -> None:
        with suppress(OSError):  # reading fails too, and ends the session
            await self.outbox.send_to(self._stream)

    async def _keep_to_rate(self, size_bytes: int) -> None:
        """A token bucket. TCP makes the car wait, so a parcel of any size arrives whole."""
        now_s = time.monotonic()
        if self.name not in topics.SERVERS:
            cost_s = max(size_bytes, LEAST_BYTES) / CAR_BYTES_PER_S
            self._paid_until_s = max(self._paid_until_s, now_s - BURST_S) + cost_s
        if self._paid_until_s > now_s:
            self.complain("sends too fast, and is slowed down")
        await asyncio.sleep(max(0.0, self._paid_until_s - now_s))  # even 0 gives the others their turn

    async def _handle(self, packet: Any) -> Any:
        """Returns the packet that answers it, if one does."""
        match packet.fixed_header.packet_type:
            case kinds.PUBLISH if packet.qos <= 1:
                await self._publish(MqttMessage(packet.topic_name, packet.data, packet.qos))
                return PubackPacket.build(packet.packet_id) if packet.qos else None
            case kinds.PUBACK:
                self.outbox.acknowledge(packet.packet_id)
                return None
            case kinds.SUBSCRIBE:
                granted = [self._subscribe(*wish) for wish in packet.payload.topics]
                return SubackPacket.build(packet.variable_header.packet_id, granted)
            case kinds.UNSUBSCRIBE:
                for topic_filter in packet.payload.topics:
                    self._router.unsubscribe(self, topic_filter)
                return UnsubackPacket.build(packet.variable_header.packet_id)
            case kinds.PINGREQ:
                return PingRespPacket.build()
        raise Refused(UNEXPECTED)

    async def _publish(self, message: MqttMessage) -> None:
        if any(topic_matches_sub(pattern, message.topic) for pattern in topics.writable(self.name)):
            await self._router.route(message)
        else:  # MQTT 3.1.1 has no way to say no
            self.complain("published to a topic that is not its own")

    def _subscribe(self, topic_filter: str, qos: int) -> int:
        of_one_car = self.name in topics.SERVERS and topic_matches_sub(topics.up("+"), topic_filter)
        if topic_filter not in topics.readable(self.name) and not of_one_car:
            self.complain("subscribed to a topic that is not its own")
            return _SUBSCRIPTION_FAILED
        self._filters.add(topic_filter)
        self._router.subscribe(self, topic_filter, min(qos, 1))
        return min(qos, 1)
