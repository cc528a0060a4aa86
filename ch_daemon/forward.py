"""Keeps each contribution until the EPC itself says that it is counted or refused."""

from dataclasses import dataclass

from fleetlink.protocol.effects import Effects
from fleetlink.protocol.masking import is_masked
from fleetlink.protocol.messages import (
    BLAMELESS,
    MAX_PENDING,
    Contribution,
    ContributionParcel,
    Receipt,
    Verdict,
    Version,
)
from fleetlink.security.identity import Identity
from fleetlink.transport import topics
from fleetlink.transport.transfer import publish
from fleetlink.wire import Stored, content_id, pack, stored_under, unpack


@dataclass
class _Pending:
    parcel: bytes
    base: int
    vehicles: list[str]
    due: bool
    updates_in_it: tuple[Contribution, ...]
    """The updates in a mean. If the EPC refuses one car's receipt, the others still count.

    They are not stored, which would double a head's writes for the sake of two rare faults at once.
    """


class Forwarder:
    def __init__(self, identity: Identity, stored: Stored, out: Effects) -> None:
        self._identity = identity
        self._out = out
        self._pending: dict[bytes, _Pending] = {}
        for key, parcel in stored_under(stored, "outbox/"):
            self._hold(parcel, (), due=False)  # the EPC will say whether it has them
            if f"apart/{key}" in stored:  # release 0.1 stored those too
                out.store(f"apart/{key}", None)
        self.refusal = ""
        """Why the last contribution was refused, if it was."""

    @property
    def sent(self) -> tuple[bytes, ...]:
        """What the next report should ask about."""
        return tuple(key for key, pending in self._pending.items() if not pending.due)

    @property
    def updates(self) -> list[tuple[str, int]]:
        return [(name, pending.base) for pending in self._pending.values() for name in pending.vehicles]

    def add(self, contribution: Contribution, updates_in_it: tuple[Contribution, ...] = ()) -> None:
        if len(self._pending) >= MAX_PENDING:
            self._drop(
                min(self._pending, key=lambda key: self._pending[key].base), "the head was offline too long"
            )
        parcel = pack(ContributionParcel(self._identity.keys.sign(contribution)))
        key = self._hold(parcel, updates_in_it, due=True).hex()
        self._out.store(f"outbox/{key}", parcel)

    def send_due(self) -> None:
        for pending in self._pending.values():
            if pending.due:
                pending.due = False
                publish(self._out, topics.up(self._identity.name), pending.parcel)
                self._out.log(
                    "contribution_sent",
                    base=pending.base,
                    vehicles=pending.vehicles,
                    bytes=len(pending.parcel),
                )

    def drop_own_clear_updates(self, reason: str) -> None:
        for key, pending in list(self._pending.items()):
            parts = unpack(pending.parcel, ContributionParcel).contribution.peek(Contribution).parts
            if self._identity.name in pending.vehicles and not is_masked(parts):
                self._drop(key, reason)

    def on_verdict(self, verdict: Verdict) -> None:
        if (pending := self._pending.get(verdict.contribution)) is None:
            return
        if verdict.outcome == "unknown":
            pending.due = True
        elif verdict.outcome == "split" and pending.updates_in_it:
            self._drop(verdict.contribution, "")
            for update in pending.updates_in_it:
                self.add(update)
        else:
            is_a_members = verdict.outcome == "split" and self._identity.name not in pending.vehicles
            self.refusal = "" if verdict.reason in BLAMELESS or is_a_members else verdict.reason
            self._drop(verdict.contribution, verdict.reason)

    def _hold(self, parcel: bytes, updates_in_it: tuple[Contribution, ...], due: bool) -> bytes:
        contribution = unpack(parcel, ContributionParcel).contribution.peek(Contribution)
        vehicles = [receipt.peek(Receipt).vehicle for receipt in contribution.receipts]
        key = content_id(parcel)
        self._pending[key] = _Pending(
            parcel, contribution.base.peek(Version).number, vehicles, due, updates_in_it
        )
        return key

    def _drop(self, key: bytes, reason: str) -> None:
        pending = self._pending.pop(key)
        self._out.store(f"outbox/{key.hex()}", None)
        for vehicle in pending.vehicles if reason else ():
            self._out.log("update_dropped", vehicle=vehicle, base=pending.base, reason=reason)
