"""Counts TCP payload from outside the programs that send it."""

import socket
import threading
import time
from contextlib import suppress

from fleetlink.config.address import BrokerAddress


class Tap:
    """A proxy in front of a port on loopback."""

    def __init__(self, port: int) -> None:
        self.calls = 0
        self._port = port
        self._passed: list[tuple[float, str, int]] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = BrokerAddress(*self._listener.getsockname())
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> "Tap":
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def bytes(self, way: str, from_s: float = 0, until_s: float = float("inf")) -> int:
        """`way` is `up` or `down`, and the times are the wall clock's."""
        return sum(size for at_s, went, size in self._passed if went == way and from_s < at_s <= until_s)

    def _accept(self) -> None:
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                self.calls += 1
                threading.Thread(target=self._join, args=[client], daemon=True).start()

    def _join(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            down = threading.Thread(target=self._pass_on, args=[server, client, "down"], daemon=True)
            down.start()
            self._pass_on(client, server, "up")
            down.join()

    def _pass_on(self, source: socket.socket, sink: socket.socket, way: str) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                self._passed.append((time.time(), way, len(data)))
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


def bytes_per_round(tap: Tap, closed_at_s: list[float], cars: int) -> dict[str, float]:
    """For one car, over the rounds between the first and the last of these ends."""
    car_rounds = cars * (len(closed_at_s) - 1)
    up, down = (tap.bytes(way, closed_at_s[0], closed_at_s[-1]) / car_rounds for way in ("up", "down"))
    return {"up": up, "down": down, "both": up + down}
