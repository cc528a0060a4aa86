"""On the bench one process is both signer and reader, so it need not verify what it has signed."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fleetlink.security.identity import SIGNATURE_SCHEME, Ed25519

MAX_KNOWN = 2048  # below 1 MB
T = TypeVar("T")


class SignatureCache(Ed25519):
    def __init__(self) -> None:
        self._known: set[tuple[bytes, bytes, bytes]] = set()

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """The cache is used for this call only."""
        token = SIGNATURE_SCHEME.set(self)
        try:
            return function(*arguments)
        finally:
            SIGNATURE_SCHEME.reset(token)

    def sign(self, private_key: Ed25519PrivateKey, signing_key: bytes, message: bytes) -> bytes:
        signature = super().sign(private_key, signing_key, message)
        self._remember((signing_key, signature, sha256(message).digest()))
        return signature

    def verify(self, signing_key: bytes, signature: bytes, message: bytes) -> None:
        claim = signing_key, signature, sha256(message).digest()
        if claim not in self._known:
            super().verify(signing_key, signature, message)
            self._remember(claim)

    def _remember(self, claim: tuple[bytes, bytes, bytes]) -> None:
        if len(self._known) >= MAX_KNOWN:
            self._known.clear()
        self._known.add(claim)
