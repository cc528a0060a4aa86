"""The hash that stands for one receipt, made so that either car in it can be forgotten.

A leaf is the hash of two salted hashes: one of the car with its key, and one of its head. The salts are the
receipt's own hash. So a leaf binds the whole receipt, and one half can be shown without the other.
"""

from collections.abc import Callable, Iterable
from hashlib import sha256, sha512

from fleetlink.protocol.messages import Receipt
from fleetlink.security.identity import Signed
from fleetlink.wire import Bytes32, Message, Name, pack

Leaves = dict[bytes, bytes]
"""Packed signed receipts, by leaf. Two are merged with `|`."""
KeyOf = Callable[[str], bytes]


class Half(Message, frozen=True):
    """A car's name and its salt. For a forgotten car, only their hash."""

    name: Name | None
    value: Bytes32

    def digest(self, key_of: KeyOf) -> bytes:
        return self.value if self.name is None else _digest(self.value, self.name, key_of(self.name))

    def without(self, name: str, key_of: KeyOf) -> "Half":
        return Half(None, self.digest(key_of)) if self.name == name else self


class Stub(Message, frozen=True):
    """All that is left of a receipt once its car or its head is forgotten."""

    vehicle: Half
    head: Half

    @classmethod
    def of(cls, packed: bytes, receipt: Receipt) -> "Stub":
        salts = sha512(packed).digest()
        return cls(Half(receipt.vehicle, salts[:32]), Half(receipt.head, salts[32:]))

    def leaf(self, key_of: KeyOf) -> bytes:
        return sha256(self.vehicle.digest(key_of) + self.head.digest(key_of)).digest()

    def without(self, name: str, key_of: KeyOf) -> "Stub":
        return Stub(self.vehicle.without(name, key_of), self.head.without(name, key_of))


def leaves(signed: Iterable[Signed], receipts: Iterable[Receipt], key_of: KeyOf) -> Leaves:
    """`receipts` are the signed ones, opened. Whoever checks them hashes them, which spares the EPC."""
    packed = map(pack, signed)
    return {Stub.of(each, receipt).leaf(key_of): each for each, receipt in zip(packed, receipts, strict=True)}


def root(in_order: Iterable[bytes]) -> bytes:
    """Of a round's sorted leaves."""
    return sha256(b"".join(in_order)).digest()


def _digest(salt: bytes, name: str, key: bytes) -> bytes:
    return sha256(salt + key + name.encode()).digest()
