"""The EPC's whole protocol, put together from its parts."""

import math
from collections.abc import Set

from msgspec.structs import replace

from epc_server.core.admission import Admission
from epc_server.core.assessment import Assessment
from epc_server.core.batches import Again, Arrival, Batch, Briefing, Parcel, Unreadable
from epc_server.core.commands import RESTART, Command, Enrol, IntakeState, Restart, SetPolicy
from epc_server.core.history import HISTORY_BYTES
from epc_server.core.intake import Terms, check_report
from epc_server.core.issuer import Issuer
from epc_server.core.masked.unmasking import Unmasking
from epc_server.core.progress import Progress
from epc_server.core.reception import Reception
from epc_server.core.replies import TOO_MANY_CATCH_UPS, Replies
from epc_server.core.roster import UPGRADE_PROBLEM, Roster
from epc_server.core.rounds import Round, quorum
from epc_server.record.chain import RESTORED
from fleetlink.errors import Refused
from fleetlink.protocol.drops import Drops
from fleetlink.protocol.effects import Effect, Effects
from fleetlink.protocol.events import Connected, Delivered, Disconnected, Event
from fleetlink.protocol.masking import TERMS_CHANGED
from fleetlink.protocol.messages import ContributionParcel, Report, ToEpc, Verdict, Version
from fleetlink.protocol.policy import Policy
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.turns import is_invited, next_turn
from fleetlink.security.identity import Keys, Signed
from fleetlink.security.masks import KEYHOLDER
from fleetlink.transport import topics
from fleetlink.wire import Stored, unpack, unpack_one_of

TICK_S = 1.0
CATCH_UP_GAP_S = 0.9  # between one car's catch-ups; it reports at most once a second
CARS_PER_TICK, LONGEST_TICK_S = 10_000, 10.0  # a tick looks at every car, so a large fleet's come less often

Input = Event | Command | IntakeState | Batch


class Epc:
    """The driver calls `handle` for each event, and with a `Tick` at `wake_at_s`.

    `policy` is what the operator wants now; it is signed anew if it differs from the stored one.
    `with_workers`, the cars' messages come in batches, and `IntakeState` says whether they can.
    """

    def __init__(
        self,
        keys: Keys,
        policy: Policy,
        stored: Stored,
        history_bytes: int = HISTORY_BYTES,
        with_workers: bool = False,
    ) -> None:
        self._keys = keys
        self._out = out = Effects()
        self._issuer = Issuer(keys, stored, history_bytes, self._announce, out)
        self.replica: Replica = self._issuer.replica
        self.roster = Roster(stored, out)
        self.assessment = Assessment(stored, self.replica, out)
        self._replies = Replies(
            keys, self.replica, self._issuer.history, self.roster, self.assessment.vouching, out
        )
        self.masks = Unmasking(keys, stored, self.replica, out)
        self._admission = Admission(self._issuer, self.roster, self.masks, self._replies, out)
        self.drops = Drops(out)
        self._reception = Reception(self.replica, self.roster, self._replies, with_workers, out)
        self._progress = Progress(self.replica, out)
        self._needed = 1
        self._now_s = -math.inf
        self._tick_at_s = self.wake_at_s = -math.inf
        out.log(
            "started", round=self.replica.version.number, encoder_parameters=self.replica.layout.parameters
        )
        self._wanted = policy
        self._sign_policy()
        self._forget_unshared_positions()
        self.round = self._new_round(math.inf)

    def handle(self, event: Input, now_s: float) -> list[Effect]:
        self._now_s = now_s
        self.round.opened_at_s = min(self.round.opened_at_s, now_s)
        self._take_or_drop(event, now_s)
        rounds = self.replica.policy.settings.rounds
        if now_s >= self._tick_at_s or (self._may_close(now_s) and self.replica.is_learning):
            self._tick(now_s)
        self._admission.take_deferred(self.round, now_s)
        self._replies.acknowledge_some(now_s)
        soonest_s = self.round.opened_at_s + rounds.min_interval_s
        self.wake_at_s = min(
            self._tick_at_s,
            soonest_s + 1e-6 if soonest_s > now_s else math.inf,
            self._replies.wake_at_s,
        )
        return self._out.take()

    def terms(self) -> Terms:
        return self._admission.terms()

    def briefing(self) -> Briefing:
        """What an intake worker needs to make a batch."""
        return self._admission.briefing(self.round)

    def review(self, batch: Batch) -> Again | None:
        """None if `handle` may be given the batch, as the very next event."""
        return self._admission.review(self.round, batch)

    def _take_or_drop(self, event: Input | Arrival, now_s: float) -> None:
        try:
            self._take(event, now_s)
        except Refused as refusal:
            self.drops.count(refusal)

    def _take(self, event: Input | Arrival, now_s: float) -> None:
        match event:
            case Delivered() if event.topic == topics.up(KEYHOLDER):
                self.masks.on_keyholder(event.payload, now_s)
                self._tick_at_s = now_s
            case Delivered():
                if arrival := self._reception.on_delivered(event, now_s):
                    self._on_arrival(arrival, now_s)
            case Batch():
                self._on_batch(event, now_s)
            case Parcel() | Unreadable():
                self._reception.check_sender(event.sender)
                self._on_arrival(event, now_s)
            case IntakeState():
                self._tick_at_s = now_s
                self._reception.on_intake_state(event.problem)
            case Connected():
                self._reception.on_connected(now_s)
            case Disconnected():
                self._reception.on_disconnected()
            case Enrol():
                self.roster.enrol(event.card)
            case SetPolicy():
                self._wanted = event.policy
                self._sign_policy()
                self._forget_unshared_positions()
                if not self.round.senders or self.round.vehicles & set(event.policy.revoked):
                    self._abandon_round(self.round.opened_at_s)
            case Restart():
                self._restart(event, now_s)

    def _restart(self, order: Restart, now_s: float) -> None:
        self._out.store(RESTART, None)
        self._wanted = order.policy or self._wanted
        self.assessment.plateau.withdraw()
        self._sign_policy()
        self._forget_unshared_positions()
        self._issuer.restart(order)
        self.roster.on_restart(self.replica.version.number if order.new_trial else None)
        self._progress.on_restart(order.new_trial, now_s)
        self._abandon_round(now_s)
        self._tick_at_s = now_s  # so that status never mixes the time before and after

    def _forget_unshared_positions(self) -> None:
        if not self.replica.policy.settings.share_positions:
            self.roster.forget_positions()

    def _on_arrival(self, parcel: Arrival, now_s: float) -> None:
        if isinstance(parcel, Unreadable):
            if parcel.is_other_format:
                self.roster.set_problem(parcel.sender, UPGRADE_PROBLEM)
            raise Refused(parcel.reason)
        opened: ToEpc = unpack_one_of(parcel.data, ToEpc)
        if isinstance(opened, ContributionParcel):
            self._admission.on_contribution(self.round, parcel.sender, parcel.key, opened.contribution, now_s)
        else:
            self._on_report(parcel.sender, check_report(opened.report, self._admission.signing_key), now_s)

    def _on_batch(self, batch: Batch, now_s: float) -> None:
        """Reports come last, so that none is told to repeat a contribution which came with it."""
        self._admission.merge(self.round, batch, now_s)
        for other in batch.others:
            self._take_or_drop(other, now_s)
        for sender, body in batch.reports:
            try:
                self._on_report(sender, unpack(body, Report), now_s)
            except Refused as refusal:
                self.drops.count(refusal)

    def _unmask_round(self, now_s: float) -> None:
        try:
            self.masks.open(self.round)
        except Refused as refusal:
            self._renew_masks("the round failed", now_s)
            self._on_failure(refusal)
        else:
            self._close_round(now_s)

    def _renew_masks(self, reason: str, now_s: float) -> None:
        self.masks.renew()
        self._issuer.reissue(reason)
        lost, self.round = self.round, self._new_round(now_s)
        self.masks.unseal()
        if lost.senders:
            self._progress.on_failure(reason)
        for key, sender in lost.senders.items():
            self._replies.answer(sender, Verdict(key, "refused", TERMS_CHANGED))

    def _on_report(self, sender: str, report: Report, now_s: float) -> None:
        direct, share_position = report.vehicle == sender, self.replica.policy.settings.share_positions
        try:
            seen = self.roster.on_report(report, direct, share_position, now_s)
        except Refused:
            if self.roster.forgotten_boot(report) is not None:  # not a replay after all, but a restored unit
                self._replies.to_report(report, sender, self.round.senders)
            raise
        self.assessment.on_report(report)
        if report.proof is not None:
            self._recover_from_restore(*report.proof)
        if now_s - seen.caught_up_at_s >= CATCH_UP_GAP_S and (report.wants is not None or report.fetch):
            seen.caught_up_at_s = now_s
            if not self._replies.catch_up(report, sender, now_s):
                self.drops.count(Refused(TOO_MANY_CATCH_UPS))
        self._replies.to_report(report, sender, self._admission.held(self.round))

    def _recover_from_restore(self, signed_version: Signed, signed_policy: Signed) -> None:
        """A car holds what we signed and have forgotten, so we were restored from a backup."""
        theirs = signed_policy.verify(Policy, self._keys.signing_key)
        if signed_policy != self.replica.signed_policy:
            self._sign_policy(theirs.serial, theirs.revoked)
        number = signed_version.verify(Version, self._keys.signing_key).number
        if number >= self.replica.version.number and signed_version != self.replica.signed_version:
            self._issuer.go_on_above(number, RESTORED)
            self._reception.lookout.on_restored(self._now_s)
            self._abandon_round(self._now_s)

    def _tick(self, now_s: float) -> None:
        self._tick_at_s = now_s + min(
            TICK_S * max(len(self.roster.present) // CARS_PER_TICK, 1), LONGEST_TICK_S
        )
        policy, rounds = self.replica.policy, self.replica.policy.settings.rounds
        turn = self.replica.version.turn
        learning = self.masks.tick(self.roster.learning(policy.revoked, now_s).keys(), now_s)
        self._replies.tell_every_car(f"the EPC needs {self.masks.lack}" if self.masks.lack else "")
        self._needed = quorum(sum(is_invited(name, turn) for name in learning), rounds)
        running = self.replica.is_learning
        if running and self.masks.is_answered:
            self._unmask_round(now_s)
        elif running and (reason := self.masks.why_renew(self.round)):
            self._renew_masks(reason, now_s)
        elif running and self._may_close(now_s):
            if self.replica.version.masking is None:
                self._close_round(now_s)
            else:
                self.masks.seal(self.round, now_s)
        elif running and now_s - self.round.opened_at_s >= rounds.deadline_s:
            self._reissue_if_stuck(learning, now_s)
        if self._no_version_is_near(now_s) and self.assessment.vouching.count():
            self._replies.ask_every_car_to_report()  # each car's report gets the news
        self._reception.tick(now_s)
        self.drops.log_now_and_then(now_s)
        self.roster.save_reports()
        self.assessment.save_scores()
        self._progress.note(self.round, self._needed, len(learning), self._reception.lack, self.masks, now_s)

    def _may_close(self, now_s: float) -> bool:
        may_close = self.round.may_close(self._needed, self.replica.policy.settings.rounds, now_s)
        return may_close and not (self.masks.holds_rounds or self.masks.is_sealed)

    def _reissue_if_stuck(self, learning: Set[str], now_s: float) -> None:
        """Each car trains a version once, and only in its turn. Then only a new number helps."""
        policy, version, have = self.replica.policy, self.replica.version, self.round.vehicles
        least = policy.settings.rounds.min_vehicles
        if len(have) >= least:
            return
        if len(have | self.roster.stranded(version.number, policy.revoked, now_s)) >= least:
            self._issuer.reissue("too many updates were lost")
        elif version.turn is not None and len(have | learning) >= least:
            self._issuer.reissue("too few of the invited cars answered")
            self.round.opened_at_s = now_s  # the next cars get a whole deadline too

    def _no_version_is_near(self, now_s: float) -> bool:
        policy = self.replica.policy
        overdue = now_s - self.round.opened_at_s >= policy.settings.rounds.deadline_s
        return overdue or not self.replica.is_learning

    def _announce(self, version: Version) -> Version:
        policy = self.replica.policy
        learning = self.roster.learning(policy.revoked, self._now_s)
        turn = next_turn(self.replica.version.turn, learning, policy.settings.rounds.max_vehicles)
        return replace(self.masks.written_into(self.assessment.written_into(version)), turn=turn)

    def _close_round(self, now_s: float) -> None:
        closed, self.round = self.round, self._new_round(now_s)
        before = self.replica.version.number
        self.assessment.reliability.judge(closed)
        try:
            self._issuer.step(closed, self._needed)
        except Refused as refusal:
            self._issuer.go_on_above(before, "the round failed")
            self._on_failure(refusal)
            return
        version = self.replica.version
        self.roster.count(closed, version.number, self.replica.policy.settings.rounds.max_age)
        self._out.log(
            "round",
            round=version.number,
            step=version.step,
            sha256=version.sha256.hex(),
            vehicles=len(closed.vehicles),
            senders=len(closed.senders),
            quorum=self._needed,
            seconds=round(now_s - closed.opened_at_s, 2),
        )
        self._progress.on_round(now_s - closed.opened_at_s, now_s)
        self.assessment.on_round(before)
        self._replies.on_counted(closed.senders)
        self._sign_policy()

    def _on_failure(self, refusal: Refused) -> None:
        self._out.log("round_failed", reason=str(refusal))
        self._progress.on_failure(str(refusal))

    def _abandon_round(self, opened_at_s: float) -> None:
        """Nothing in it was acknowledged, so its senders will repeat what may still count."""
        if self.round.senders:
            self._replies.ask_every_car_to_report()
        self.round = self._new_round(opened_at_s)
        self.masks.unseal()

    def _new_round(self, opened_at_s: float) -> Round:
        return Round(self.replica.layout, self.replica.policy.settings.aggregation, opened_at_s)

    def _sign_policy(self, above: int = -1, revoked: tuple[str, ...] = ()) -> None:
        """A revocation is for good, even one that a restored backup has never heard of."""
        converged = self.assessment.plateau.converged_round is not None
        finished = converged and self._wanted.settings.rounds.stop_at_convergence
        revoked = tuple(sorted({*self._wanted.revoked, *self.replica.policy.revoked, *revoked}))
        self.masks.on_revoked(frozenset(revoked))
        self._issuer.set_policy(
            replace(self._wanted, paused=self._wanted.paused or finished, revoked=revoked), above
        )
