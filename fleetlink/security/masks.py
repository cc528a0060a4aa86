"""A mask is ChaCha20's key stream, under a key that only one car and the keyholder can derive."""

from dataclasses import dataclass
from typing import ClassVar

import msgspec
import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from fleetlink.weights.ring import Residues, Ring
from fleetlink.wire import Bytes32, Message, Name, content_id, pack

KEYHOLDER = "_keyholder"
"""The name in its client certificate. No car's name starts with an underscore."""


class Session(Message, frozen=True):
    """Signed by the keyholder. The private half is in its memory alone, and ends with its process.

    So a keyholder that has forgotten which masks it gave out, after a restart or a restore, has also
    lost the means to make them.
    """

    signed_as: ClassVar[bytes] = b"Session"

    exchange_key: Bytes32


class MaskCard(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A unit's request to be admitted. It goes to the keyholder's operator by a way that avoids the EPC's."""

    vehicle: Name
    mask_key: Bytes32
    fleet: Bytes32
    keyholder: Bytes32
    """The one that the unit trusts. The EPC may have written that setting, so the keyholder checks it."""

    @property
    def fingerprint(self) -> str:
        return content_id(pack(self)).hex(" ", 2)


def admission_id(vehicle: str, mask_key: bytes) -> bytes:
    return content_id(pack((vehicle, mask_key)))


@dataclass(frozen=True)
class UpdateSecret:
    """All that is secret about one update."""

    pair_key: bytes
    """From X25519 with the keyholder's session, by the update's one-time key and by the car's mask key.

    As in the Noise pattern K: the first keeps the update from a thief of the second, which shows whose it is.
    """
    fleet: bytes
    terms_sha256: bytes
    vehicle: str
    base: int
    nonce: bytes
    """The public half of the one-time key."""

    def mask(self, part: str, ring: Ring) -> Residues:
        key = self._derive("mask", part, ring.bits, ring.size)  # in another ring, a sum's carries would tell
        stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor()
        return np.frombuffer(stream.update(bytes(ring.size * ring.dtype.itemsize)), ring.dtype)

    def tag(self, parts: tuple[str, ...]) -> bytes:
        """Proves to the keyholder that this car has masked these parts."""
        return self._derive("tag", *parts)[:12]

    def _derive(self, *purpose: str | int) -> bytes:
        info = pack((self.fleet, self.terms_sha256, self.vehicle, self.base, self.nonce, purpose))
        return HKDFExpand(SHA256(), 32, info).derive(self.pair_key)
