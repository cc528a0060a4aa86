"""A record as it is read: from the EPC's store, or from the file of an archived trial."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from epc_server.record.chain import FLEET_KEY, RECORD, entry_key
from fleetlink.errors import Refused
from fleetlink.security.identity import Card
from fleetlink.wire import Bytes32, Message, Stored, keys_under, pack, stored_under, unpack

ARCHIVE_FILE = "record.bin"
_ENTRY_KEY = re.compile(RECORD + "([0-9]{16})")
_MAGIC = b"vehicle-agent record 1\n"
_FRAME = struct.Struct(">QI")  # a round's number, and the size of what follows

Entries = Iterator[tuple[int, bytes]]
"""Packed, each with the round that it is filed under. One is read at a time."""


class PublicKeys(Message, frozen=True):
    fleet: bytes | None
    cars: dict[str, Bytes32]

    def of(self, name: str) -> bytes:
        if name not in self.cars:
            raise Refused("the key of one of its cars is missing")
        return self.cars[name]


@dataclass(frozen=True)
class Source:
    keys: PublicKeys
    entries: Entries


def stored_record(stored: Stored) -> Source:
    cars = {}
    for name, card in stored_under(stored, "card/"):
        with suppress(Refused):  # the first round that needs it will say so
            cars[name] = unpack(card, Card).signing_key
    return Source(PublicKeys(stored.get(FLEET_KEY), cars), stored_entries(stored))


def stored_entries(stored: Stored, after: int = 0) -> Entries:
    numbers = [int(match[1]) for match in map(_ENTRY_KEY.fullmatch, keys_under(stored, RECORD)) if match]
    return ((number, stored[entry_key(number)]) for number in numbers if number > after)


def read_archive(file: BinaryIO) -> Source:
    """It holds one trial, and then the next trial's first entry, which proves where the trial ended."""
    if file.read(len(_MAGIC)) != _MAGIC:
        raise Refused("it is not a record")
    frames = _frames(file)
    label, keys = next(frames, (0, b""))
    if label:
        raise Refused("its list of keys is missing")
    return Source(unpack(keys, PublicKeys), frames)


def write_archive(file: BinaryIO, source: Source) -> None:
    keys = pack(source.keys)
    file.write(_MAGIC + _FRAME.pack(0, len(keys)) + keys)
    for number, entry in source.entries:
        file.writelines((_FRAME.pack(number, len(entry)), entry))


def _frames(file: BinaryIO) -> Entries:
    end = os.fstat(file.fileno()).st_size
    while len(head := file.read(_FRAME.size)) == _FRAME.size:
        number, size = _FRAME.unpack(head)
        yield number, file.read(min(size, end - file.tell()))
