"""Typed msgpack, for links and for stored state."""

import functools
import hashlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from fleetlink.errors import Refused

WIRE_FORMAT = b"\x02"
"""The first byte of every V2V frame and MQTT payload."""

NAME_PATTERN = r"\A[A-Za-z0-9][A-Za-z0-9_.-]{0,31}\Z"  # safe in a topic, a path and a certificate
Name = Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)]
Number = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Magnitude = Annotated[float, msgspec.Meta(ge=0, le=1e30)]  # neither NaN nor infinite
Text = Annotated[str, msgspec.Meta(max_length=300)]
Id = Annotated[bytes, msgspec.Meta(min_length=12, max_length=12)]
Bytes32 = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
Stored = Mapping[str, bytes]

T = TypeVar("T")


class Message(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """Fields travel by position, so a new one goes last and has a default. Older readers pass over it."""


pack = msgspec.msgpack.encode


def unpack(data: bytes, kind: type[T]) -> T:
    result: T = unpack_one_of(data, kind)
    return result


def unpack_one_of(data: bytes, union: Any) -> Any:
    try:
        return _decoder(union).decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Refused("malformed message") from None


@functools.cache
def _decoder(kind: Any) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(kind)


class OtherFormat(Refused):
    pass


def strip_format(data: bytes) -> bytes:
    if not data.startswith(WIRE_FORMAT):
        raise OtherFormat("unknown wire format: the sender runs another release, or is not of a fleet")
    return data[len(WIRE_FORMAT) :]


def content_id(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:12]


def keys_under(stored: Stored, prefix: str) -> list[str]:
    """In order. A store with an index is asked, since a fleet's record adds a key with every round."""
    search = getattr(stored, "keys_under", None)
    return search(prefix) if search else sorted(key for key in stored if key.startswith(prefix))


def stored_under(stored: Stored, prefix: str) -> Iterator[tuple[str, bytes]]:
    """The keys below `prefix`, without it, and their values, in key order."""
    for key in keys_under(stored, prefix):
        yield key.removeprefix(prefix), stored[key]
