"""A server's TLS socket under asyncio, with no buffer of its own.

asyncio's TLS transport takes 256 KiB per connection, even a stranger's, and hides why a handshake failed.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

MAX_UNSENT_BYTES = 64 * 1024  # in the kernel, where a ping's answer cannot overtake them
_TCP_NOTSENT_LOWAT = 25  # linux/tcp.h; not every build of Python names it

T = TypeVar("T")


class TlsStream:
    """One task may read while another writes."""

    def __init__(self, accepted: socket.socket, tls: ssl.SSLContext) -> None:
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        accepted.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES)
        self._socket = tls.wrap_socket(accepted, server_side=True, do_handshake_on_connect=False)
        self._loop, self._descriptor = asyncio.get_running_loop(), self._socket.fileno()
        self._ready = asyncio.Event()
        self._writing = asyncio.Lock()
        self.heard_at_s = time.monotonic()

    async def handshake(self) -> str:
        """Returns the name in the client's certificate."""
        await self._when_ready(self._socket.do_handshake)
        certificate = self._socket.getpeercert()
        assert certificate is not None  # the context demands one
        return str(
            next(pair[1] for part in certificate["subject"] for pair in part if pair[0] == "commonName")
        )

    async def read(self, size_bytes: int) -> bytes:
        data = bytearray()
        while len(data) < size_bytes:
            if not (more := await self._when_ready(partial(self._socket.recv, size_bytes - len(data)))):
                raise EOFError
            data += more
            self.heard_at_s = time.monotonic()
        return bytes(data)

    async def write(self, data: bytes) -> None:
        async with self._writing:
            rest = memoryview(data)
            while rest:
                rest = rest[await self._when_ready(partial(self._socket.send, rest)) :]

    def close(self) -> None:
        self._loop.remove_reader(self._descriptor)
        self._loop.remove_writer(self._descriptor)
        self._socket.close()

    async def _when_ready(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except ssl.SSLWantReadError:
                self._loop.add_reader(self._descriptor, self._wake, self._loop.remove_reader)
            except ssl.SSLWantWriteError:
                self._loop.add_writer(self._descriptor, self._wake, self._loop.remove_writer)
            self._ready.clear()
            await self._ready.wait()

    def _wake(self, stop_watching: Callable[[int], object]) -> None:
        stop_watching(self._descriptor)
        self._ready.set()
