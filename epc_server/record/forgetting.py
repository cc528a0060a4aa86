"""Takes a car out of an entry, and leaves every hash as it was."""

from contextlib import suppress

from msgspec.structs import replace

from epc_server.record.chain import Entry, Seal
from epc_server.record.leaves import KeyOf, Stub
from fleetlink.errors import Refused
from fleetlink.protocol.messages import Receipt
from fleetlink.security.identity import Keys, Signed
from fleetlink.wire import pack, unpack


def without_car(packed: bytes, name: str, key_of: KeyOf, keys: Keys) -> bytes | None:
    """None if the entry does not name the car. Refuses one that cannot be read."""
    entry = unpack(packed, Entry)
    kept, stubs = [], [stub.without(name, key_of) for stub in entry.stubs]
    for each in entry.receipts():
        receipt = unpack(each, Signed).peek(Receipt) if name.encode() in each else None
        if receipt is not None and name in (receipt.vehicle, receipt.head):
            stubs.append(Stub.of(each, receipt).without(name, key_of))
        else:
            kept.append(each)
    if tuple(stubs) == entry.stubs:
        return None
    erased = Entry.sealed(keys, entry.seal.peek(Seal).link, kept, tuple(stubs))
    with suppress(Refused):
        entry.open(keys.signing_key)
        return pack(erased)
    return pack(replace(erased, seal=entry.seal))  # a new seal would vouch for what someone has altered
