"""Parcels in chunks: cut up by the sender, put together by the receiver, which asks for what is missing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects, Publish
from fleetlink.protocol.messages import MAX_MISSING, Chunk, Missing
from fleetlink.wire import WIRE_FORMAT, content_id, pack, strip_format, unpack

V2V_CHUNK_BYTES = 1200  # a frame then stays below 1,400 bytes, and is never fragmented
MAX_PACKET_BYTES = 128 * 1024  # what hosted MQTT brokers allow, and so what ours do
MQTT_CHUNK_BYTES = MAX_PACKET_BYTES // 2
QUIET_S = 0.7  # several frame times at 802.11p's pace: the sender has finished or lost us
ACTIVE_S = 3.0
KEEP_S = 60.0  # a transfer resumes if the link returns within this
MAX_OUTGOING = 16
MAX_PER_SENDER = 4


def _chunk_count(size_bytes: int, chunk_bytes: int) -> int:
    return -(-size_bytes // chunk_bytes)


def publish(out: Effects, topic: str, parcel: bytes) -> None:
    parcel_id, count = content_id(parcel), _chunk_count(len(parcel), MQTT_CHUNK_BYTES)
    for index in range(count):
        data = parcel[index * MQTT_CHUNK_BYTES : (index + 1) * MQTT_CHUNK_BYTES]
        out.add(Publish(topic, WIRE_FORMAT + pack(Chunk(parcel_id, index, count, data))))


def published_chunk(payload: bytes) -> Chunk:
    return unpack(strip_format(payload), Chunk)


@dataclass
class _Outgoing:
    parcel: bytes
    to: str | None
    round: int | None
    count: int
    due: dict[int, None]
    asked_at_s: float
    for_members: bool


class Outbox:
    """V2V parcels on their way out. Requests from several cars merge into one broadcast."""

    def __init__(self) -> None:
        self._transfers: dict[bytes, _Outgoing] = {}

    @property
    def busy(self) -> bool:
        return any(transfer.due for transfer in self._transfers.values())

    def sending(self, parcel_id: bytes) -> bool:
        return parcel_id in self._transfers and bool(self._transfers[parcel_id].due)

    def offer(
        self, parcel: bytes, to: str | None, now_s: float, round: int | None = None, for_members: bool = False
    ) -> None:
        """Offering again sends only the last chunk, which makes the receiver ask for the rest."""
        parcel_id = content_id(parcel)
        known = self._transfers.get(parcel_id)
        if known is not None and known.to == to:
            known.asked_at_s = now_s
            known.due = known.due or {known.count - 1: None}
            return
        if len(self._transfers) >= MAX_OUTGOING:
            self.cancel(min(self._transfers, key=lambda key: self._transfers[key].asked_at_s))
        count = _chunk_count(len(parcel), V2V_CHUNK_BYTES)
        self._transfers[parcel_id] = _Outgoing(
            parcel, to, round, count, dict.fromkeys(range(count)), now_s, for_members
        )

    def repair(self, sender: str, missing: Missing, now_s: float) -> None:
        transfer = self._transfers.get(missing.parcel)
        if transfer is not None and transfer.to in (None, sender):
            transfer.asked_at_s = now_s
            transfer.due.update((index, None) for index in missing.indices if index < transfer.count)

    def cancel(self, parcel_id: bytes) -> None:
        self._transfers.pop(parcel_id, None)

    def prune(self, lowest_round_nearby: float, now_s: float) -> None:
        for parcel_id, transfer in list(self._transfers.items()):
            unwanted = transfer.round is not None and transfer.round <= lowest_round_nearby
            if unwanted or (not transfer.due and now_s - transfer.asked_at_s > KEEP_S):
                self.cancel(parcel_id)

    def next_chunk(self) -> tuple[str | None, Chunk]:
        """Only while busy. Transfers take turns, so a long one starves no other."""
        parcel_id = next(key for key, transfer in self._transfers.items() if transfer.due)
        transfer = self._transfers[parcel_id] = self._transfers.pop(parcel_id)
        index = next(iter(transfer.due))
        del transfer.due[index]
        data = transfer.parcel[index * V2V_CHUNK_BYTES : (index + 1) * V2V_CHUNK_BYTES]
        return transfer.to, Chunk(
            parcel_id, index, transfer.count, data, transfer.round, transfer.for_members
        )


@dataclass
class _Incoming:
    count: int
    round: int | None
    heard_at_s: float
    ask_at_s: float = 0.0
    chunks: dict[int, bytes] = field(default_factory=dict)


class Inbox:
    """Half-received parcels. When they outgrow `capacity_bytes`, the longest silent one goes."""

    def __init__(self, chunk_bytes: int, max_parcel_bytes: int, capacity_bytes: int) -> None:
        self._chunk_bytes = chunk_bytes
        self._max_chunks = _chunk_count(max_parcel_bytes, chunk_bytes)
        self._room = capacity_bytes // chunk_bytes
        self._incoming: dict[tuple[str, bytes], _Incoming] = {}

    def add(self, sender: str, chunk: Chunk, now_s: float) -> bytes | None:
        """The parcel, once it is whole."""
        if chunk.count > self._max_chunks or len(chunk.data) > self._chunk_bytes:
            raise Refused("larger than the model allows")
        key = (sender, chunk.parcel)
        if key not in self._incoming and chunk.count > 1:
            own = [other for other in self._incoming if other[0] == sender]
            if len(own) >= MAX_PER_SENDER:
                self._drop(own[0])
        incoming = self._incoming.get(key) or _Incoming(chunk.count, chunk.round, now_s)
        if chunk.index >= incoming.count:
            raise Refused("malformed message")
        self._incoming.pop(key, None)
        self._incoming[key] = incoming
        self._room -= chunk.index not in incoming.chunks
        incoming.chunks[chunk.index] = chunk.data
        incoming.heard_at_s = now_s
        incoming.ask_at_s = now_s + QUIET_S
        if len(incoming.chunks) < incoming.count:
            while self._room < 0:
                self._drop(next(iter(self._incoming)))
            return None
        self._drop(key)
        parcel = b"".join(incoming.chunks[index] for index in range(incoming.count))
        if content_id(parcel) != chunk.parcel:
            raise Refused("chunks do not match their parcel")
        return parcel

    def receiving(self, now_s: float, within_s: float = ACTIVE_S, releases_only: bool = False) -> bool:
        return any(
            now_s - incoming.heard_at_s < within_s and not (releases_only and incoming.round is None)
            for incoming in self._incoming.values()
        )

    def prune(self, held_round: int, now_s: float) -> None:
        for key, incoming in list(self._incoming.items()):
            if now_s - incoming.heard_at_s > KEEP_S or (
                incoming.round is not None and incoming.round <= held_round
            ):
                self._drop(key)

    def repairs(self, now_s: float) -> Iterator[tuple[str, Missing]]:
        for (sender, parcel_id), incoming in self._incoming.items():
            if incoming.ask_at_s <= now_s < incoming.heard_at_s + ACTIVE_S:
                incoming.ask_at_s = now_s + QUIET_S
                absent = (index for index in range(incoming.count) if index not in incoming.chunks)
                yield sender, Missing(parcel_id, tuple(islice(absent, MAX_MISSING)))

    def _drop(self, key: tuple[str, bytes]) -> None:
        self._room += len(self._incoming.pop(key).chunks)
