"""The messages that wait for one client."""

import asyncio
from collections import deque
from typing import NamedTuple

from amqtt.mqtt.publish import PublishPacket

from epc_server.runtime.broker.tls_stream import TlsStream

MAX_IN_FLIGHT = 20  # unacknowledged, as in Mosquitto. So a ping's answer is never far behind
LEAST_BYTES = 4096  # what a smaller packet counts as, since handling it costs about as much


class MqttMessage(NamedTuple):
    topic: str
    payload: bytes
    qos: int

    @property
    def counted_bytes(self) -> int:
        return max(LEAST_BYTES, len(self.topic) + len(self.payload))


class SessionOutbox:
    """Sessions are clean, so nothing is sent twice, and a message is forgotten once it is written."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._messages: deque[MqttMessage] = deque()
        self._in_flight: set[int] = set()
        self._sendable, self._shrunk = asyncio.Event(), asyncio.Event()
        self._turn = asyncio.Lock()
        self._closed = False

    def put(self, message: MqttMessage) -> None:
        if not self._closed:
            self._messages.append(message)
            self.size_bytes += message.counted_bytes
            self._sendable.set()

    async def put_in_turn(self, message: MqttMessage, max_bytes: int) -> None:
        """Waits for room. Senders take turns, so one that floods gets no more than any other."""
        async with self._turn:
            while self.size_bytes >= max_bytes and not self._closed:
                self._shrunk.clear()
                await self._shrunk.wait()
            self.put(message)

    def acknowledge(self, packet_id: int) -> None:
        self._in_flight.discard(packet_id)
        self._sendable.set()

    def close(self) -> None:
        self._closed = True
        self._messages.clear()
        self._shrunk.set()

    async def send_to(self, stream: TlsStream) -> None:
        packet_id = 0
        while True:
            while not self._messages or len(self._in_flight) >= MAX_IN_FLIGHT:
                self._sendable.clear()
                await self._sendable.wait()
            topic, payload, qos = message = self._messages.popleft()
            self.size_bytes -= message.counted_bytes
            self._shrunk.set()
            if qos:
                packet_id = packet_id % 0xFFFF + 1
                self._in_flight.add(packet_id)
            packet = PublishPacket.build(topic, payload, packet_id if qos else None, False, qos, False)
            await stream.write(packet.to_bytes())
