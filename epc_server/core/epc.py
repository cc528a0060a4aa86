"""The EPC's whole protocol, put together from its parts."""

import math
from collections import deque
from collections.abc import Set
from sys import intern
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from epc_server.core.accuracy import Accuracy
from epc_server.core.commands import RESTART, Command, Enrol, Restart, SetPolicy
from epc_server.core.history import HISTORY_BYTES
from epc_server.core.intake import BadReceipt, checked_receipts, with_measured_norms
from epc_server.core.reliability import Reliability
from epc_server.core.roster import STRANGER_PROBLEM, UPGRADE_PROBLEM, Presence, Roster, sound_scores
from epc_server.core.rounds import Round, quorum
from epc_server.core.versions import Issuer
from epc_server.core.vouching import Vouching
from fleetlink import topics
from fleetlink.contribution import measure_and_bound
from fleetlink.drops import Complaints, Drops
from fleetlink.effects import Effect, Effects, Subscribe
from fleetlink.errors import Refused
from fleetlink.events import Connected, Delivered, Disconnected, Event
from fleetlink.identity import Keys, Signed
from fleetlink.messages import (
    LINEAGE_ENDED,
    Answer,
    AnswerParcel,
    Contribution,
    ContributionParcel,
    MemberParcel,
    Report,
    ToEpc,
    Verdict,
    Version,
)
from fleetlink.policy import Policy
from fleetlink.transfer import MQTT_CHUNK_BYTES, Inbox, publish, published_chunk
from fleetlink.turns import is_invited, next_turn
from fleetlink.version import Line
from fleetlink.wire import OtherFormat, Stored, content_id, pack, unpack_one_of

TICK_S = 1.0
SERVE_GAP_S = 0.9  # between one car's catch-ups; it reports at most once a second
ACKNOWLEDGE_AT_ONCE, ACKNOWLEDGE_GAP_S = 100, 0.05  # a large round's answers would otherwise all queue up
PARCELS_AT_ONCE = 64  # of the largest size; compact updates are one chunk, and never wait here


class Epc:
    """The driver calls `handle` for each event, and with a `Tick` at `wake_at_s`.

    `policy` is what the operator wants now; it is signed anew if it differs from the stored one.
    """

    def __init__(
        self, keys: Keys, policy: Policy, stored: Stored, history_bytes: int = HISTORY_BYTES
    ) -> None:
        self._keys = keys
        self._out = out = Effects()
        self._issuer = Issuer(keys, stored, history_bytes, self._announce, out)
        self.line: Line = self._issuer.line
        self.roster = Roster(stored, out)
        self._accuracy = Accuracy(stored, out)
        self.reliability = Reliability(stored, out)
        self.vouching = Vouching(stored, self.line, out)
        self.drops = Drops(out)
        self._refusals = Complaints("contribution_refused", out)
        self._strangers = Complaints("vehicle_problem", out)
        largest = self.line.max_parcel_bytes
        self._inbox = Inbox(MQTT_CHUNK_BYTES, largest, PARCELS_AT_ONCE * largest)
        self._online = False
        self._waiting_for: list[str] | None = None
        self._needed = 1
        self._now_s = -math.inf
        self._unacknowledged: deque[tuple[bytes, str]] = deque()
        self._tick_at_s = self._acknowledge_at_s = self.wake_at_s = -math.inf
        out.log("started", round=self.line.version.number, encoder_parameters=self.line.layout.parameters)
        self._wanted = policy
        self._sign_policy()
        self._forget_unshared_positions()
        self.round = self._new_round(math.inf)

    def handle(self, event: Event | Command, now_s: float) -> list[Effect]:
        self._now_s = now_s
        self.round.opened_at_s = min(self.round.opened_at_s, now_s)
        try:
            self._take(event, now_s)
        except Refused as refusal:
            self.drops.count(refusal)
        rounds = self.line.policy.settings.rounds
        if now_s >= self._tick_at_s or self.round.may_close(self._needed, rounds, now_s):
            self._tick(now_s)
        if self._unacknowledged and now_s >= self._acknowledge_at_s:
            self._acknowledge_some(now_s)
        soonest_s = self.round.opened_at_s + rounds.min_interval_s
        self.wake_at_s = min(
            self._tick_at_s,
            soonest_s + 1e-6 if soonest_s > now_s else math.inf,
            self._acknowledge_at_s if self._unacknowledged else math.inf,
        )
        return self._out.take()

    def _take(self, event: Event | Command, now_s: float) -> None:
        match event:
            case Delivered():
                self._on_delivered(event.topic.rpartition("/")[2], event.payload, now_s)
            case Connected():
                self._online = True
                self._out.add(Subscribe(topics.up("+")))
                self._answer(None)
            case Disconnected():
                self._online = False
            case Enrol():
                self.roster.enrol(event.card)
            case SetPolicy():
                self._wanted = event.policy
                self._sign_policy()
                self._forget_unshared_positions()
                if not self.round.senders or self.round.vehicles & set(event.policy.revoked):
                    self._abandon_round(self.round.opened_at_s)
            case Restart():
                self._out.store(RESTART, None)
                self._accuracy.forget()
                self._sign_policy()
                self._issuer.restart(event.encoder, event.step, event.new_trial)
                self._abandon_round(now_s)

    def _forget_unshared_positions(self) -> None:
        if not self.line.policy.settings.share_positions:
            self.roster.forget_positions()

    def _on_delivered(self, sender: str, payload: bytes, now_s: float) -> None:
        if sender not in self.roster.enrolled:
            self._strangers.log(0, vehicle=sender, problem=STRANGER_PROBLEM)
            self._answer(sender)
        key = self.roster.key(sender, self.line.policy.revoked)
        try:
            sender, chunk = intern(sender), published_chunk(payload)  # one copy of a name, in all the books
        except OtherFormat:
            self.roster.set_problem(sender, UPGRADE_PROBLEM)
            raise
        if (whole := self._inbox.add(sender, chunk, now_s)) is None:
            return
        parcel: ToEpc = unpack_one_of(whole, ToEpc)
        if not isinstance(parcel, ContributionParcel):
            self._on_report(sender, parcel.report, now_s)
        elif chunk.parcel not in self.round.senders:
            self._on_contribution(sender, chunk.parcel, parcel.contribution, key, now_s)

    def _on_contribution(
        self, sender: str, key: bytes, signed: Signed, signing_key: bytes, now_s: float
    ) -> None:
        if self.roster.delivered(sender, key):
            self._answer(sender, Verdict(key, "counted"))
            return
        try:
            if self.round.full:
                raise Refused("the round has as many senders as its rule can hold")
            contribution = signed.verify(Contribution, signing_key)
            receipts = checked_receipts(sender, contribution, self._issuer, self.roster, self.round)
            parts, norms = measure_and_bound(contribution, self.line.layout)
        except Refused as refusal:
            at_fault = str(refusal) != LINEAGE_ENDED
            if at_fault and self._refusals.log(self.line.version.number, sender=sender, reason=str(refusal)):
                self.roster.amend(sender, refusal=str(refusal))
            self._answer(
                sender, Verdict(key, "apart" if isinstance(refusal, BadReceipt) else "refused", str(refusal))
            )
            return
        receipts = with_measured_norms(receipts, sender, norms)
        age = self.line.version.number - receipts[0].base
        self.round.add(key, sender, contribution, receipts, parts, age)
        for receipt in receipts:
            self.roster.on_update(receipt.vehicle, now_s)

    def _on_report(self, sender: str, signed: Signed, now_s: float) -> None:
        name, policy = signed.peek(Report).vehicle, self.line.policy
        report = signed.verify(Report, self.roster.key(name, policy.revoked))
        boot = self.roster.forgotten_boot(report)
        try:
            seen = self.roster.on_report(report, name == sender, policy.settings.share_positions, now_s)
        except Refused:
            if boot is not None:
                self._reply(report, sender, boot=boot)
            raise
        if max(seen.scored_round + 1, self.line.version.lineage) <= report.scored_round:
            self._on_scores(report, seen)
        self._log_what_is_served(report, seen)
        if report.proof is not None:
            self._outrank(*report.proof)
        if now_s - seen.served_at_s >= SERVE_GAP_S and (report.wants is not None or report.fetch):
            seen.served_at_s = now_s
            self._serve(report, sender)
        self._reply(report, sender, boot=boot)

    def _on_scores(self, report: Report, seen: Presence) -> None:
        name, model = report.vehicle, self.line.policy.model
        if not (report.scores or report.label_checks) or report.scored_round > self.line.version.number:
            return
        seen.scored_round = report.scored_round
        self.reliability.on_scores(report, model)
        if self.reliability.trusts_labels(name):
            self.vouching.on_scores(name, report.scored_round, report.served)
        scores = {task: score for task, score in sound_scores(report).items() if task in model.tasks}
        for task, score in scores.items():
            self._accuracy.add(task, report.scored_round, score)
        self._out.log("scores", vehicle=name, round=report.scored_round, tasks=to_builtins(scores))

    def _log_what_is_served(self, report: Report, seen: Presence) -> None:
        served = {
            task: {"round": each.round, "why": each.why}
            for task, each in report.served.items()
            if task in self.line.policy.model.tasks
        }
        if served and (digest := content_id(pack(served))) != seen.served_digest:
            seen.served_digest = digest
            self._out.log("served", vehicle=report.vehicle, tasks=served)

    def _serve(self, report: Report, sender: str) -> None:
        parcels = []
        if report.fetch and report.vehicle == sender:
            if report.policy < self.line.policy.serial:
                parcels.append(self.line.policy_parcel())
            parcels += [release for _, release in self.line.catch_up(report.round, report.sha256)]
        if report.wants is not None and (whole := self._issuer.history.whole(report.wants)):
            parcels.append(whole)
        for parcel in parcels:
            self._send(report.vehicle, sender, parcel)

    def _reply(self, report: Report, sender: str, boot: int | None) -> None:
        """A head pays for what it passes on, so a member is answered only if there is news for it."""
        name, vouched = report.vehicle, self.vouching.vouched
        news = {
            "boot": boot,
            "privacy": self.roster.forgotten_privacy(report),
            "vouched": None if vouched == self.line.version.vouched else vouched,
        }
        if name != sender:
            if report.wants_answer or any(each is not None for each in news.values()):
                self._send(name, sender, self._signed_answer(name, session=report.session, **news))
            return
        pending = (key for key in report.pending if key not in self.round.senders)
        verdicts = (
            Verdict(key, "counted" if self.roster.delivered(name, key) else "unknown") for key in pending
        )
        epoch = len(self.line.policy.revoked)
        key = self._keys.seal_group_key(self.roster.card(name), epoch) if report.key_epoch < epoch else None
        self._answer(name, *verdicts, group_key=key, session=report.session, **news)

    def _send(self, vehicle: str, by_way_of: str, parcel: bytes) -> None:
        wrapped = parcel if vehicle == by_way_of else pack(MemberParcel(vehicle, parcel))
        publish(self._out, topics.down(by_way_of), wrapped)

    def _outrank(self, signed_version: Signed, signed_policy: Signed) -> None:
        """A car holds what we signed and have forgotten, so we were restored from a backup."""
        theirs = signed_policy.verify(Policy, self._keys.signing_key)
        if signed_policy != self.line.signed_policy:
            self._sign_policy(theirs.serial, theirs.revoked)
        number = signed_version.verify(Version, self._keys.signing_key).number
        if number >= self.line.version.number and signed_version != self.line.signed_version:
            self._issuer.go_on_above(number, "restored from a backup")
            self._abandon_round(self._now_s)

    def _tick(self, now_s: float) -> None:
        self._tick_at_s = now_s + TICK_S
        policy, rounds = self.line.policy, self.line.policy.settings.rounds
        turn, learning = self.line.version.turn, self.roster.learning(policy.revoked, now_s)
        self._needed = quorum(sum(is_invited(name, turn) for name in learning), rounds)
        running = policy.learns_at(self.line.version.step)
        if running and self.round.may_close(self._needed, rounds, now_s):
            self._close_round(now_s)
        elif running and now_s - self.round.opened_at_s >= rounds.deadline_s:
            self._reissue_if_stuck(learning.keys(), now_s)
        if self._no_version_is_near(now_s) and self.vouching.count():
            self._answer(None)  # each car's report gets the news
        self._inbox.prune(0, now_s)
        self.drops.log_now_and_then(now_s)
        self.roster.save_reports()
        if (waiting_for := self._waits_for()) != self._waiting_for:
            self._waiting_for = waiting_for
            self._out.store("waiting_for", pack(waiting_for))

    def _reissue_if_stuck(self, learning: Set[str], now_s: float) -> None:
        """Each car trains a version once, and only in its turn. Then only a new number helps."""
        policy, version, have = self.line.policy, self.line.version, self.round.vehicles
        least = policy.settings.rounds.min_vehicles
        if len(have) >= least:
            return
        if len(have | self.roster.stranded(version.number, policy.revoked, now_s)) >= least:
            self._issuer.reissue("too many updates were lost")
        elif version.turn is not None and len(have | learning) >= least:
            self._issuer.reissue("too few of the invited cars answered")
            self.round.opened_at_s = now_s  # the next cars get a whole deadline too

    def _no_version_is_near(self, now_s: float) -> bool:
        policy = self.line.policy
        overdue = now_s - self.round.opened_at_s >= policy.settings.rounds.deadline_s
        return overdue or not policy.learns_at(self.line.version.step)

    def _announce(self, version: Version) -> Version:
        policy = self.line.policy
        learning = self.roster.learning(policy.revoked, self._now_s)
        if version.rollback == version.number:
            self.vouching.on_rollback(version)
        else:
            self.vouching.count()
        doubts = self.reliability.doubts() if version.evidence_caps else {}
        return replace(
            version,
            turn=next_turn(self.line.version.turn, learning, policy.settings.rounds.max_vehicles),
            vouched=self.vouching.vouched,
            doubts={name: doubt for name, doubt in doubts.items() if name not in policy.revoked},
        )

    def _waits_for(self) -> list[str]:
        if not self._online:
            return ["a connection to the broker"]
        if not self.line.policy.learns_at(self.line.version.step):
            return ["the operator: learning is paused or finished"]
        return [self.round.waiting_for(self._needed, self.line.policy.settings.rounds)]

    def _close_round(self, now_s: float) -> None:
        closed, self.round = self.round, self._new_round(now_s)
        before = self.line.version.number
        self.reliability.judge(closed)
        try:
            self._issuer.step(closed, self._needed)
        except Refused as refusal:
            self._issuer.go_on_above(before, "the round failed")
            self._out.log("round_failed", reason=str(refusal))
            return
        version = self.line.version
        self.roster.count(closed, version.number, self.line.policy.settings.rounds.max_age)
        self._out.log(
            "round",
            round=version.number,
            step=version.step,
            sha256=version.sha256.hex(),
            vehicles=len(closed.vehicles),
            senders=len(closed.senders),
            quorum=self._needed,
            seconds=round(now_s - closed.opened_at_s, 2),
            accuracy=self._accuracy.close(before),
        )
        self._unacknowledged.extend(closed.senders.items())
        self._sign_policy()

    def _acknowledge_some(self, now_s: float) -> None:
        self._acknowledge_at_s = now_s + ACKNOWLEDGE_GAP_S
        for _ in range(min(len(self._unacknowledged), ACKNOWLEDGE_AT_ONCE)):
            key, sender = self._unacknowledged.popleft()
            self._answer(sender, Verdict(key, "counted"))

    def _abandon_round(self, opened_at_s: float) -> None:
        """Nothing in it was acknowledged, so its senders will repeat what may still count."""
        if self.round.senders:
            self._answer(None)
        self.round = self._new_round(opened_at_s)

    def _new_round(self, opened_at_s: float) -> Round:
        return Round(self.line.layout, self.line.policy.settings.aggregation, opened_at_s)

    def _sign_policy(self, above: int = -1, revoked: tuple[str, ...] = ()) -> None:
        """A revocation is for good, even one that a restored backup has never heard of."""
        converged = self._accuracy.curves.converged_round is not None
        finished = converged and self._wanted.settings.rounds.stop_at_convergence
        revoked = tuple(sorted({*self._wanted.revoked, *self.line.policy.revoked, *revoked}))
        self._issuer.set_policy(
            replace(self._wanted, paused=self._wanted.paused or finished, revoked=revoked), above
        )

    def _answer(self, vehicle: str | None, *verdicts: Verdict, **more: Any) -> None:
        topic = topics.FLEET if vehicle is None else topics.down(vehicle)
        publish(self._out, topic, self._signed_answer(vehicle, *verdicts, **more))

    def _signed_answer(self, vehicle: str | None, *verdicts: Verdict, **more: Any) -> bytes:
        line = self.line
        policy_id, problem = content_id(line.signed_policy.body), self.roster.account(vehicle or "").problem
        if vehicle is not None and vehicle not in self.roster.enrolled:
            problem = STRANGER_PROBLEM
        standing = line.version.number, line.version.sha256, line.policy.serial, policy_id
        answer = Answer(vehicle, *standing, verdicts, problem, **more)
        return pack(AnswerParcel(self._keys.sign(answer)))
