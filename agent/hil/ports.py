"""Where the agent finds gpsd, its broker and its radio. All are on the board's own loopback interface."""

import asyncio
import itertools
import socket
import struct
from collections import deque
from contextlib import ExitStack, suppress
from functools import partial
from typing import get_args

from agent.hil.cable import Cable, Data, Open, RadioFrame, Service
from agent.runtime.v2v import UdpLink
from fleetlink.protocol.events import Heard

LOOPBACK = "127.0.0.1"
READ_BYTES = 16384
_ECHOES = 256  # more frames than a socket's buffer holds


class Ports:
    def __init__(self, cable: Cable, stack: ExitStack) -> None:
        self._cable = cable
        self._stack = stack
        self._streams: dict[int, asyncio.StreamWriter] = {}
        self._numbers = itertools.count()
        self._echoes: deque[bytes] = deque(maxlen=_ECHOES)
        # While this is bound, no other unit on this machine draws the same port and hears us past the bench.
        reserved = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        reserved.bind((LOOPBACK, 0))
        self._udp_port = reserved.getsockname()[1]
        self.radio = UdpLink("lo", self._udp_port, self._heard)

    async def open(self, radio: bool) -> list[str]:
        """Returns the settings that lead an agent here."""
        ports = {}
        for service in get_args(Service):
            server = await asyncio.start_server(partial(self._carry, service), LOOPBACK, 0)
            self._stack.callback(server.close)
            ports[service] = server.sockets[0].getsockname()[1]
        return [
            f"position.source=gpsd://{LOOPBACK}:{ports['gpsd']}",
            f"uplink.broker=mqtts://{LOOPBACK}:{ports['broker']}",
            *([f"v2v.link=udp://lo:{self._udp_port}"] if radio else []),
        ]

    def deliver(self, message: RadioFrame | Data) -> None:
        if isinstance(message, RadioFrame):
            self._echoes.append(message.frame)
            self.radio.send(message.frame)
        elif (writer := self._streams.get(message.stream)) and not writer.is_closing():
            writer.write(message.data) if message.data else _reset(writer)

    def _heard(self, heard: Heard) -> None:
        if heard.frame in self._echoes:  # multicast comes back to its sender too
            self._echoes.remove(heard.frame)
        else:
            self._cable.send(RadioFrame(heard.frame))

    async def _carry(
        self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        stream = next(self._numbers)
        self._streams[stream] = writer
        self._cable.send(Open(stream, service))
        with suppress(OSError, asyncio.CancelledError):  # asyncio would print a cancelled handler's traceback
            while data := await reader.read(READ_BYTES):
                self._cable.send(Data(stream, data))
        self._streams.pop(stream).close()
        self._cable.send(Data(stream, b""))


def _reset(writer: asyncio.StreamWriter) -> None:
    """After a polite close, the agent would blame TLS for a link that is only down."""
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()
