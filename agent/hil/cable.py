"""The one connection between the bench and a real unit, and what crosses it."""

import asyncio
import socket
import struct
from pathlib import Path, PurePosixPath
from typing import Literal

import msgspec

from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically

MAX_BYTES = 1 << 31  # a car's samples come in one piece
GONE_AFTER_S = 20
_LENGTH = struct.Struct("<Q")

Service = Literal["gpsd", "broker"]
Files = dict[str, bytes]
"""By their paths inside a unit's folder."""


class _Message(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """The tag is the first name that the class had, since a board may run an older release."""


class Join(_Message, frozen=True):
    secret: bytes


class Folder(_Message, frozen=True):
    files: Files


class SampleFiles(_Message, frozen=True, tag="Samples"):
    """They replace all that the unit has."""

    npz: dict[str, bytes]
    """By task."""


class Ready(_Message, frozen=True):
    board: str
    software: str


class Power(_Message, frozen=True):
    on: bool


class RadioFrame(_Message, frozen=True, tag="Frame"):
    frame: bytes


class Open(_Message, frozen=True):
    """The agent has made a TCP connection."""

    stream: int
    service: Service


class Data(_Message, frozen=True):
    stream: int
    data: bytes
    """Empty when the sender has closed the stream."""


class Logged(_Message, frozen=True):
    line: bytes


class Finish(_Message, frozen=True):
    pass


class Result(_Message, frozen=True):
    round: int
    encoder_sha256: str
    files: Files
    """Its models and decoders, for the bench to score."""


class Failed(_Message, frozen=True):
    reason: str


Message = (
    Join | Folder | SampleFiles | Ready | Power | RadioFrame | Open | Data | Logged | Finish | Result | Failed
)


class Unplugged(UserError):
    """The other end is gone, or cannot be understood."""


class Cable:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        # The kernel notices a pulled plug, and never mistakes a busy process for one.
        connection = writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, GONE_AFTER_S // 4)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, GONE_AFTER_S // 4)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, GONE_AFTER_S * 1000)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, message: Message) -> None:
        if not self._writer.is_closing():
            body = msgspec.msgpack.encode(message)
            self._writer.write(_LENGTH.pack(len(body)) + body)

    async def receive(self, max_bytes: int = MAX_BYTES) -> Message:
        try:
            [size] = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
            if size > max_bytes:
                raise Unplugged(f"it sent {size} bytes at once, and the limit is {max_bytes}")
            message: Message = msgspec.msgpack.decode(await self._reader.readexactly(size), type=Message)
        except asyncio.IncompleteReadError:
            raise Unplugged("it closed the connection") from None
        except OSError as error:
            raise Unplugged(error.strerror or "the connection broke") from None
        except msgspec.DecodeError:
            raise Unplugged("it runs another release. Install the same one on both") from None
        return message

    def close(self) -> None:
        self._writer.close()


def read_files(home: Path, *folders: Path) -> Files:
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(home)): path.read_bytes() for path in paths}


def write_files(home: Path, files: Files) -> None:
    for name, content in files.items():
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise Unplugged(f"it sent the file {name!r}, which is outside the unit's folder")
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(home / name, content, 0o600)
