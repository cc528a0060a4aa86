"""A car's part in averaging offline deltas within its cluster: offer, wait for the mean, adopt it."""

from collections import deque
from dataclasses import dataclass, field
from functools import partial

from agent.core.clustering.election import Election
from agent.core.offline.delta import OfflineDelta
from agent.core.radio import Radio
from ch_daemon.mix import Mixer, open_offline_delta
from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import MAX_MEMBERS, OfflineParcel
from fleetlink.protocol.replica import Replica
from fleetlink.weights.codec import Codec, Coded, decode_parts
from fleetlink.weights.layout import Layout, Parts
from fleetlink.weights.offline_codec import encode_offline_delta
from fleetlink.wire import content_id, pack


@dataclass
class _Offer:
    head: str
    rounds: int
    open_until_s: float
    parcel_id: bytes = b""
    parts: Parts = field(default_factory=dict)
    """As the head reads them."""


def _encode(parts: Parts, layout: Layout, codec: Codec) -> tuple[Coded, Parts]:
    coded = encode_offline_delta(parts, layout, codec)
    return coded, decode_parts(coded, layout)


class Mixing:
    def __init__(
        self,
        replica: Replica,
        delta: OfflineDelta,
        election: Election,
        radio: Radio,
        patience_s: float,
        out: Effects,
    ) -> None:
        self._replica = replica
        self._delta = delta
        self._election = election
        self._radio = radio
        self._patience_s = patience_s
        self._out = out
        self._mixer = Mixer(replica, self._broadcast, out)
        self._active = False
        self._offer: _Offer | None = None
        self._on_air = b""
        self._received: deque[bytes] = deque(maxlen=2 * MAX_MEMBERS)

    def step(self, cut_off: bool, can_learn: bool, now_s: float) -> None:
        delta, election = self._delta, self._election
        mode = self._replica.policy.settings.no_coverage.mode
        self._active = cut_off and mode == "cluster" and not delta.is_overtaken
        if self._active and election.members:
            self._mixer.mix_if_ready((delta.parts, delta.rounds), election.members, now_s)
        else:
            self._mixer.forget()
        if self._offer and not (self._active and self._offer.head == election.head):
            self._radio.outbox.cancel(self._offer.parcel_id)
            self._offer = None
        last = self._offer
        has_news = last is None or (delta.rounds > last.rounds and now_s >= last.open_until_s)
        if self._active and can_learn and election.head is not None and has_news:
            self._make_offer(election.head, now_s)

    def has(self, parcel_id: bytes) -> bool:
        """Repairs for other members must not start the same transfer again."""
        return parcel_id in self._received

    def on_parcel(self, sender: str, parcel_id: bytes, parcel: OfflineParcel, now_s: float) -> None:
        self._received.append(parcel_id)
        if parcel.rounds > self._replica.policy.settings.no_coverage.max_rounds:
            raise Refused("more rounds without the EPC than the fleet allows")
        offer = self._offer
        if self._active and sender in self._election.members:
            self._mixer.add(sender, parcel_id, parcel, now_s)
        elif offer and sender == offer.head and offer.parcel_id in parcel.answers:
            # The next offer waits for a round of our own, or two cars would pass means to and fro.
            offer.parcel_id, offer.rounds = b"", max(offer.rounds, parcel.rounds)
            self._adopt(offer.parts, parcel, offer)

    def _make_offer(self, head: str, now_s: float) -> None:
        replica, settings = self._replica, self._replica.policy.settings
        answer_s = settings.rounds.head_wait_s + 2 * self._patience_s
        self._offer = offer = _Offer(head, self._delta.rounds, now_s + answer_s)
        work = partial(_encode, self._delta.parts, replica.layout, settings.codec)
        self._out.compute(work, partial(self._encoded, offer, replica.version.sha256))

    def _encoded(
        self, offer: _Offer, base: bytes, result: tuple[Coded, Parts] | Refused, now_s: float
    ) -> None:
        if offer is self._offer and not isinstance(result, Refused):
            coded, offer.parts = result
            offer.parcel_id = self._send(OfflineParcel(base, offer.rounds, coded), offer.head, now_s)

    def _broadcast(self, own: Parts, mean: OfflineParcel, now_s: float) -> None:
        self._send(mean, None, now_s)
        self._adopt(own, mean, None)

    def _send(self, delta: OfflineParcel, to: str | None, now_s: float) -> bytes:
        """What V2V cannot carry in time stays here, and the car learns alone."""
        parcel, outbox = pack(delta), self._radio.outbox
        outbox.cancel(self._on_air)
        self._on_air = content_id(parcel)
        if self._radio.pace.seconds_for(len(parcel)) < self._patience_s:
            outbox.offer(parcel, to, now_s, for_members=to is None)
        else:
            self._out.log("drift_too_large", bytes=len(parcel))
        return self._on_air

    def _adopt(self, offered: Parts, mean: OfflineParcel, offer: _Offer | None) -> None:
        work = partial(open_offline_delta, mean, self._replica.version, self._replica.layout)
        self._out.compute(work, partial(self._opened, offered, mean, offer))

    def _opened(
        self, offered: Parts, mean: OfflineParcel, offer: _Offer | None, parts: Parts | Refused, now_s: float
    ) -> None:
        version = self._replica.version
        if isinstance(parts, Refused) or mean.base != version.sha256 or self._delta.is_overtaken:
            return
        self._delta.move(version, offered, parts, mean.rounds)
        self._out.log("drift_mixed", base=version.number, rounds=mean.rounds, vehicles=1 + len(mean.answers))
        if offer:
            offer.open_until_s = now_s
