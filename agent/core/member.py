"""Takes each of the car's own updates to exactly one head: another car, or the car itself.

Until the car signs a receipt, an update may start again elsewhere. After that, never.
"""

import math
from dataclasses import dataclass, field

from agent.core.clustering.vib import Vib
from agent.core.radio import Radio
from agent.core.settings import VehicleSettings
from ch_daemon.collect import Collector
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.masking import Ticket
from fleetlink.protocol.messages import (
    LINEAGE_ENDED,
    Commit,
    Confirm,
    Contribution,
    Evidence,
    Norms,
    Receipt,
    Reject,
    Settle,
    Tasks,
    UpdateParcel,
    Version,
)
from fleetlink.protocol.replica import Replica
from fleetlink.security.identity import Identity, Signed
from fleetlink.wire import Message, Stored, content_id, pack, stored_under, unpack

RETRY_S = 1.0
REJECTED_FOR_S = 20.0  # a head that was full may have room again, and a car without a modem has no other way


class OwnUpdate(Message, frozen=True):
    update: Contribution
    norms: Norms
    evidence: Evidence = {}  # noqa: RUF012
    tasks: Tasks = None
    ticket: Ticket | None = None


@dataclass
class _Update:
    base: int
    parcel: bytes
    kept: OwnUpdate
    receipt: Signed | None = None
    head: str | None = None
    offered_at_s: float = math.inf
    retry_at_s: float = -math.inf
    rejected_until_s: dict[str | None, float] = field(default_factory=dict)

    def rejected_by(self, head: str | None, now_s: float) -> bool:
        return now_s < self.rejected_until_s.get(head, now_s)


class Member:
    def __init__(
        self,
        identity: Identity,
        stored: Stored,
        replica: Replica,
        vib: Vib,
        radio: Radio,
        collector: Collector,
        settings: VehicleSettings,
        out: Effects,
    ) -> None:
        self._identity = identity
        self._replica = replica
        self._vib = vib
        self._radio = radio
        self._collector = collector
        self._patience_s = settings.v2v.patience_s
        self._by_link_life = settings.clustering.by_link_life
        self._out = out
        self._updates: dict[bytes, _Update] = {}
        for key, value in stored_under(stored, "update/"):
            update = self._hold(unpack(value, OwnUpdate))
            if f"receipt/{key}" in stored:
                update.receipt = unpack(stored[f"receipt/{key}"], Signed)
                update.head = update.receipt.peek(Receipt).head

    @property
    def has_unsent(self) -> bool:
        return any(update.receipt is None for update in self._updates.values())

    @property
    def bases(self) -> list[int]:
        return [update.base for update in self._updates.values()]

    def add(self, own: OwnUpdate) -> None:
        self._out.store(f"update/{self._hold(own).base}", pack(own))

    def drop_clear_updates(self, reason: str) -> None:
        for update_id, update in list(self._updates.items()):
            if update.kept.ticket is None:
                self._out.log("update_dropped", vehicle=self._identity.name, base=update.base, reason=reason)
                self._forget(update_id)

    def route(self, head: str | None, is_head: bool, online: bool, now_s: float) -> None:
        for update_id, update in list(self._updates.items()):
            if self._replica.is_stale(update.base):
                late = "no link in time" if update.receipt is None else "head left before the receipt"
                reason = LINEAGE_ENDED if update.base < self._replica.version.lineage else late
                self._out.log("update_dropped", vehicle=self._identity.name, base=update.base, reason=reason)
                self._forget(update_id)
            elif update.receipt is not None:
                if update.head in self._vib.neighbours and now_s >= update.retry_at_s:
                    self._commit(update, now_s)
            elif is_head or (online and not self._head_will_do(head, update, now_s)):
                self._collector.add_own(
                    update_id, update.kept.update, self._sign(update_id, self._identity.name), now_s
                )
                self._out.log("update_sent", base=update.base, head=self._identity.name)
                self._forget(update_id)
            else:
                self._offer(update_id, None if update.rejected_by(head, now_s) else head, now_s)

    def on_confirm(self, sender: str, confirm: Confirm, now_s: float) -> None:
        update = self._updates.get(confirm.update)
        if update is not None and update.head == sender and update.receipt is None:
            self._radio.outbox.cancel(confirm.update)
            update.receipt = self._sign(confirm.update, sender)
            self._out.store(f"receipt/{update.base}", pack(update.receipt))
            self._out.log("update_sent", base=update.base, head=sender)
            self._commit(update, now_s)

    def on_reject(self, sender: str, reject: Reject, now_s: float) -> None:
        update = self._updates.get(reject.update)
        if update is not None and update.head == sender and update.receipt is None:
            update.rejected_until_s[sender] = now_s + REJECTED_FOR_S
            self._out.log("update_rejected", base=update.base, head=sender, reason=reject.reason)

    def on_settle(self, sender: str, settle: Settle) -> None:
        update = self._updates.get(settle.update)
        if update is not None and update.head == sender and update.receipt is not None:
            self._forget(settle.update)

    def _head_will_do(self, head: str | None, update: _Update, now_s: float) -> bool:
        neighbour = self._vib.neighbours.get(head or "")
        transfer_s = self._radio.pace.seconds_for(len(update.parcel))
        return (
            neighbour is not None
            and neighbour.hello.online
            and head not in self._replica.version.doubts
            and not update.rejected_by(head, now_s)
            and max(now_s - update.offered_at_s, transfer_s) < self._patience_s
            and (not self._by_link_life or self._vib.stays_for(neighbour, transfer_s + RETRY_S))
        )

    def _offer(self, update_id: bytes, head: str | None, now_s: float) -> None:
        update = self._updates[update_id]
        if head != update.head:
            self._radio.outbox.cancel(update_id)
            update.head, update.retry_at_s = head, now_s
        if head is not None and self._radio.outbox.sending(update_id):
            update.retry_at_s = now_s + RETRY_S
        elif head is not None and now_s >= update.retry_at_s:
            update.offered_at_s, update.retry_at_s = min(update.offered_at_s, now_s), now_s + RETRY_S
            self._radio.outbox.offer(update.parcel, head, now_s)

    def _sign(self, update_id: bytes, head: str) -> Signed:
        update = self._updates[update_id]
        name, kept = self._identity.name, update.kept
        return self._identity.keys.sign(
            Receipt(name, update.base, update_id, head, kept.norms, kept.evidence, kept.tasks, kept.ticket)
        )

    def _commit(self, update: _Update, now_s: float) -> None:
        assert update.head is not None and update.receipt is not None
        self._radio.send(update.head, Commit(update.receipt))
        update.retry_at_s = now_s + RETRY_S / 4

    def _hold(self, kept: OwnUpdate) -> _Update:
        parcel = pack(UpdateParcel(self._identity.name, kept.update))
        update = self._updates[content_id(parcel)] = _Update(
            kept.update.base.peek(Version).number, parcel, kept
        )
        return update

    def _forget(self, update_id: bytes) -> None:
        update = self._updates.pop(update_id)
        self._radio.outbox.cancel(update_id)
        self._out.store(f"update/{update.base}", None)
        self._out.store(f"receipt/{update.base}", None)
