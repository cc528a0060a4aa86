"""Takes members' updates: checks each, stores it, confirms it, and waits for its receipt."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fleetlink.errors import Refused
from fleetlink.protocol.contribution import measure_and_clip
from fleetlink.protocol.drops import Complaints
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import (
    LINEAGE_ENDED,
    MAX_MEMBERS,
    Confirm,
    Contribution,
    Norms,
    Receipt,
    Reject,
    Settle,
    V2VMessage,
    Version,
)
from fleetlink.protocol.replica import Replica
from fleetlink.security.identity import Card, Identity, Signed
from fleetlink.weights.layout import Layout
from fleetlink.wire import Message, Stored, pack, stored_under, unpack

MAX_HELD = 4 * MAX_MEMBERS
MAX_HELD_PER_MEMBER = 12  # one for each version that may still count, under the default `max_age`
MAX_OVERHEAD_BYTES = 64 * 1024  # beyond a whole encoder; the head pays for what it passes on


class _StoredMemberUpdate(Message, frozen=True):
    vehicle: str
    update: Contribution
    norms: Norms


@dataclass
class HeldUpdate:
    vehicle: str
    update: Contribution
    base: int
    norms: Norms
    """As measured here."""
    since_s: float = -math.inf
    receipt: Signed | None = None


def _measure(update: Contribution, layout: Layout) -> Norms:
    if (terms := update.base.peek(Version).masking) is not None:
        return dict.fromkeys(terms.unpack(update.parts, layout), 0.0)
    return measure_and_clip(update.parts, update.base.peek(Version), layout)[1]


def _describes(receipt: Receipt, held: HeldUpdate) -> bool:
    """The EPC sets its clip by the norms in receipts, and cannot measure them in a mean."""
    return (receipt.vehicle, receipt.base, receipt.norms.keys()) == (
        held.vehicle,
        held.base,
        held.norms.keys(),
    ) and all(math.isclose(receipt.norms[part], norm, rel_tol=1e-3) for part, norm in held.norms.items())


class Collector:
    def __init__(
        self,
        identity: Identity,
        stored: Stored,
        replica: Replica,
        send: Callable[[str, V2VMessage], None],
        out: Effects,
    ) -> None:
        self._identity = identity
        self._replica = replica
        self._send = send
        self._out = out
        self.held: dict[bytes, HeldUpdate] = {}
        self._checking: dict[bytes, str] = {}
        self._refusals = Complaints("update_refused", out)
        self._receipted: set[tuple[str, int]] = set()
        for key, value in stored_under(stored, "held/"):
            held = self._hold(bytes.fromhex(key), unpack(value, _StoredMemberUpdate))
            if f"held-receipt/{key}" in stored:
                self._note_receipt(held, unpack(stored[f"held-receipt/{key}"], Signed), -math.inf)

    def has_receipt(self, vehicle: str, base: int) -> bool:
        return (vehicle, base) in self._receipted

    def knows(self, sender: str, update_id: bytes) -> bool:
        """Whether a chunk of this update is a repeat. If so, our confirmation was lost."""
        if update_id in self.held and self.held[update_id].vehicle == sender:
            self._send(sender, Confirm(update_id))
        return update_id in self.held or update_id in self._checking

    def on_update(self, sender: str, update_id: bytes, update: Contribution) -> None:
        try:
            base = update.base.verify(Version, self._identity.credentials.epc_key).number
            if self._replica.is_stale(base):
                raise Refused(self._why_stale(base))
            if len(pack(update.parts)) > self._replica.layout.whole_bytes + MAX_OVERHEAD_BYTES:
                raise Refused("larger than the model allows")
            owners = [*(held.vehicle for held in self.held.values()), *self._checking.values()]
            if len(owners) >= MAX_HELD or owners.count(sender) >= MAX_HELD_PER_MEMBER:
                raise Refused("the head is full")
        except Refused as refusal:
            self._reject(sender, update_id, refusal)
            return
        self._checking[update_id] = sender
        update = Contribution(update.base, update.parts)
        self._out.compute(
            partial(_measure, update, self._replica.layout), partial(self._checked, sender, update_id, update)
        )

    def on_receipt(self, sender: Card, signed: Signed, now_s: float) -> None:
        receipt = signed.verify(Receipt, sender.signing_key)
        held = self.held.get(receipt.update)
        if held is not None and held.receipt is None:
            if receipt.head != self._identity.name or not _describes(receipt, held):
                raise Refused("a receipt does not match its update")
            if sender.name != held.vehicle or self.has_receipt(held.vehicle, held.base):
                raise Refused("a second receipt for one version")
            self._keep_receipt(receipt.update, signed, now_s)
        # One that is too old may have been pruned without its receipt. The member must report it as lost.
        if held is not None or not self._replica.is_stale(receipt.base):
            self._send(sender.name, Settle(receipt.update))

    def add_own(self, update_id: bytes, update: Contribution, receipt: Signed, now_s: float) -> None:
        self._keep(update_id, _StoredMemberUpdate(self._identity.name, update, receipt.peek(Receipt).norms))
        self._keep_receipt(update_id, receipt, now_s)

    def forget(self, update_id: bytes) -> None:
        del self.held[update_id]
        self._out.store(f"held/{update_id.hex()}", None)
        self._out.store(f"held-receipt/{update_id.hex()}", None)

    def prune(self) -> None:
        policy, is_stale = self._replica.policy, self._replica.is_stale
        self._receipted = {each for each in self._receipted if not is_stale(each[1])}
        for update_id, held in list(self.held.items()):
            if held.vehicle in policy.revoked or is_stale(held.base):
                if held.receipt is not None:
                    reason = "revoked" if held.vehicle in policy.revoked else self._why_stale(held.base)
                    self._out.log("update_dropped", vehicle=held.vehicle, base=held.base, reason=reason)
                self.forget(update_id)

    def _checked(
        self, sender: str, update_id: bytes, update: Contribution, norms: Norms | Refused, now_s: float
    ) -> None:
        del self._checking[update_id]
        if isinstance(norms, Refused):
            self._reject(sender, update_id, norms)
        else:
            self._keep(update_id, _StoredMemberUpdate(sender, update, norms)).since_s = now_s
            self._send(sender, Confirm(update_id))

    def _why_stale(self, base: int) -> str:
        return LINEAGE_ENDED if base < self._replica.version.lineage else "too old"

    def _reject(self, sender: str, update_id: bytes, refusal: Refused) -> None:
        if str(refusal) != LINEAGE_ENDED:  # that is no fault of the member's
            self._refusals.log(self._replica.version.number, vehicle=sender, reason=str(refusal))
        self._send(sender, Reject(update_id, str(refusal)))

    def _keep(self, update_id: bytes, kept: _StoredMemberUpdate) -> HeldUpdate:
        self._out.store(f"held/{update_id.hex()}", pack(kept))
        return self._hold(update_id, kept)

    def _hold(self, update_id: bytes, kept: _StoredMemberUpdate) -> HeldUpdate:
        base = kept.update.base.peek(Version).number
        held = self.held[update_id] = HeldUpdate(kept.vehicle, kept.update, base, kept.norms)
        return held

    def _keep_receipt(self, update_id: bytes, receipt: Signed, now_s: float) -> None:
        self._out.store(f"held-receipt/{update_id.hex()}", pack(receipt))
        self._note_receipt(self.held[update_id], receipt, now_s)

    def _note_receipt(self, held: HeldUpdate, receipt: Signed, now_s: float) -> None:
        held.receipt, held.since_s = receipt, now_s
        self._receipted.add((held.vehicle, held.base))
