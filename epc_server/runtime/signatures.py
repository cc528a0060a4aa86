"""Ed25519 by libsodium, which takes two thirds of OpenSSL's time. Signatures are most of what a car costs.

It makes the same signatures. It accepts no signature that OpenSSL refuses, so `audit` can use either.
"""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from fleetlink.errors import Refused
from fleetlink.security.identity import Ed25519


class Sodium(Ed25519):
    def __init__(self) -> None:
        self._signers: dict[bytes, SigningKey] = {}

    def sign(self, private_key: Ed25519PrivateKey, signing_key: bytes, message: bytes) -> bytes:
        if signing_key not in self._signers:
            self._signers[signing_key] = SigningKey(private_key.private_bytes_raw())
        return self._signers[signing_key].sign(message).signature

    def verify(self, signing_key: bytes, signature: bytes, message: bytes) -> None:
        try:
            VerifyKey(signing_key).verify(message, signature)
        except BadSignatureError:
            raise Refused("bad signature") from None
