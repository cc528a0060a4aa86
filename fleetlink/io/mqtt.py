"""An MQTT connection that comes back by itself, and tells a core what happens as events."""

import asyncio
import random
import secrets
import socket
import ssl
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from fleetlink.config.address import CLUSTERED, BrokerAddress
from fleetlink.io.paho_loop import PahoLoop
from fleetlink.protocol.events import Connected, Delivered, Disconnected, Event
from fleetlink.transport import topics

KEEP_ALIVE_S = 30  # a half-open connection is noticed within twice this
FIRST_RETRY_S, MAX_RETRY_S = 0.5, 15.0
MAX_QUEUED_BYTES = 64 << 20  # going out: many times what a head keeps for the EPC
FLEET_QUEUED_BYTES = 512 << 20  # a round's acknowledgements for a million cars
ENTRY_BYTES = 200  # what it takes to queue a message, beside its payload
MAX_IN_PAHO = 256  # messages; it takes kilobytes to hold one, so the rest wait here
MAX_IN_FLIGHT = 20  # of those, so that on a slow line a ping is never far behind
MAX_UNWRITTEN_BYTES = 64 << 10  # three seconds of a poor cellular link
FILTERS_AT_ONCE = 8  # in one packet, as hosted brokers allow
_PACKET_HEADER_BYTES = 52  # IPv4, and TCP with timestamps
_TCP_INFO = struct.Struct("=128xQII56xQ")  # linux/tcp.h: bytes_received, segs_out, segs_in, bytes_sent


class MqttLink:
    """Each connection has a new client and a clean session, so nothing queues up while offline."""

    def __init__(
        self,
        broker: BrokerAddress,
        name: str,
        tls: ssl.SSLContext,
        tell: Callable[[Event], object],
        serves_fleet: bool = False,
    ) -> None:
        """A link that `serves_fleet` has a fast line to the broker, and answers for every car to send."""
        self._max_queued_bytes = FLEET_QUEUED_BYTES if serves_fleet else MAX_QUEUED_BYTES
        self._in_flight = 0 if serves_fleet else MAX_IN_FLIGHT  # 0 is all that paho holds
        self._queued_bytes = 0
        self._broker = broker
        # NATS lets any car take any client's id, which throws that client off. So ours cannot be guessed.
        self._client_id = secrets.token_hex(11) if broker.nodes else name
        self._tls = tls
        self._tell = tell
        self._client: paho.Client | None = None
        self._backlog: deque[tuple[str, bytes]] = deque()
        self._unwritten_bytes = 0
        self._earlier_bytes = (0, 0)
        self._current_bytes = (0, 0)
        self._allowed, self._stir = asyncio.Event(), asyncio.Event()
        self._ended = False
        self._reading = True
        self._allowed.set()
        self.problem: str | None = None
        tls.sslsocket_class = _noting_handshakes(self._note_bytes)

    @property
    def connected(self) -> bool:
        return self._client is not None

    @property
    def queued(self) -> int:
        """How many messages wait for their turn to go out."""
        return len(self._backlog)

    def allow(self, allowed: bool) -> None:
        """False ends the connection, and no other is tried until True."""
        if allowed:
            self._allowed.set()
        else:
            self._allowed.clear()
            self._ended = True
            self._stir.set()

    def publish(self, topic: str, payload: bytes) -> None:
        if self._client is None or self._ended:
            return
        if self._queued_bytes >= self._max_queued_bytes:
            self.problem = f"the broker at {self._broker} takes messages too slowly, so some are dropped"
            return
        self._backlog.append((topic, payload))
        self._queued_bytes += ENTRY_BYTES + len(payload)
        if len(self._backlog) == 1:
            self._feed()

    def subscribe(self, topic: str, wanted: bool) -> None:
        if self._client is not None and wanted:
            self._client.subscribe(topic, _qos(topic, self._broker))
        elif self._client is not None:
            self._client.unsubscribe(topic)

    def subscribe_all(self, filters: Sequence[str]) -> None:
        if self._client is None:
            return
        for start in range(0, len(filters), FILTERS_AT_ONCE):
            self._client.subscribe(
                [(each, _qos(each, self._broker)) for each in filters[start : start + FILTERS_AT_ONCE]]
            )

    def read_on(self, reading: bool) -> None:
        """While False, what comes waits at the broker. Messages still go out."""
        self._reading = reading
        self._stir.set()

    def bytes_up_and_down(self) -> tuple[int, int]:
        """By the kernel's count, with TLS, headers and retransmissions."""
        current = (self._client and _carried(self._client.socket())) or self._current_bytes
        return self._earlier_bytes[0] + current[0], self._earlier_bytes[1] + current[1]

    async def run(self) -> None:
        retry_s = FIRST_RETRY_S
        while await self._allowed.wait():
            began_s = time.monotonic()
            await self.run_once()
            if time.monotonic() - began_s > KEEP_ALIVE_S:
                retry_s = FIRST_RETRY_S
            await asyncio.sleep(retry_s * random.uniform(0.5, 1.5))
            retry_s = min(2 * retry_s, MAX_RETRY_S)

    def _feed(self) -> None:
        while self._backlog and self._client is not None:
            if self._broker.nodes and not self._has_room(self._client):
                return
            topic, payload = self._backlog[0]
            if self._client.publish(topic, payload, _qos(topic, self._broker)).rc == paho.MQTT_ERR_QUEUE_SIZE:
                return
            self._backlog.popleft()
            self._queued_bytes -= ENTRY_BYTES + len(payload)
            if not self._backlog:
                self.problem = None

    def _has_room(self, client: paho.Client) -> bool:
        """paho sets no limit at QoS 0, and on a slow line a ping must not wait behind all that we have."""
        held = self._unwritten_bytes if client.want_write() else 0
        if held < MAX_UNWRITTEN_BYTES:
            self._unwritten_bytes = held + len(self._backlog[0][1])
        return held < MAX_UNWRITTEN_BYTES

    def _note_bytes(self, connection: Any) -> None:
        self._current_bytes = _carried(connection) or self._current_bytes

    async def run_once(self) -> None:
        """One connection. Whatever ends it, `problem` then says what."""
        self._ended = False
        client = paho.Client(CallbackAPIVersion.VERSION2, self._client_id, reconnect_on_failure=False)
        client.tls_set_context(self._tls)
        client.max_queued_messages_set(MAX_IN_PAHO)
        client.max_inflight_messages_set(self._in_flight)
        try:
            await _dial(client, self._broker)
        except Exception as error:
            self.problem = _explain(error, self._broker)
        else:
            with closing(PahoLoop(client, self._stir, self._note_bytes)) as network:
                self.problem = f"the broker at {self._broker} {await self._converse(client, network)}"
        finally:
            was_connected, self._earlier_bytes = self.connected, self.bytes_up_and_down()
            self._client, self._current_bytes = None, (0, 0)
            self._backlog.clear()
            self._queued_bytes = 0
        if was_connected:
            self._tell(Disconnected())

    async def _converse(self, client: paho.Client, network: PahoLoop) -> str:
        """Returns how the broker ended it. The core is told outside paho, so that its faults get out."""
        arrived: deque[ReasonCode | Delivered] = deque()
        client.on_connect = lambda _client, _data, _flags, reason, _properties: arrived.append(reason)
        client.on_subscribe = lambda _client, _data, _id, reasons, _properties: arrived.extend(
            reason for reason in reasons if reason.is_failure
        )
        client.on_message = lambda _client, _data, got: arrived.append(
            Delivered(got.topic, bytes(got.payload))
        )
        while network.open and not self._ended:
            try:
                await network.step(arrived, lambda: self._reading)
            except Exception as error:  # paho lets some malformed packets raise
                return f"sent what the MQTT client cannot read ({error!r})"
            while arrived and not self._ended:
                if isinstance(event := arrived.popleft(), Delivered):
                    self._tell(event)
                elif event.is_failure and self.connected:
                    return "refuses a subscription. If it is NATS, its address must start with " + CLUSTERED
                elif event.is_failure:
                    return f"refuses this identity ({event})"
                else:
                    self._client, self.problem = client, None
                    self._tell(Connected())
            self._feed()
        return (
            "closed the connection: "
            "it stopped, the link broke, or this identity is revoked or in use elsewhere"
        )


async def _dial(client: paho.Client, broker: BrokerAddress) -> None:
    """In a thread, because a look-up or a handshake can block for long, and must not delay a stop."""
    dialled: Future[None] = Future()
    dialled.set_running_or_notify_cancel()

    def connect() -> None:
        for host in random.sample(broker.hosts, len(broker.hosts)):  # which spreads the cars over the nodes
            try:
                client.connect(host, broker.port, KEEP_ALIVE_S)
            except Exception as error:
                failure = error
            else:
                return dialled.set_result(None)
        dialled.set_exception(failure)

    client.on_socket_open = lambda _client, _data, opened: _send_at_once(opened)
    threading.Thread(target=connect, daemon=True).start()
    try:
        await asyncio.wrap_future(dialled)
    except asyncio.CancelledError:
        dialled.add_done_callback(lambda _: client.disconnect())
        raise


def _qos(topic: str, broker: BrokerAddress) -> int:
    """Frames may be lost, as on a radio. So may the rest, which is sent again until it is answered.

    NATS keeps each subscription of QoS 1 on one node, and it falls silent for good if that node dies.
    """
    return 0 if broker.nodes or topic.startswith(topics.V2V) else 1


def _send_at_once(connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _noting_handshakes(note: Callable[[ssl.SSLSocket], None]) -> type[ssl.SSLSocket]:
    """paho never shows the socket of a handshake that fails, yet each costs kilobytes."""

    class Socket(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            try:
                super().do_handshake(block)
            finally:
                note(self)

    return Socket


def _carried(connection: Any) -> tuple[int, int] | None:
    try:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    except (OSError, AttributeError):  # paho has closed it
        return None
    received, packets_out, packets_in, sent = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
    return sent + packets_out * _PACKET_HEADER_BYTES, received + packets_in * _PACKET_HEADER_BYTES


def _explain(error: Exception, broker: BrokerAddress) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the broker at {broker} is another fleet's, or has another host name ({error.verify_message})"
    return f"the broker at {broker} cannot be reached ({getattr(error, 'strerror', None) or error})"
