"""Checks a contribution's signatures and receipts before any of its values are decoded."""

from sys import intern

from msgspec.structs import replace

from epc_server.core.roster import Roster
from epc_server.core.rounds import Round
from epc_server.core.versions import Issuer
from fleetlink.errors import Refused
from fleetlink.messages import LINEAGE_ENDED, Contribution, Norms, Receipt, UpdateParcel, Version
from fleetlink.wire import content_id, pack


class BadReceipt(Refused):
    """It may be one member's fault, which its head could not see."""


def checked_receipts(
    sender: str, contribution: Contribution, issuer: Issuer, roster: Roster, round: Round
) -> list[Receipt]:
    policy = issuer.line.policy
    base = contribution.base.peek(Version).number
    if base < issuer.line.version.lineage:
        raise Refused(LINEAGE_ENDED)
    if policy.too_old(base, issuer.line.version.number):
        raise Refused("too old")
    if not issuer.is_base(contribution.base):
        raise Refused("its base is not on the EPC's line of versions")
    receipts: dict[str, Receipt] = {}
    for signed in contribution.receipts:
        try:
            receipt = signed.verify(Receipt, roster.key(signed.peek(Receipt).vehicle, policy.revoked))
        except Refused as refusal:
            raise BadReceipt(f"a receipt: {refusal}") from None
        if (receipt.head, receipt.base) != (sender, base):
            raise Refused("a receipt names another head or base")
        counted = base in roster.account(receipt.vehicle).counted
        if counted or receipt.vehicle in receipts or (receipt.vehicle, base) in round.updates:
            raise BadReceipt(f"a second update to one version, from {receipt.vehicle}")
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


def with_measured_norms(receipts: list[Receipt], sender: str, measured: Norms) -> list[Receipt]:
    """A head has checked its members' norms. Its own count as no less than those of what it sent."""
    if len(receipts) == 1:
        return [replace(receipts[0], norms=measured)]
    return [
        replace(each, norms={part: max(norm, measured[part]) for part, norm in each.norms.items()})
        if each.vehicle == sender
        else each
        for each in receipts
    ]
