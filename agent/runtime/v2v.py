"""V2V as UDP multicast, on one named interface and no other."""

import asyncio
import errno
import socket
import struct
from collections.abc import Callable

from fleetlink.protocol.events import Heard
from fleetlink.transport.frames import MAX_FRAME_BYTES
from fleetlink.transport.transfer import V2V_CHUNK_BYTES

GROUP = "239.255.80.11"  # administratively scoped (RFC 2365), and sent with a TTL of 1
CHECK_EVERY_S = 2.0
# Waking up costs more than a frame does, so frames are read in batches. Chunks would fill the buffer sooner.
REST_S, REST_AFTER_CHUNKS_S = 0.12, 0.05
HEADER_BYTES = 28  # IPv4 and UDP
_IP_MULTICAST_ALL = 49  # linux/in.h; Python does not name it
_FRAMES_PER_WAKE = 64  # so that a flood cannot starve the timers


def _receive(opened: socket.socket) -> bytes | None:
    try:
        return opened.recv(MAX_FRAME_BYTES + 1)
    except OSError:
        return None


class UdpLink:
    """Keeps trying while the interface is missing, and follows it when it is made anew."""

    def __init__(self, interface: str, port: int, tell: Callable[[Heard], object]) -> None:
        self._interface = interface
        self._port = port
        self._tell = tell
        self._socket: socket.socket | None = None
        self.problem: str | None = None
        self.bytes_sent = 0

    def send(self, frame: bytes) -> None:
        if self._socket is None:
            return
        try:
            self.bytes_sent += self._socket.sendto(frame, (GROUP, self._port)) + HEADER_BYTES
            self.problem = None
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.ENOBUFS):  # a full queue is only a lost frame
                self._note(error)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                index = socket.if_nametoindex(self._interface)
                with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as opened:
                    self._join(opened, index)
                    self._socket, self.problem = opened, None
                    self._read(opened)
                    try:
                        while socket.if_nametoindex(self._interface) == index:
                            await asyncio.sleep(CHECK_EVERY_S)
                    finally:
                        self._socket = None
                        loop.remove_reader(opened)
            except OSError as error:
                self._note(error)
                await asyncio.sleep(CHECK_EVERY_S)

    def _join(self, opened: socket.socket, index: int) -> None:
        membership = struct.pack("4s4si", socket.inet_aton(GROUP), bytes(4), index)
        opened.setblocking(False)
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # several agents may share `lo`
        opened.setsockopt(socket.IPPROTO_IP, _IP_MULTICAST_ALL, 0)  # hear only the interface joined below
        opened.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        opened.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, membership)
        opened.bind((GROUP, self._port))

    def _read(self, opened: socket.socket) -> None:
        """By the clock while frames keep coming. In silence it waits for the socket."""
        if opened is not self._socket:
            return
        loop = asyncio.get_running_loop()
        sizes: list[int] = []
        loop.remove_reader(opened)
        while len(sizes) < _FRAMES_PER_WAKE and (frame := _receive(opened)) is not None:
            sizes.append(len(frame))
            self._tell(Heard(frame))
        if not sizes:
            loop.add_reader(opened, self._read, opened)
        elif len(sizes) == _FRAMES_PER_WAKE:
            loop.call_soon(self._read, opened)
        else:
            loop.call_later(
                REST_S if max(sizes) < V2V_CHUNK_BYTES else REST_AFTER_CHUNKS_S, self._read, opened
            )

    def _note(self, error: OSError) -> None:
        self.problem = f"the V2V interface {self._interface}: {error.strerror or error}"
