"""Drives a paho client's socket from asyncio, through paho's interface for an external event loop.

paho's own thread calls select(), which fails on a descriptor above 1,023. The thread then ends silently.
"""

import asyncio
import socket
from collections.abc import Callable, Sized
from typing import Any

from paho.mqtt import client as paho

TICK_S = 1.0  # for the keep-alive, as in paho's own loop
PACKETS_AT_ONCE = 64  # in one step; at most 8 MB


class PahoLoop:
    """It reads only in `step`, so what a busy caller has not yet taken stays with the broker."""

    def __init__(self, client: paho.Client, stir: asyncio.Event, before_close: Callable[[Any], None]) -> None:
        """The client has just connected. Setting `stir` ends the wait in `step`."""
        self._client = client
        self._stir = stir
        self._reading = True
        self._before_close = before_close
        self._loop = loop = asyncio.get_running_loop()
        self._socket: Any = client.socket()
        self._tick()
        client.on_socket_register_write = lambda *_: stir.set()
        client.on_socket_close = lambda *_: self._let_go()
        if self._socket is not None:
            loop.add_reader(self._socket, stir.set)

    @property
    def open(self) -> bool:
        return self._socket is not None

    async def step(self, arrived: Sized, may_read: Callable[[], bool]) -> None:
        """It reads on for as long as the client's callbacks add to `arrived`."""
        await asyncio.sleep(0)  # a steady stream of packets must not starve the loop's other work
        await self._stir.wait()
        self._stir.clear()
        if (reading := may_read()) != self._reading and self.open:
            self._reading = reading
            if reading:
                self._loop.add_reader(self._socket, self._stir.set)
            else:
                self._loop.remove_reader(self._socket)
        before = -1
        while reading and before < len(arrived) < PACKETS_AT_ONCE:
            before = len(arrived)
            self._client.loop_read()
        if self._client.want_write():
            self._cork(True)
            self._client.loop_write()
            self._cork(False)
        self._client.loop_misc()
        if self.open:
            if self._client.want_write():
                self._loop.add_writer(self._socket, self._stir.set)
            else:
                self._loop.remove_writer(self._socket)
            if reading and self._socket.pending():  # already decrypted, so the descriptor does not show it
                self._stir.set()

    def close(self) -> None:
        self._timer.cancel()
        self._client.disconnect()
        self._client.loop_write()
        if (stalled := self._socket) is not None:
            self._let_go()
            stalled.close()
        self._client.on_socket_close = None

    def _cork(self, corked: bool) -> None:
        """paho writes each packet by itself. This way they share segments, and wake the broker once."""
        if self.open:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, corked)

    def _tick(self) -> None:
        self._stir.set()
        self._timer: asyncio.TimerHandle = self._loop.call_later(TICK_S, self._tick)

    def _let_go(self) -> None:
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._before_close(self._socket)
        self._socket = None
