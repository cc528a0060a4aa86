"""Without the EPC: averages the cluster's drifts, and broadcasts the mean to the members."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial

from fleetlink.codec import Codec, decode_parts, norm
from fleetlink.contribution import FixedPointSum, bound
from fleetlink.drift import encode_drift
from fleetlink.effects import Effects
from fleetlink.errors import Refused
from fleetlink.layout import Layout, Parts
from fleetlink.messages import MAX_MEMBERS, DriftParcel, Version
from fleetlink.version import Line


def open_drift(parcel: DriftParcel, version: Version, layout: Layout) -> Parts:
    """Nobody has signed for these values, so they may go no farther than as many clipped updates."""
    parts = decode_parts(parcel.parts, layout)
    limits = {name: parcel.rounds * limit for name, limit in version.clip.items()}
    return bound(parts, {name: norm(values) for name, values in parts.items()}, limits)


def mean_drift(
    own: tuple[Parts, int],
    offers: Mapping[bytes, DriftParcel],
    version: Version,
    layout: Layout,
    codec: Codec,
) -> DriftParcel:
    """Each drift weighs as much as the rounds behind it, so a newcomer takes over what the others know."""
    drifts, answers = [own], []
    for parcel_id, offer in offers.items():
        try:
            drifts.append((open_drift(offer, version, layout), offer.rounds))
        except Refused:
            continue
        answers.append(parcel_id)
    sums: dict[str, FixedPointSum] = {}
    weights: Counter[str] = Counter()
    total = sum(rounds for _, rounds in drifts)
    if not (total and answers):
        raise Refused("nothing to average")
    for parts, rounds in drifts:
        for name, values in parts.items() if rounds else ():
            sums.setdefault(name, FixedPointSum(values.size)).add(values, rounds)
            weights[name] += rounds
    means = {name: sums[name].divided_by(weights[name]) for name in sorted(sums)}
    rounds = sum(rounds * rounds for _, rounds in drifts) // total
    return DriftParcel(version.sha256, rounds, encode_drift(means, layout, codec), tuple(answers))


class Mixer:
    """It stores nothing: a member whose offer is lost still has its drift, and offers it again."""

    def __init__(
        self, line: Line, on_mean: Callable[[Parts, DriftParcel, float], None], out: Effects
    ) -> None:
        """`on_mean` gets the head's own drift as it went in, and the mean."""
        self._line = line
        self._on_mean = on_mean
        self._out = out
        self._offers: dict[str, tuple[bytes, DriftParcel]] = {}
        self._first_s = math.inf

    def add(self, member: str, parcel_id: bytes, offer: DriftParcel, now_s: float) -> None:
        if len(self._offers) < MAX_MEMBERS:
            self._offers[member], self._first_s = (parcel_id, offer), min(self._first_s, now_s)

    def forget(self) -> None:
        self._offers, self._first_s = {}, math.inf

    def mix_if_ready(self, own: tuple[Parts, int], members: Collection[str], now_s: float) -> None:
        line, settings = self._line, self._line.policy.settings
        waited = now_s - self._first_s >= settings.rounds.head_wait_s
        if self._offers and (waited or all(name in self._offers for name in members)):
            offers = {key: each for key, each in self._offers.values() if each.base == line.version.sha256}
            self.forget()
            work = partial(mean_drift, own, offers, line.version, line.layout, settings.codec)
            self._out.compute(work, partial(self._mixed, own[0]))

    def _mixed(self, own: Parts, mean: DriftParcel | Refused, now_s: float) -> None:
        if not isinstance(mean, Refused):
            self._on_mean(own, mean, now_s)
