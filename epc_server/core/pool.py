"""Masked updates, added up. Two pools can be merged."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fleetlink.protocol.masking import Claim, Sums, add_to
from fleetlink.protocol.messages import Receipt


@dataclass
class Pool:
    sums: Sums = field(default_factory=dict)
    claims: dict[str, list[Claim]] = field(default_factory=dict)
    """By part, the updates in its sum."""
    needs: dict[str, frozenset[str]] = field(default_factory=dict)
    """By task, the parts that every car with that task has trained."""

    def add(self, receipts: Iterable[Receipt], sums: Sums) -> None:
        add_to(self.sums, sums)
        for receipt in receipts:
            assert receipt.ticket is not None
            claim = Claim(receipt.vehicle, receipt.base, tuple(sorted(receipt.norms)), receipt.ticket)
            for part in claim.parts:
                self.claims.setdefault(part, []).append(claim)
            self._note_needs(dict.fromkeys(receipt.tasks or (), frozenset(claim.parts)))

    def merge(self, other: "Pool") -> None:
        add_to(self.sums, other.sums)
        for part, claims in other.claims.items():
            self.claims[part] = self.claims.get(part, []) + claims
        self._note_needs(other.needs)

    def only(self, parts: Iterable[str]) -> "Pool":
        kept = sorted(parts)
        return Pool({part: self.sums[part] for part in kept}, {part: self.claims[part] for part in kept})

    def vehicles(self, part: str) -> set[str]:
        return {claim.vehicle for claim in self.claims[part]}

    def _note_needs(self, needs: dict[str, frozenset[str]]) -> None:
        for task, parts in needs.items():
            self.needs[task] = self.needs.get(task, parts) & parts
