"""The sums of parts that too few cars have trained. They wait for the cars of later rounds."""

from collections.abc import Collection

from epc_server.core.pool import Pool
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.masking import Claim, MaskTerms
from fleetlink.protocol.replica import Replica
from fleetlink.weights.codec import Coded
from fleetlink.weights.ring import most_updates
from fleetlink.wire import Message, Stored, pack, unpack

KEY = "masked_waiting"


class _StoredPool(Message, frozen=True):
    terms: MaskTerms
    sums: Coded
    claims: dict[str, list[Claim]]


class WaitingParts:
    def __init__(self, stored: Stored, replica: Replica, out: Effects) -> None:
        self._replica = replica
        self._out = out
        self._terms: MaskTerms | None = None
        self._pool = Pool()
        if KEY in stored:
            kept = unpack(stored[KEY], _StoredPool)
            self._terms, self._pool = (
                kept.terms,
                Pool(kept.terms.unpack(kept.sums, replica.layout), kept.claims),
            )

    @property
    def cars(self) -> dict[str, int]:
        """By part."""
        return {part: len(self._pool.vehicles(part)) for part in self._pool.sums}

    def joined_with(self, new: Pool, terms: MaskTerms) -> Pool:
        """A sum cannot be taken apart, so it goes whole once one of its updates cannot count."""

        def counts(part: str, claims: list[Claim]) -> bool:
            fits = len(claims) + len(new.claims.get(part, ())) <= most_updates(terms.bits)
            return (
                fits
                and terms == self._terms
                and not self._replica.is_stale(min(each.base for each in claims))
            )

        pool = self._pool.only(part for part, claims in self._pool.claims.items() if counts(part, claims))
        pool.merge(new)
        return pool

    def keep(self, pool: Pool, terms: MaskTerms) -> None:
        if pool.sums or self._pool.sums:
            kept = _StoredPool(terms, terms.pack(pool.sums, self._replica.layout), pool.claims)
            self._out.store(KEY, pack(kept) if pool.sums else None)
        self._terms, self._pool = terms, pool

    def drop_those_with(self, vehicles: Collection[str]) -> None:
        pool = self._pool
        others = [part for part in pool.sums if pool.vehicles(part).isdisjoint(vehicles)]
        if self._terms is not None and len(others) < len(pool.sums):
            self.keep(pool.only(others), self._terms)
