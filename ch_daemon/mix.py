"""Without the EPC: averages the cluster's offline deltas, and broadcasts the mean to the members."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial

from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import MAX_MEMBERS, OfflineParcel, Version
from fleetlink.protocol.replica import Replica
from fleetlink.weights.codec import Codec, decode_parts
from fleetlink.weights.layout import Layout, Parts
from fleetlink.weights.offline_codec import encode_offline_delta
from fleetlink.weights.sums import clipped, weighted_means


def open_offline_delta(parcel: OfflineParcel, version: Version, layout: Layout) -> Parts:
    """Nobody has signed for these values, so they may go no farther than as many clipped updates."""
    parts = decode_parts(parcel.parts, layout)
    limits = {name: parcel.rounds * limit for name, limit in version.clip.items()}
    return clipped(parts, limits)


def mean_offline_delta(
    own: tuple[Parts, int],
    offers: Mapping[bytes, OfflineParcel],
    version: Version,
    layout: Layout,
    codec: Codec,
) -> OfflineParcel:
    """Each delta weighs as much as the rounds behind it, so a newcomer takes over what the others know."""
    deltas, answers = [own], []
    for parcel_id, offer in offers.items():
        try:
            deltas.append((open_offline_delta(offer, version, layout), offer.rounds))
        except Refused:
            continue
        answers.append(parcel_id)
    total = sum(rounds for _, rounds in deltas)
    if not (total and answers):
        raise Refused("nothing to average")
    means = weighted_means(
        (name, values, rounds) for parts, rounds in deltas if rounds for name, values in parts.items()
    )
    rounds = sum(rounds * rounds for _, rounds in deltas) // total
    return OfflineParcel(version.sha256, rounds, encode_offline_delta(means, layout, codec), tuple(answers))


class Mixer:
    """It stores nothing: a member whose offer is lost still has its delta, and offers it again."""

    def __init__(
        self, replica: Replica, on_mean: Callable[[Parts, OfflineParcel, float], None], out: Effects
    ) -> None:
        """`on_mean` gets the head's own delta as it went in, and the mean."""
        self._replica = replica
        self._on_mean = on_mean
        self._out = out
        self._offers: dict[str, tuple[bytes, OfflineParcel]] = {}
        self._first_s = math.inf

    def add(self, member: str, parcel_id: bytes, offer: OfflineParcel, now_s: float) -> None:
        if len(self._offers) < MAX_MEMBERS:
            self._offers[member], self._first_s = (parcel_id, offer), min(self._first_s, now_s)

    def forget(self) -> None:
        self._offers, self._first_s = {}, math.inf

    def mix_if_ready(self, own: tuple[Parts, int], members: Collection[str], now_s: float) -> None:
        replica, settings = self._replica, self._replica.policy.settings
        waited = now_s - self._first_s >= settings.rounds.head_wait_s
        if self._offers and (waited or all(name in self._offers for name in members)):
            offers = {key: each for key, each in self._offers.values() if each.base == replica.version.sha256}
            self.forget()
            work = partial(mean_offline_delta, own, offers, replica.version, replica.layout, settings.codec)
            self._out.compute(work, partial(self._mixed, own[0]))

    def _mixed(self, own: Parts, mean: OfflineParcel | Refused, now_s: float) -> None:
        if not isinstance(mean, Refused):
            self._on_mean(own, mean, now_s)
