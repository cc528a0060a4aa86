"""From a signed contribution to checked receipts and values that can be added. It changes no state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from sys import intern

from msgspec.structs import replace

from epc_server.record.leaves import Leaves, leaves
from fleetlink.errors import Refused
from fleetlink.protocol.contribution import measure_and_clip
from fleetlink.protocol.masking import TERMS_CHANGED, Sums
from fleetlink.protocol.messages import (
    LINEAGE_ENDED,
    Contribution,
    Norms,
    Receipt,
    Report,
    UpdateParcel,
    Version,
)
from fleetlink.security.identity import Signed
from fleetlink.weights.codec import Coded
from fleetlink.weights.layout import Layout
from fleetlink.weights.sparse import Sparse
from fleetlink.wire import content_id, pack


class BadReceipt(Refused):
    """It may be one member's fault, which its head could not see."""


class LeftOut(BadReceipt):
    """One car may not be in the sum. That is no fault of its head's."""

    def __init__(self, vehicle: str, reason: str) -> None:
        super().__init__(reason)
        self.vehicle = vehicle


@dataclass(frozen=True)
class Terms:
    """All that a check needs to know of the fleet. None of it is secret."""

    layout: Layout
    newest: Version
    bases: Sequence[Signed]
    max_age: int
    signing_key: Callable[[str], bytes]
    """Refuses a car that is unknown or revoked."""


@dataclass(frozen=True)
class Checked:
    sender: str
    base: Version
    age: int
    """In versions."""
    receipts: list[Receipt]
    parts: dict[str, Sparse]
    """Decoded and clipped."""
    coded: Coded
    leaves: Leaves
    """The receipts as they were signed, for the record."""
    masked: Sums = field(default_factory=dict)
    """In place of `parts`."""

    def without_values(self) -> "Checked":
        return Checked(self.sender, self.base, self.age, self.receipts, {}, {}, {})


def check_contribution(sender: str, signed: Signed, terms: Terms) -> Checked:
    """Signatures and receipts come first, so that no stranger's values are decoded."""
    contribution = signed.verify(Contribution, terms.signing_key(sender))
    is_known = contribution.base in terms.bases
    base = _opened(contribution.base) if is_known else contribution.base.peek(Version)
    age = terms.newest.number - base.number
    if base.number < terms.newest.lineage:
        raise Refused(LINEAGE_ENDED)
    if age > terms.max_age:
        raise Refused("too old")
    if not is_known:
        raise Refused("its base is not one of the EPC's versions")
    if base.masking != terms.newest.masking:
        raise Refused(TERMS_CHANGED)
    receipts = _receipts(sender, base.number, contribution, terms)
    hashed = leaves(contribution.receipts, receipts, terms.signing_key)
    if base.masking is not None:
        if not all(receipt.ticket for receipt in receipts):
            raise BadReceipt("it is not masked")
        sums = base.masking.unpack(contribution.parts, terms.layout)
        return Checked(sender, base, age, receipts, {}, {}, hashed, sums)
    parts, norms = measure_and_clip(contribution.parts, base, terms.layout)
    return Checked(
        sender, base, age, _with_measured_norms(receipts, sender, norms), parts, contribution.parts, hashed
    )


def check_report(signed: Signed, signing_key: Callable[[str], bytes]) -> Report:
    return signed.verify(Report, signing_key(signed.peek(Report).vehicle))


@lru_cache(maxsize=16)
def _opened(base: Signed) -> Version:
    """A round's contributions share a few bases, each of which may list hundreds of doubts."""
    return base.peek(Version)


def second_update(vehicle: str) -> BadReceipt:
    return BadReceipt(f"a second update to one version, from {vehicle}")


def _receipts(sender: str, base: int, contribution: Contribution, terms: Terms) -> list[Receipt]:
    receipts: dict[str, Receipt] = {}
    for signed in contribution.receipts:
        try:
            receipt = signed.verify(Receipt, terms.signing_key(signed.peek(Receipt).vehicle))
        except Refused as refusal:
            raise BadReceipt(f"a receipt: {refusal}") from None
        if (receipt.head, receipt.base) != (sender, base):
            raise Refused("a receipt names another head or base")
        if receipt.vehicle in receipts:
            raise second_update(receipt.vehicle)
        receipts[receipt.vehicle] = replace(receipt, vehicle=intern(receipt.vehicle))
    if {name for receipt in receipts.values() for name in receipt.norms} != contribution.parts.keys():
        raise Refused("its receipts do not match its parts")
    if not receipts or not all(receipt.norms for receipt in receipts.values()):
        raise Refused("empty")
    first, *others = receipts.values()
    if not others and first.vehicle != sender:  # the member will be judged by it
        update = UpdateParcel(first.vehicle, Contribution(contribution.base, contribution.parts))
        if content_id(pack(update)) != first.update:
            raise Refused("it is not the update that its receipt names")
    return [first, *others]


def _with_measured_norms(receipts: list[Receipt], sender: str, measured: Norms) -> list[Receipt]:
    """A head has checked its members' norms. Its own count as no less than those of what it sent."""
    if len(receipts) == 1:
        return [replace(receipts[0], norms=measured)]
    return [
        replace(each, norms={part: max(norm, measured[part]) for part, norm in each.norms.items()})
        if each.vehicle == sender
        else each
        for each in receipts
    ]
