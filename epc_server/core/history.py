"""The whole versions that the EPC keeps: for rollback, release and export, and to mend its own encoder."""

from collections.abc import Collection
from contextlib import suppress

from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.encoder_store import RECENT_VERSIONS, EncoderStore
from fleetlink.protocol.messages import Release, Version
from fleetlink.protocol.policy import PolicyStore
from fleetlink.protocol.release import open_release
from fleetlink.protocol.replica import Replica
from fleetlink.weights.layout import Parts
from fleetlink.wire import Stored, keys_under, pack, unpack

HISTORY_BYTES = 512 << 20
_PREFIX = "history/"


def history_key(number: int) -> str:
    return f"{_PREFIX}{number:016}"


def kept_numbers(stored: Stored) -> list[int]:
    return [int(key.removeprefix(_PREFIX)) for key in keys_under(stored, _PREFIX)]


def open_kept(stored: Stored, number: int, newest: Replica | EncoderStore) -> tuple[Release, Parts]:
    """Refuses a damaged copy."""
    release = unpack(stored[history_key(number)], Release)
    return release, open_release(release, newest.encoder, newest.layout)


def mended_encoders(stored: Stored, out: Effects, epc_key: bytes | None = None) -> EncoderStore:
    """The newest version is stored twice, so one damaged copy loses nothing."""
    encoders = EncoderStore(stored, out, epc_key)
    if encoders.damaged:
        try:
            encoders.advance(*open_kept(stored, kept_numbers(stored)[-1], encoders))
        except Refused:
            raise Refused("the encoder does not match its signed hash, nor does its copy") from None
        out.log("encoder_mended", round=encoders.version.number)
    return encoders


def mended_replica(stored: Stored) -> Replica:
    """For a reader. It changes nothing stored."""
    return Replica(PolicyStore(stored, Effects()), mended_encoders(stored, Effects()))


class History:
    def __init__(self, stored: Stored, replica: Replica, size_bytes: int, out: Effects) -> None:
        self._stored = stored
        self._replica = replica
        self._out = out
        self._numbers = [number for number in kept_numbers(stored) if number]
        self._length = max(RECENT_VERSIONS, size_bytes // replica.layout.whole_bytes)

    def add(self, whole: Release, needed: Collection[int]) -> None:
        """The oldest go, except the first and those that cars are to serve."""
        self._numbers.append(whole.version.peek(Version).number)
        self._out.store(history_key(self._numbers[-1]), pack(whole))
        for number in [number for number in self._numbers[: -self._length] if number not in needed]:
            self._numbers.remove(number)
            self._out.store(history_key(number), None)

    def whole(self, number: int) -> bytes | None:
        """None if that version is gone or damaged."""
        replica = self._replica
        if number >= replica.version.number:
            return replica.whole_parcel()
        with suppress(KeyError, Refused):
            return pack(open_kept(self._stored, number, replica)[0])
        return None
