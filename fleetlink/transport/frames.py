"""V2V frames. The fleet's key hides each from outsiders. Inside, a broadcast is signed, and a message
to one car is sealed again with a key that only the two share."""

import functools
from dataclasses import dataclass
from random import Random
from typing import ClassVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from fleetlink.errors import Refused
from fleetlink.protocol.messages import Hello, Renumber, V2VMessage
from fleetlink.security.group_key import GroupKey, GroupKeys
from fleetlink.security.identity import Card, Identity, Signed
from fleetlink.wire import WIRE_FORMAT, Message, Name, Number, pack, strip_format, unpack, unpack_one_of

MAX_FRAME_BYTES = 1400
MAX_PEERS = 1024  # several times what one channel can carry
REPLAY_WINDOW = 64  # frames may overtake each other by this many
_HEADER_BYTES = 3  # the format, and the key's epoch
_NONCE_BYTES = 12
_NONCE = slice(_HEADER_BYTES, _HEADER_BYTES + _NONCE_BYTES)
_TAG_BYTES = 16


class Frame(Message, frozen=True):
    signed_as: ClassVar[bytes] = b"Frame"

    sender: Name
    to: Name | None
    boot: Number
    """With `count`, it orders a car's frames without a clock."""
    count: Number
    body: bytes
    card: Signed | None = None


class _Envelope(Message, frozen=True):
    frame: bytes
    signature: bytes = b""


class Replayed(Refused):
    """The sender may also have been restored from a backup, and so count from an earlier start."""

    def __init__(self, sender: str, newest: Renumber) -> None:
        super().__init__("replayed")
        self.sender, self.newest = sender, newest


@dataclass(slots=True)
class _Peer:
    card: Card
    pair_key: bytes = b""
    boot: int = -1
    count: int = 0
    window: int = 0

    def accept(self, frame: Frame) -> None:
        ahead = frame.count - self.count
        if frame.boot > self.boot or (frame.boot == self.boot and ahead >= REPLAY_WINDOW):
            self.boot, self.count, self.window = frame.boot, frame.count, 1
        elif frame.boot < self.boot or ahead <= -REPLAY_WINDOW:
            raise Replayed(frame.sender, Renumber(self.boot, self.count))
        elif ahead <= 0 and self.window >> -ahead & 1:
            raise Refused("replayed")
        elif ahead > 0:
            self.count, self.window = frame.count, (self.window << ahead | 1) % (1 << REPLAY_WINDOW)
        else:
            self.window |= 1 << -ahead


class Frames:
    def __init__(self, identity: Identity, boot: int, random: Random) -> None:
        self._identity = identity
        self._name = identity.name
        self.group_keys = GroupKeys(identity.group_key)
        self._revocations = 0
        self.boot = boot
        self._random = random
        self.count = 0
        self._peers: dict[str, _Peer] = {}
        self._met_stranger = False

    @property
    def group_key(self) -> GroupKey:
        """The one to use and pass on. A car must first know whom a key shuts out."""
        return self.group_keys[min(self.group_keys.newest.epoch, self._revocations)]

    def on_revocations(self, count: int) -> None:
        """How many the car knows of."""
        self._revocations = count

    def count_on_from(self, boot: int) -> None:
        self.boot = boot

    def take_met_stranger(self) -> bool:
        """Whether a new car was heard since the last call. It probably lacks our card."""
        met, self._met_stranger = self._met_stranger, False
        return met

    def card(self, name: str) -> Card | None:
        return self._peers[name].card if name in self._peers else None

    def seal(self, message: V2VMessage, to: str | None, with_card: bool = False) -> bytes:
        """`to` must have a `card`."""
        self.count += 1
        nonce = self._random.randbytes(_NONCE_BYTES)
        # Whoever is handed a key could read neither a frame under that key nor our HELLOs with the card.
        key = self.group_keys[0] if isinstance(message, GroupKey) else self.group_key
        card = self._identity.credentials.card if with_card or isinstance(message, GroupKey) else None
        if to is None:
            signed = self._identity.keys.sign(
                Frame(self._name, None, self.boot, self.count, pack(message), card)
            )
            envelope = _Envelope(signed.body, signed.signature)
        else:
            header = pack((self._name, to, self.boot, self.count))
            body = self._pair_cipher(self._peers[to]).encrypt(nonce, pack(message), header)
            envelope = _Envelope(pack(Frame(self._name, to, self.boot, self.count, body, card)))
        clear = WIRE_FORMAT + key.epoch.to_bytes(2, "big")
        return clear + nonce + _cipher(key.secret).encrypt(nonce, pack(envelope), clear)

    def open(self, data: bytes) -> tuple[Frame, V2VMessage] | None:
        """None for what is not ours to read: our echo, another car's mail, or a car not yet introduced."""
        group_key = self.group_keys[epoch_of(data)].secret
        frame = _open_envelope(group_key, data)[0]
        if frame.sender == self._name or (frame.to is not None and frame.to != self._name):
            return None
        peer = self._peers.get(frame.sender)
        if peer is None:
            self._met_stranger = True
            if frame.card is None:
                return None
            peer = self._introduce(frame.sender, frame.card)
        message: V2VMessage
        if frame.to is None:
            message = _read_broadcast(group_key, data, peer.card.signing_key)
        else:
            header = pack((frame.sender, frame.to, frame.boot, frame.count))
            nonce = data[_NONCE]
            message = unpack_one_of(_decrypt(self._pair_cipher(peer), nonce, frame.body, header), V2VMessage)
        peer.accept(frame)
        if frame.count != peer.count and isinstance(message, Hello):
            return None  # overtaken, so out of date
        if frame.card is not None:
            self._peers[frame.sender] = self._peers.pop(frame.sender)  # the last to be forgotten
        return frame, message

    def _introduce(self, name: str, signed_card: Signed) -> _Peer:
        card = signed_card.verify(Card, self._identity.credentials.epc_key)
        if card.name != name:
            raise Refused("another car's card")
        if len(self._peers) >= MAX_PEERS:
            del self._peers[next(iter(self._peers))]
        return self._peers.setdefault(name, _Peer(card))

    def _pair_cipher(self, peer: _Peer) -> ChaCha20Poly1305:
        peer.pair_key = peer.pair_key or self._identity.keys.pair_key(peer.card)
        return _cipher(peer.pair_key)


def epoch_of(data: bytes) -> int:
    if not _NONCE.stop + _TAG_BYTES < len(data) <= MAX_FRAME_BYTES:
        raise Refused("truncated or oversized")
    return int.from_bytes(strip_format(data[:_HEADER_BYTES]), "big")


@functools.lru_cache(maxsize=64)
def _cipher(key: bytes) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(key)


def _decrypt(cipher: ChaCha20Poly1305, nonce: bytes, sealed: bytes, header: bytes) -> bytes:
    try:
        return cipher.decrypt(nonce, sealed, header)
    except InvalidTag:
        raise Refused("damaged, or from another fleet") from None


# These two are pure, and cached so that the bench's many cars open a broadcast once between them.
@functools.lru_cache(maxsize=32)
def _open_envelope(group_key: bytes, data: bytes) -> tuple[Frame, _Envelope]:
    plain = _decrypt(_cipher(group_key), data[_NONCE], data[_NONCE.stop :], data[:_HEADER_BYTES])
    envelope = unpack(plain, _Envelope)
    return unpack(envelope.frame, Frame), envelope


@functools.lru_cache(maxsize=32)
def _read_broadcast(group_key: bytes, data: bytes, signing_key: bytes) -> V2VMessage:
    envelope = _open_envelope(group_key, data)[1]
    frame = Signed(envelope.frame, envelope.signature).verify(Frame, signing_key)
    message: V2VMessage = unpack_one_of(frame.body, V2VMessage)
    return message
