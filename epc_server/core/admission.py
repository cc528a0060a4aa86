"""Which contributions go into the open round, whether they come one by one or in a worker's batch."""

from collections import ChainMap
from collections.abc import Container
from typing import Any

from epc_server.core.batches import Again, Batch, Briefing
from epc_server.core.intake import BadReceipt, Checked, LeftOut, Terms, check_contribution
from epc_server.core.issuer import Issuer
from epc_server.core.masked.unmasking import Unmasking
from epc_server.core.replies import Replies
from epc_server.core.roster import Roster
from epc_server.core.rounds import Round
from fleetlink.errors import Refused
from fleetlink.protocol.drops import Complaints
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import BLAMELESS, Verdict
from fleetlink.security.identity import Signed

MOST_DEFERRED = 256  # contributions that wait while a masked round is opened. Cars repeat any others


class Admission:
    def __init__(
        self, issuer: Issuer, roster: Roster, masks: Unmasking, replies: Replies, out: Effects
    ) -> None:
        self._issuer = issuer
        self._replica = issuer.replica
        self._roster = roster
        self._masks = masks
        self._replies = replies
        self._refusals = Complaints("contribution_refused", out)
        self._deferred: dict[bytes, tuple[str, Signed]] = {}

    def signing_key(self, vehicle: str) -> bytes:
        return self._roster.key(vehicle, self._replica.policy.revoked)

    def terms(self) -> Terms:
        replica = self._replica
        max_age = replica.policy.settings.rounds.max_age
        return Terms(replica.layout, replica.version, self._issuer.bases, max_age, self.signing_key)

    def briefing(self, round: Round) -> Briefing:
        policy = self._replica.policy
        max_age = policy.settings.rounds.max_age
        return Briefing(self._replica.layout, self._issuer.bases, max_age, policy.revoked, round.aggregation)

    def held(self, round: Round) -> Container[bytes]:
        """The contributions that need not be sent again."""
        return ChainMap[bytes, Any](round.senders, self._deferred) if self._deferred else round.senders

    def on_contribution(self, round: Round, sender: str, key: bytes, signed: Signed, now_s: float) -> None:
        if key in round.senders:
            return
        if self._roster.delivered(sender, key):
            self._replies.answer(sender, Verdict(key, "counted"))
            return
        if self._masks.is_sealed:
            if len(self._deferred) < MOST_DEFERRED:
                self._deferred[key] = sender, signed
            return
        try:
            _check_room(round, 0)
            checked = check_contribution(sender, signed, self.terms())
            self._check(round, checked, 0)
        except Refused as refusal:
            self._refuse(sender, key, refusal)
            return
        round.add(key, checked)
        for receipt in checked.receipts:
            self._roster.on_update(receipt.vehicle, now_s)

    def take_deferred(self, round: Round, now_s: float) -> None:
        if self._deferred and not self._masks.is_sealed:
            deferred, self._deferred = self._deferred, {}
            for key, (sender, signed) in deferred.items():
                self.on_contribution(round, sender, key, signed, now_s)

    def review(self, round: Round, batch: Batch) -> Again | None:
        """Nothing can be taken out of a sum. What is left out comes back unsummed, to `on_contribution`."""
        briefing = self.briefing(round)
        if self._masks.is_sealed and batch.summed:
            return Again(briefing, frozenset(batch.summed))
        if batch.briefing != briefing:
            return Again(briefing, frozenset())
        without, senders, updates = set(), 0, 0
        for key, checked in batch.summed.items():
            try:
                _check_room(round, senders)
                self._check(round, checked, updates)
            except Refused:
                without.add(key)
            else:
                senders, updates = senders + 1, updates + len(checked.receipts)
        return Again(briefing, frozenset(without)) if without else None

    def merge(self, round: Round, batch: Batch, now_s: float) -> None:
        """A batch that has just passed its `review`."""
        round.merge(batch.round)
        for vehicle in batch.round.vehicles:
            self._roster.on_update(vehicle, now_s)

    def _check(self, round: Round, checked: Checked, updates_ahead: int) -> None:
        self._roster.refuse_repeats(checked, round)
        self._masks.check(checked, len(round.updates) + updates_ahead)

    def _refuse(self, sender: str, key: bytes, refusal: Refused) -> None:
        reason, blamed = str(refusal), refusal.vehicle if isinstance(refusal, LeftOut) else sender
        if reason not in BLAMELESS and self._refusals.log(
            self._replica.version.number, sender=blamed, reason=reason
        ):
            self._roster.amend(blamed, refusal=reason)
        self._replies.answer(
            sender, Verdict(key, "split" if isinstance(refusal, BadReceipt) else "refused", reason)
        )


def _check_room(round: Round, senders_ahead: int) -> None:
    if round.room <= senders_ahead:
        raise Refused("the round has as many senders as its rule can hold")
