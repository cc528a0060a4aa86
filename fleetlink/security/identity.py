"""Keys, signatures, and the card by which the EPC vouches for a car."""

from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar, Protocol, TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fleetlink.errors import Refused
from fleetlink.security.group_key import LAST_EPOCH, Epoch, GroupKey
from fleetlink.wire import Bytes32, Message, Name, pack, unpack


class Signable(Protocol):
    signed_as: ClassVar[bytes]
    """Its signature covers this tag, so it never passes for another kind of message. Never change one."""


M = TypeVar("M", bound=Signable)
SECRET_BYTES = 32
EPC = "epc"
"""The name in the server's own client certificate. No car may have it."""


class Ed25519:
    def sign(self, private_key: Ed25519PrivateKey, signing_key: bytes, message: bytes) -> bytes:
        """`signing_key` is the public half, with which others will verify it."""
        return private_key.sign(message)

    def verify(self, signing_key: bytes, signature: bytes, message: bytes) -> None:
        try:
            Ed25519PublicKey.from_public_bytes(signing_key).verify(signature, message)
        except InvalidSignature:
            raise Refused("bad signature") from None


SIGNATURE_SCHEME = ContextVar("signature_scheme", default=Ed25519())  # noqa: B039  (it has no state)
"""A driver that runs many cores in one process may set its own while it calls them."""


class Signed(Message, frozen=True):
    body: bytes
    signature: Annotated[bytes, msgspec.Meta(min_length=64, max_length=64)]

    def verify(self, kind: type[M], signing_key: bytes) -> M:
        SIGNATURE_SCHEME.get().verify(signing_key, self.signature, _in_context(kind, self.body))
        return self.peek(kind)

    def peek(self, kind: type[M]) -> M:
        """For what was verified before, or to learn whose key must verify it."""
        return unpack(self.body, kind)


def _in_context(kind: type[Signable], body: bytes) -> bytes:
    return kind.signed_as + b"\0" + body


class Card(Message, frozen=True):
    signed_as: ClassVar[bytes] = b"Card"

    name: Name
    signing_key: Bytes32
    exchange_key: Bytes32


class SealedKey(Message, frozen=True):
    """A `GroupKey` from the EPC, which only one car can read."""

    epc: Card
    epoch: Epoch
    secret: Annotated[bytes, msgspec.Meta(max_length=48)]


class Keys:
    """Every private key of a car or of the EPC, derived from one secret."""

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._signer = Ed25519PrivateKey.from_private_bytes(_derive(secret, b"sign"))
        self._exchanger = X25519PrivateKey.from_private_bytes(_derive(secret, b"exchange"))
        self.signing_key = self._signer.public_key().public_bytes_raw()
        self.exchange_key = self._exchanger.public_key().public_bytes_raw()

    def __reduce__(self) -> tuple[Any, ...]:
        return Keys, (self.secret,)

    def card(self, name: str) -> Card:
        return Card(name, self.signing_key, self.exchange_key)

    def sign(self, message: Signable) -> Signed:
        return self.sign_bytes(type(message), pack(message))

    def sign_bytes(self, kind: type[Signable], body: bytes) -> Signed:
        signature = SIGNATURE_SCHEME.get().sign(self._signer, self.signing_key, _in_context(kind, body))
        return Signed(body, signature)

    def pair_key(self, other: Card) -> bytes:
        """Known to this car and the other alone."""
        return self.agree(other.exchange_key)

    def agree(self, exchange_key: bytes) -> bytes:
        try:
            shared = self._exchanger.exchange(X25519PublicKey.from_public_bytes(exchange_key))
        except ValueError:
            raise Refused("unusable key") from None
        return _derive(shared, b"pair")

    def admit(self, card: Card, revocations: int = 0) -> "Credentials":
        """The EPC's part in an enrolment."""
        return Credentials(self.sign(card), self.signing_key, self.seal_group_key(card, revocations))

    def seal_group_key(self, card: Card, revocations: int) -> SealedKey:
        epoch = min(revocations, LAST_EPOCH)
        key = _group_key(self.secret, epoch)
        # An epoch has one key, so it can be the nonce.
        secret = ChaCha20Poly1305(self.pair_key(card)).encrypt(epoch.to_bytes(12, "big"), key.secret, None)
        return SealedKey(self.card(EPC), epoch, secret)

    def open_group_key(self, sealed: SealedKey) -> GroupKey:
        cipher = ChaCha20Poly1305(self.pair_key(sealed.epc))
        try:
            return GroupKey(
                sealed.epoch, cipher.decrypt(sealed.epoch.to_bytes(12, "big"), sealed.secret, None)
            )
        except InvalidTag:
            raise Refused("a key for another car") from None


@lru_cache(maxsize=4)
def _group_key(secret: bytes, epoch: int) -> GroupKey:
    return GroupKey(LAST_EPOCH, _derive(secret, b"v2v")).back_to(epoch)


def _derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), length=32, salt=None, info=b"vehicle-agent " + purpose).derive(secret)


class Credentials(Message, frozen=True):
    card: Signed
    epc_key: Bytes32
    group_key: SealedKey


@dataclass(frozen=True)
class Identity:
    keys: Keys
    credentials: Credentials
    mask_keys: Keys | None = None
    """Always made on the unit, since the EPC may have made the others."""

    @cached_property
    def name(self) -> str:
        return self.credentials.card.peek(Card).name

    @cached_property
    def group_key(self) -> GroupKey:
        """The one of the day of its enrolment."""
        return self.keys.open_group_key(self.credentials.group_key)

    def check(self) -> None:
        if self.credentials.card.verify(Card, self.credentials.epc_key) != self.keys.card(self.name):
            raise Refused("another car's card")
        self.keys.open_group_key(self.credentials.group_key)
