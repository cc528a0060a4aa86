"""How the car stands: for its own status, and in its reports to the EPC."""

from dataclasses import dataclass
from typing import Any

from agent.core.clustering.election import Election
from agent.core.clustering.vib import Vib
from agent.core.learner import Learner
from agent.core.masking import Masks
from agent.core.member import Member
from agent.core.privacy import PrivacyAccount
from agent.core.radio import Radio
from agent.core.serving import Serving
from agent.core.settings import VehicleSettings
from agent.core.uplink import Uplink
from agent.core.versions import Versions
from ch_daemon.forward import Forwarder
from fleetlink.config.privacy import Spent
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.events import Conditions
from fleetlink.protocol.geo import distance_m
from fleetlink.protocol.messages import Report, ReportParcel
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.served_status import DISPUTE, DOUBTS, describe_scores, describe_served, doubt_text
from fleetlink.security.identity import Identity
from fleetlink.security.redaction import redact
from fleetlink.transport import topics
from fleetlink.transport.transfer import publish
from fleetlink.wire import WIRE_FORMAT, pack


@dataclass
class Reporter:
    """It reads the other parts, and tells only the uplink and the radio what to send."""

    identity: Identity
    session: int
    settings: VehicleSettings
    replica: Replica
    vib: Vib
    election: Election
    radio: Radio
    uplink: Uplink
    versions: Versions
    learner: Learner
    member: Member
    forwarder: Forwarder
    serving: Serving
    privacy: PrivacyAccount
    masks: Masks
    out: Effects
    _count: int = 0
    _news: object = None
    _spent: Spent | None = None

    def report_if_due(self, conditions: Conditions, now_s: float) -> None:
        election, uplink, learner = self.election, self.uplink, self.learner
        news = (
            (election.role, election.head),
            (learner.progress, learner.is_learning(conditions), self.serving.published),
            (self.replica.policy.serial, self.masks.waiting_for),
        )
        if news != self._news:
            self._news = news
            uplink.report_soon()
        if self.privacy.spent is not self._spent:  # at once, with the update that it paid for
            self._spent = self.privacy.spent
            uplink.report_now()
        if uplink.report_is_due(now_s) and (uplink.online or election.head is not None):
            parcel = pack(ReportParcel(self.identity.keys.sign(self.report(conditions, now_s))))
            if uplink.online:
                publish(self.out, topics.up(self.identity.name), parcel)
            else:
                self.radio.outbox.offer(parcel, election.head, now_s)
            uplink.on_reported(now_s)

    def report(self, conditions: Conditions, now_s: float) -> Report:
        self._count += 1
        replica, progress, uplink = self.replica, self.learner.progress, self.uplink
        problem = self.learner.problem and self.privacy.censor_error(self.learner.problem)
        reasons = self._waiting_for(conditions, problem, now_s)
        report = Report(
            vehicle=self.identity.name,
            boot=self.radio.frames.boot,
            session=self.session,
            count=self._count,
            role=self.election.role,
            head=self.election.head,
            round=replica.version.number,
            sha256=replica.version.sha256,
            policy=replica.policy.serial,
            learning=self.learner.is_learning(conditions),
            spent=self.learner.has_trained and not self.member.has_unsent,
            updates_trained=progress.updates_trained,
            scores=progress.scores,
            scored_round=max(progress.scored_round, 0),
            link_bytes=conditions.link_bytes,
            waiting_for=tuple(redact(reason)[:300] for reason in reasons[:16]),
            pending=self.forwarder.sent,
            fetch=uplink.fetching,
            position=self.vib.position if replica.policy.settings.share_positions else None,
            proof=(replica.signed_version, replica.signed_policy) if uplink.needs_proof else None,
            key_epoch=self.radio.frames.group_keys.newest.epoch,
            wire_format=WIRE_FORMAT[0],
            served=self.serving.served,
            label_checks=progress.label_checks,
            wants=uplink.wants,
            wants_answer=bool(uplink.problem),  # so that a member hears when it is over
        )
        return self.privacy.censor(self.masks.censor(report))

    def status(self, conditions: Conditions, now_s: float) -> dict[str, Any]:
        fix, answered_at_s, progress = self.vib.fix, self.uplink.answered_at_s, self.learner.progress
        version = self.replica.version
        doubt = version.doubts.get(self.identity.name)
        disputed = any(each.reason == "disputed" for each in version.doubts.values())
        return {
            "name": self.identity.name,
            "role": self.election.role,
            "head": self.election.head,
            "members": sorted(self.election.members),
            "round": version.number,
            "encoder_sha256": version.sha256.hex(),
            "record": version.record and version.record.hex(),
            "fleet_key": self.identity.credentials.epc_key.hex(),
            "waiting_for": self._waiting_for(conditions, self.learner.problem, now_s) + [DISPUTE] * disputed,
            "neighbours": {
                name: {
                    "role": each.hello.role,
                    "distance_m": None if fix is None else round(distance_m(fix, each.fix)),
                }
                for name, each in sorted(self.vib.neighbours.items())
            },
            "online": self.uplink.online,
            "epc_answered_s_ago": None if answered_at_s is None else round(now_s - answered_at_s, 1),
            "training": self.learner.busy,
            "updates_trained": progress.updates_trained,
            "served": describe_served(self.serving.served, progress.scores, progress.scored_round),
            "scores": describe_scores(progress.scores),
            "scored_round": progress.scored_round if progress.scores else None,
            "problems": [doubt_text(doubt.reason, doubt.trust < 1)]
            if doubt and doubt.reason in DOUBTS
            else [],
            "privacy": self.privacy.describe(self.replica.policy.model, progress.unprotected_rounds),
            "masking": self.masks.describe(),
            "bytes": conditions.link_bytes,
        }

    def _waiting_for(self, conditions: Conditions, problem: str | None, now_s: float) -> list[str]:
        """Each reason completes "waiting for ...". There is none while all is well, also between rounds."""
        replica, uplink, headless = self.replica, self.uplink, self.election.head is None
        has_modem, refusal = self.settings.uplink.enabled, self.forwarder.refusal
        beyond_repair, unsound = self.versions.beyond_repair, sorted(conditions.unsound_models)
        clusters = self.settings.clusters_in(replica.policy.settings)
        reasons = {
            "a new identity: this one is revoked": self.identity.name in replica.policy.revoked,
            "data: add some with `vehicle-agent add-data`": not conditions.has_data,
            "the operator: learning is paused or finished": not replica.is_learning,
            f"the trainer to recover: {problem}": problem is not None,
            **self.privacy.waiting_for(replica.policy.model, conditions),
            str(masking := self.masks.waiting_for): masking is not None,
            "a whole copy of the encoder: the stored one is damaged": replica.damaged and not beyond_repair,
            "a backup of the unit, or a new enrolment: the frozen layers are damaged": beyond_repair,
            f"the trainer to write {', '.join(unsound)} anew: the served file is missing or unsound": unsound,
            "a connection to the broker": has_modem and not conditions.budget_spent and not uplink.online,
            "an answer from the EPC": uplink.is_ignored(now_s),
            f"the operator: {uplink.problem}": bool(uplink.problem),
            f"the EPC to accept an update: the last was refused ({refusal})": refusal
            not in ("", uplink.problem),
            "a position fix, to find neighbours": clusters and self.vib.fix is None,
            "a head: this car has no modem": not has_modem and headless,
            "a head to send through meanwhile": conditions.budget_spent and headless,
        }
        return [
            *conditions.holds,
            *(reason for reason, holds in reasons.items() if holds),
            *conditions.faults,
        ]
