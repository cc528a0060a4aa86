"""Accepts connections, and gives a session to those of the fleet's own clients."""

import asyncio
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from amqtt.mqtt.connect import ConnectPacket

from epc_server.runtime.broker.packets import UNEXPECTED, read_packet
from epc_server.runtime.broker.router import Router
from epc_server.runtime.broker.session import Session
from epc_server.runtime.broker.tls_stream import TlsStream
from fleetlink.errors import Refused, UserError
from fleetlink.io.open_files import raise_open_file_limit
from fleetlink.transport import topics

CONNECT_WITHIN_S = 10.0  # a handshake is three round trips, also on a poor cellular link
CHECK_EVERY_S = 0.5  # so a revoked car is gone within a second
MAX_CONNECTING = 1024  # a second of handshakes at full speed. Beyond that, the oldest makes way
SPARE_FILES = 128  # for the EPC's store, log and dashboard
_MQTT_3_1_1 = 4
_TLS_CAUSES = {
    "TLSV1_ALERT_UNKNOWN_CA": "a unit that was enrolled for another fleet",
    "CERTIFICATE_VERIFY_FAILED": "a certificate that is not of this fleet's cars",
    "PEER_DID_NOT_RETURN_A_CERTIFICATE": "a client without a certificate",
    "SSLV3_ALERT_BAD_CERTIFICATE": "a unit that dials another host name than the broker's certificate has",
}


class Listener:
    def __init__(
        self,
        tls: ssl.SSLContext,
        router: Router,
        is_revoked: Callable[[str], bool],
        complain: Callable[[str], None],
    ) -> None:
        self._tls = tls
        self._router = router
        self._is_revoked = is_revoked
        self._complain = complain
        self._max_files = raise_open_file_limit()
        self._max_connecting = min(MAX_CONNECTING, self._max_files // 8)
        self._tasks: set[asyncio.Task[None]] = set()
        self._connecting_since_s: dict[asyncio.Task[None], float] = {}
        self._sessions: dict[str, Session] = {}

    async def serve(self, listening: socket.socket, stop: threading.Event) -> None:
        accepting = asyncio.create_task(self._accept(listening))
        while not stop.is_set() and not accepting.done():
            await asyncio.sleep(CHECK_EVERY_S)
            for task, since_s in list(self._connecting_since_s.items()):
                if time.monotonic() - since_s > CONNECT_WITHIN_S:
                    self._give_up_on(task)
            for name, session in self._sessions.items():
                session.check_keep_alive()
                if self._is_revoked(name):
                    session.cut_off("is revoked")
        if accepting.done():
            accepting.result()

    async def _accept(self, listening: socket.socket) -> None:
        while True:
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(listening)
            except OSError as error:
                self._complain(f"a connection that could not be accepted ({error.strerror})")
                await asyncio.sleep(CHECK_EVERY_S)
                continue
            if len(self._connecting_since_s) >= self._max_connecting:
                self._give_up_on(next(iter(self._connecting_since_s)))
            task = asyncio.create_task(self._attend(accepted))
            self._connecting_since_s[task] = time.monotonic()
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            await asyncio.sleep(0)  # or a queue of new connections would starve the open ones

    def _give_up_on(self, task: asyncio.Task[None]) -> None:
        del self._connecting_since_s[task]
        task.cancel()
        self._complain("a client that did not finish connecting in time")

    async def _attend(self, accepted: socket.socket) -> None:
        task, stream, name, session = asyncio.current_task(), None, "", None
        assert task is not None
        try:
            stream = TlsStream(accepted, self._tls)
            name = await stream.handshake()
            session = await self._admit(name, stream)
            del self._connecting_since_s[task]
            await session.run()
        except Refused as fault:
            self._complain(f"{name}, which {fault}")
        except ssl.SSLError as error:
            if error.errno == ssl.SSL_ERROR_SSL and session is None:
                self._complain(_TLS_CAUSES.get(error.reason, f"a failed TLS handshake ({error.reason})"))
        except (OSError, EOFError):
            pass  # it broke off, as cars do
        finally:
            (stream or accepted).close()
            self._connecting_since_s.pop(task, None)
            if session is not None and self._sessions.get(name) is session:
                del self._sessions[name]

    async def _admit(self, name: str, stream: TlsStream) -> Session:
        packet = await read_packet(stream)
        if not isinstance(packet, ConnectPacket):
            raise Refused(UNEXPECTED)
        full = len(self._sessions) + self._max_connecting + SPARE_FILES >= self._max_files
        objections = {
            "is revoked": self._is_revoked(name),
            "does not speak MQTT 3.1.1": packet.proto_level != _MQTT_3_1_1,
            "gave another's name": packet.client_id != name,
            "asked for a will or a lasting session": packet.will_flag or not packet.clean_session_flag,
            f"found no room within the limit of {self._max_files:,} open files (ulimit -Hn)": (
                full and name not in topics.SERVERS and name not in self._sessions
            ),
        }
        if objection := next((text for text, holds in objections.items() if holds), None):
            raise Refused(objection)
        if name in self._sessions:
            self._sessions[name].end()
        self._sessions[name] = Session(name, stream, packet.keep_alive, self._router, self._complain)
        return self._sessions[name]


@contextmanager
def embedded_broker(
    bind: str,
    port: int,
    tls: ssl.SSLContext,
    is_revoked: Callable[[str], bool],
    complain: Callable[[str], None] = lambda _: None,
    max_parcel_bytes: Callable[[], int] = lambda: 1 << 20,
) -> Iterator[None]:
    """In a thread of its own, so that closing a round delays no car's packets."""
    listener, stop = Listener(tls, Router(max_parcel_bytes), is_revoked, complain), threading.Event()
    with _listen(bind, port) as listening:
        thread = threading.Thread(target=lambda: asyncio.run(listener.serve(listening, stop)), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(timeout=5)


def _listen(bind: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(bind or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, *_, address = min(found)  # IPv4, where a name has both
        listening = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        advice = "Stop what uses the port, or change [broker] in epc.toml."
        raise UserError(
            f"the broker cannot listen on {bind} port {port}: {error.strerror}. {advice}"
        ) from None
    listening.setblocking(False)
    return listening
