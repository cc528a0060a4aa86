"""An intake worker's part: it adds up what is plainly in order, and passes all else on.

It decides nothing. The EPC reviews each batch, and merges it whole or has it made again without some.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from sys import intern
from typing import NamedTuple

from epc_server.core.intake import Checked, Terms, check_contribution, check_report
from epc_server.core.rounds import Round
from fleetlink.config.fleet import Aggregation
from fleetlink.errors import Refused
from fleetlink.protocol.events import Delivered
from fleetlink.protocol.messages import ContributionParcel, ToEpc, Version
from fleetlink.security.identity import Signed
from fleetlink.transport.transfer import MQTT_CHUNK_BYTES, Inbox, published_chunk
from fleetlink.weights.layout import Layout
from fleetlink.wire import OtherFormat, unpack_one_of

PARCELS_AT_ONCE = 64  # of the largest size; compact updates are one chunk, and never wait for the rest
# Each batch brings the EPC a whole sum to merge, and a full one takes its worker about a second.
BATCH_PARCELS, BATCH_BYTES = 2000, 32 << 20


@dataclass(frozen=True)
class Briefing:
    """How the fleet stands. None of it is secret."""

    layout: Layout
    bases: tuple[Signed, ...]
    """The newest first."""
    max_age: int
    revoked: tuple[str, ...]
    aggregation: Aggregation


class Parcel(NamedTuple):
    sender: str
    key: bytes
    data: bytes


class Unreadable(NamedTuple):
    """A message that is no part of a parcel."""

    sender: str
    reason: str
    is_other_format: bool


Arrival = Parcel | Unreadable


def receive(inbox: Inbox, event: Delivered, now_s: float) -> Arrival | None:
    """None while the parcel lacks chunks."""
    sender = intern(event.topic.rpartition("/")[2])  # one copy of a name, in all the books
    try:
        chunk = published_chunk(event.payload)
        whole = inbox.add(sender, chunk, now_s)
    except Refused as refusal:
        return Unreadable(sender, str(refusal), isinstance(refusal, OtherFormat))
    return None if whole is None else Parcel(sender, chunk.parcel, whole)


def fleet_inbox(max_parcel_bytes: int) -> Inbox:
    return Inbox(MQTT_CHUNK_BYTES, max_parcel_bytes, PARCELS_AT_ONCE * max_parcel_bytes)


@dataclass
class Batch:
    """An event for the EPC."""

    briefing: Briefing
    round: Round
    summed: dict[bytes, Checked] = field(default_factory=dict)
    """The contributions in `round`, without their values."""
    reports: list[tuple[str, bytes]] = field(default_factory=list)
    """Each one's sender and body. Their signatures are good."""
    others: list[Arrival] = field(default_factory=list)


@dataclass(frozen=True)
class Again:
    """The EPC's answer to a batch that it cannot merge."""

    briefing: Briefing
    without: frozenset[bytes]


class Batcher:
    def __init__(self, max_parcel_bytes: int) -> None:
        self._inbox = fleet_inbox(max_parcel_bytes)
        self._signing_keys: dict[str, bytes] = {}
        self._waiting: list[Arrival] = []
        self._waiting_bytes = 0
        self._last: list[Arrival] = []
        self._without: set[bytes] = set()

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= BATCH_PARCELS or self._waiting_bytes >= BATCH_BYTES

    def enrol(self, signing_keys: Mapping[str, bytes]) -> None:
        """Of the whole fleet, since a head may bring any car's receipt."""
        self._signing_keys |= signing_keys

    def on_delivered(self, event: Delivered, now_s: float) -> None:
        if arrival := receive(self._inbox, event, now_s):
            self._waiting.append(arrival)
            self._waiting_bytes += len(arrival.data) if isinstance(arrival, Parcel) else 0

    def next_batch(self, briefing: Briefing, now_s: float) -> Batch:
        """Of all that waits. The batch before is forgotten."""
        self._inbox.prune(0, now_s)
        self._last, self._without = self._waiting, set()
        self._waiting, self._waiting_bytes = [], 0
        return self._batch_of_last(briefing)

    def again(self, order: Again) -> Batch:
        self._without |= order.without
        return self._batch_of_last(order.briefing)

    def _batch_of_last(self, briefing: Briefing) -> Batch:
        def signing_key(name: str) -> bytes:
            if name in revoked or name not in self._signing_keys:
                raise Refused("revoked, or not enrolled")
            return self._signing_keys[name]

        revoked, newest = set(briefing.revoked), briefing.bases[0].peek(Version)
        terms = Terms(briefing.layout, newest, briefing.bases, briefing.max_age, signing_key)
        batch = Batch(briefing, Round(briefing.layout, briefing.aggregation, 0.0))
        for arrival in self._last:
            if not (isinstance(arrival, Parcel) and self._add(batch, arrival, terms)):
                batch.others.append(arrival)
        return batch

    def _add(self, batch: Batch, parcel: Parcel, terms: Terms) -> bool:
        """Whether it was in order."""
        if parcel.key in self._without:
            return False
        try:
            terms.signing_key(parcel.sender)
            opened: ToEpc = unpack_one_of(parcel.data, ToEpc)
            if not isinstance(opened, ContributionParcel):
                check_report(opened.report, terms.signing_key)
                batch.reports.append((parcel.sender, opened.report.body))
                return True
            checked = check_contribution(parcel.sender, opened.contribution, terms)
        except Refused:
            return False
        if any((receipt.vehicle, receipt.base) in batch.round.updates for receipt in checked.receipts):
            self._without.add(parcel.key)  # or each one that the EPC turns down would let the next one in
            return False
        batch.round.add(parcel.key, checked)
        batch.summed[parcel.key] = checked.without_values()
        return True
