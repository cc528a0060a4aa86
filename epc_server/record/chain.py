"""What is stored for each version, and how it is linked to the one before."""

from contextlib import suppress
from hashlib import sha256
from typing import ClassVar

import zstandard
from msgspec import Raw
from msgspec.structs import replace

from epc_server.record.leaves import Leaves, Stub, root
from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import Version
from fleetlink.security.identity import Keys, Signed
from fleetlink.wire import Bytes32, Message, Number, Text, pack, unpack

RECORD = "record/"
FLEET_KEY = "fleet_key"
"""The public half of the EPC's signing key."""
NEW_TRIAL = "new trial"
RESTORED = "restored from a backup"
LARGEST_BYTES = 1 << 30  # of a round's receipts, unpacked. A million cars need a third of it


class Link(Message, frozen=True):
    """A version's `record` is the hash of this."""

    number: Number
    trial: Number
    reason: Text
    """Why it was issued, if no round closed."""
    encoder_sha256: Bytes32
    receipts: Bytes32
    """The root of the leaves."""
    previous_number: Number
    previous_version: Bytes32
    previous_record: Bytes32 | None
    """None if that version is the fleet's first, or of a release that kept no record."""


class Seal(Message, frozen=True):
    """Signed by the EPC. With it a round can be judged by itself, and a stub can be told from a theft."""

    signed_as: ClassVar[bytes] = b"Seal"

    link: bytes
    stubs: Bytes32


class Entry(Message, frozen=True):
    seal: Signed
    compressed: bytes
    stubs: tuple[Stub, ...] = ()

    @classmethod
    def sealed(cls, keys: Keys, link: bytes, receipts: list[bytes], stubs: tuple[Stub, ...] = ()) -> "Entry":
        compressed = zstandard.compress(pack(list(map(Raw, receipts))), 1)
        return cls(keys.sign(Seal(link, digest(pack(stubs)))), compressed, stubs)

    def open(self, fleet_key: bytes) -> tuple[Link, bytes]:
        """Its link, and the link's hash."""
        try:
            seal = self.seal.verify(Seal, fleet_key)
        except Refused:
            raise Refused("it is not signed by the fleet's key") from None
        if seal.stubs != digest(pack(self.stubs)):
            raise Refused("the EPC has not signed for its erased receipts")
        return unpack(seal.link, Link), digest(seal.link)

    def receipts(self) -> list[bytes]:
        """Each is a packed `Signed`."""
        with suppress(zstandard.ZstdError, Refused):
            if 0 <= zstandard.frame_content_size(self.compressed) <= LARGEST_BYTES:
                packed = zstandard.ZstdDecompressor().decompress(self.compressed, allow_extra_data=False)
                return list(map(bytes, unpack(packed, list[Raw])))
        raise Refused("its receipts cannot be read")

    @property
    def link(self) -> Link:
        """Unchecked."""
        return unpack(self.seal.peek(Seal).link, Link)


def digest(data: bytes) -> bytes:
    return sha256(data).digest()


def entry_key(number: int) -> str:
    return f"{RECORD}{number:016}"


def recorded(
    version: Version, previous: Signed, reason: str, counted: Leaves, keys: Keys, out: Effects
) -> Version:
    """The version, ready to be signed. Its entry is stored in the same transaction, and none is read."""
    before, order = previous.peek(Version), sorted(counted)
    link = pack(
        Link(
            version.number,
            version.trial,
            reason,
            version.sha256,
            root(order),
            before.number,
            digest(previous.body),
            before.record,
        )
    )
    out.store(entry_key(version.number), pack(Entry.sealed(keys, link, [counted[leaf] for leaf in order])))
    if before.record is None:
        out.store(FLEET_KEY, keys.signing_key)
    return replace(version, record=digest(link))
