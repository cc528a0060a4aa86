"""A unit's request to be enrolled. It holds only public keys, so the private ones never leave the unit."""

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from fleetlink.security.identity import Card, Keys
from fleetlink.wire import Bytes32, content_id, pack


class EnrolmentRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    signing_key: Bytes32
    exchange_key: Bytes32
    tls_key: bytes

    def __post_init__(self) -> None:
        self.tls_public_key()

    @classmethod
    def of(cls, keys: Keys, tls_key: ec.EllipticCurvePrivateKey) -> "EnrolmentRequest":
        point = tls_key.public_key().public_bytes(Encoding.X962, PublicFormat.CompressedPoint)
        return cls(keys.signing_key, keys.exchange_key, point)

    @property
    def fingerprint(self) -> str:
        """For people to compare at both ends."""
        return content_id(pack(self)).hex(" ", 2)

    def card(self, name: str) -> Card:
        return Card(name, self.signing_key, self.exchange_key)

    def tls_public_key(self) -> ec.EllipticCurvePublicKey:
        return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), self.tls_key)
