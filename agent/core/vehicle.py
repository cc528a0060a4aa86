"""One car's whole protocol, put together from its parts."""

import math
from collections import Counter
from random import Random

from agent.core.cut_off import CutOff
from agent.core.drift import Drift
from agent.core.election import Election
from agent.core.learner import Learner
from agent.core.member import Member
from agent.core.mixing import Mixing
from agent.core.neighbours import Neighbours
from agent.core.privacy import Ledger
from agent.core.radio import Radio
from agent.core.seats import task_bits
from agent.core.serving import Serving
from agent.core.settings import VehicleSettings
from agent.core.uplink import Uplink
from agent.core.versions import Versions
from agent.core.vib import Vib
from agent.core.waiting import waiting_for
from ch_daemon.broadcast import broadcast_newest
from ch_daemon.head import Head
from fleetlink import topics
from fleetlink.drops import Drops
from fleetlink.effects import Effect, Effects, Subscribe
from fleetlink.errors import Refused
from fleetlink.events import (
    Computed,
    Conditions,
    Connected,
    Delivered,
    Disconnected,
    Event,
    Heard,
    Moved,
    Trained,
)
from fleetlink.identity import Identity
from fleetlink.messages import Hello, Position, Report, ReportParcel
from fleetlink.pacing import PACES
from fleetlink.transfer import publish
from fleetlink.version import Line
from fleetlink.wire import WIRE_FORMAT, Stored, pack

QUIET_TICK_S = 1.0  # without V2V there are no HELLOs to time
FETCH_AFTER_S = 1.0  # the EPC's own broadcast may be on its way
CATCH_UP_S = 3.0  # no training on a version that is about to be replaced


class Vehicle:
    """The driver calls `handle` for each event, and with a `Tick` at `wake_at_s`.

    `random` makes nonces, so a unit passes `SystemRandom`.
    """

    def __init__(self, identity: Identity, settings: VehicleSettings, stored: Stored, random: Random) -> None:
        self.name = identity.name
        self.settings = settings
        self._has_v2v = settings.v2v.kind != "off"
        self._identity = identity
        self._random = random
        self._out = out = Effects()
        self._session = random.getrandbits(32)

        self.line = line = Line(stored, out, identity.credentials.epc_key)
        self.vib = vib = Vib(settings.v2v.range_m, settings.clustering.timeout_s)
        self.radio = radio = Radio(
            identity, stored, PACES[settings.v2v.profile], line.max_parcel_bytes, random, out
        )
        self.election = Election(self.name, settings.uplink.enabled, settings.clustering, vib, random, out)
        self.versions = Versions(line, identity.credentials.epc_key, out)
        self.head = Head(identity, stored, line, radio.send, out)
        collector = self.head.collector
        self.member = Member(identity, stored, line, vib, radio, collector, settings, out)
        self.drift = drift = Drift(stored, line, out)
        self.cut_off = CutOff(line, vib, self.election)
        self._mixing = Mixing(line, drift, self.election, radio, settings.v2v.patience_s, out)
        ledger = Ledger(identity.keys, settings.privacy, stored, out)
        self.serving = serving = Serving(self.name, stored, line, self.versions, out)
        self.learner = Learner(
            self.name, stored, line, ledger, drift, self.cut_off, serving, self.member.add, out
        )
        self.uplink = Uplink(
            identity, line, self.versions, self.head.forwarder, radio, serving, ledger, self._session, out
        )
        self._neighbours = Neighbours(
            self.name,
            line,
            vib,
            radio,
            self.election,
            self.versions,
            self.member,
            collector,
            self._mixing,
            self.uplink,
            out,
        )
        self.drops = Drops(out)
        self.conditions = Conditions()

        self._counts: Counter[str] = Counter()
        self._tick_at_s = -math.inf
        self._broadcast_round = line.version.number
        self._reported: object = None
        self._reported_spent = ledger.spent
        self.wake_at_s = -math.inf
        out.log("started", round=line.version.number)

    @property
    def clusters(self) -> bool:
        flat = self.line.policy.settings.topology == "flat" and self.settings.uplink.enabled
        return self._has_v2v and not flat

    def handle(self, event: Event, now_s: float) -> list[Effect]:
        try:
            news = self._take(event, now_s)
        except Refused as refusal:
            self.drops.count(refusal)
            news = False
        tick = now_s >= self._tick_at_s
        if tick:
            self._tick(now_s)
        if tick or news:
            self._advance(now_s)
        if tick or news or now_s >= self.wake_at_s:
            self.radio.transmit(now_s)
            self.wake_at_s = min(self._tick_at_s, self.radio.wake_at_s)
        return self._out.take()

    def _take(self, event: Event, now_s: float) -> bool:
        """Whether the event may call for more before the next tick."""
        match event:
            case Heard():
                return self.clusters and self._neighbours.on_frame(event.frame, now_s)
            case Moved():
                self.vib.fix = event.fix
                return False
            case Delivered() if event.topic.startswith(topics.V2V):
                return self._take(Heard(event.payload), now_s)
            case Delivered():
                self.uplink.on_delivered(event.topic, event.payload, now_s)
            case Connected():
                if self.settings.uplink.enabled:
                    self.uplink.on_connected()
                if self.settings.v2v.kind == "mqtt":
                    self._out.add(Subscribe(topics.v2v(topics.EVERYONE, "+")))
                    self._out.add(Subscribe(topics.v2v(self.name, "+")))
            case Disconnected():
                self.uplink.online = False
            case Trained():
                self.learner.on_trained(event.result, now_s)
            case Computed():
                event.then(event.result, now_s)
            case Conditions():
                self.conditions = event
                self.election.modem = self.settings.uplink.enabled and not event.budget_spent
            case _:
                return False
        return True

    def _tick(self, now_s: float) -> None:
        self.drops.log_now_and_then(now_s)
        self.head.collector.prune()
        self.radio.frames.revocations = len(self.line.policy.revoked)
        if not self.clusters:
            self._tick_at_s = now_s + QUIET_TICK_S
            self.vib.neighbours.clear()
            self.election.stand_down("no_v2v")
            return
        # The jitter keeps neighbours' HELLOs from colliding again and again.
        self._tick_at_s = now_s + self.settings.clustering.hello_interval_s * self._random.uniform(0.9, 1.1)
        self.vib.expire(now_s)
        self._brief_the_election()
        self.election.step(self.uplink.online, now_s)
        self._neighbours.tick(self.uplink.online, now_s)
        if (position := self._position()) is not None:
            self.radio.hello(self._hello(position))

    def _brief_the_election(self) -> None:
        clustering = self.settings.clustering
        if clustering.by_tasks:
            self.election.tasks = task_bits(self.line.policy.model, self.conditions.tasks)
        if clustering.by_link_life:  # a join, then a version down and an update up
            self.election.transfers_s = clustering.settle_s + 2 * self._transfer_s()

    def _advance(self, now_s: float) -> None:
        election, uplink = self.election, self.uplink
        self.cut_off.step(uplink.online and not uplink.is_ignored(now_s), now_s)
        self._mixing.step(self.cut_off.active, self._is_learning(), now_s)
        head = self.vib.neighbours.get(election.head or "")
        served_by_head = head is not None and head.hello.online and self._fits_v2v()
        uplink.follow_versions(not served_by_head)
        uplink.fetch_if_behind(self.settings.v2v.patience_s if served_by_head else FETCH_AFTER_S, now_s)
        uplink.fetch_copy(now_s)
        if self._broadcast_round != self.line.version.number:
            self._broadcast_round = self.line.version.number
            if election.members and self._fits_v2v():
                broadcast_newest(self.line, self.radio.outbox, now_s)
        if not self.versions.opening and not 0 <= self.versions.behind_for_s(now_s) < CATCH_UP_S:
            self.learner.start_job(self.conditions, now_s)
        if election.role != "IN":
            self.member.route(election.head, election.role == "CH", uplink.online, now_s)
        if self.head.collector.held:
            self.head.close_ready(self._owing(), now_s)
        if uplink.online:
            self.head.forwarder.send_due()
        self._report_if_due(now_s)

    def _transfer_s(self) -> float:
        """For a version like the last to cross V2V."""
        return self.radio.pace.seconds_for(len(self.line.newest_delta or b""))

    def _fits_v2v(self) -> bool:
        return self._transfer_s() < self.settings.v2v.patience_s

    def _is_learning(self) -> bool:
        return self.learner.can_learn(self.conditions) and not self.conditions.holds

    def _owes_update(self) -> bool:
        return self.member.has_unsent or (self._is_learning() and self.learner.is_due)

    def _owing(self) -> dict[str, int]:
        if self.election.role != "CH":
            return {}
        held = self.line.version.number
        hellos = {
            name: self.vib.neighbours[name].hello
            for name in self.election.members
            if name in self.vib.neighbours
        }
        owing = {
            name: hello.round for name, hello in hellos.items() if hello.owes_update or hello.round < held
        }
        return owing | {self.name: held} if self._owes_update() else owing

    def _position(self) -> Position | None:
        fix = self.vib.fix
        return None if fix is None else (fix.lat, fix.lon, fix.speed_mps, fix.heading_deg)

    def _hello(self, position: Position) -> Hello:
        self._counts["hello"] += 1
        election = self.election
        return Hello(
            count=self._counts["hello"],
            role=election.role,
            position=position,
            score=election.score,
            online=self.uplink.online,
            candidate=election.candidate,
            round=self.line.version.number,
            policy=self.line.policy.serial,
            owes_update=self._owes_update(),
            head=election.asked,
            token=election.token,
            members=election.members,
            cut_off=self.cut_off.says_so,
            tasks=election.tasks,
            cluster_tasks=election.cluster_tasks,
        )

    def _report_if_due(self, now_s: float) -> None:
        election, uplink = self.election, self.uplink
        news = (
            election.role,
            election.head,
            self.learner.progress,
            self.serving.published,
            self._is_learning(),
            self.line.policy.serial,
        )
        if news != self._reported:
            self._reported = news
            uplink.report_soon()
        if self.learner.ledger.spent is not self._reported_spent:  # with the update that it paid for
            self._reported_spent = self.learner.ledger.spent
            uplink.report_now()
        if uplink.report_is_due(now_s) and (uplink.online or election.head is not None):
            parcel = pack(ReportParcel(self._identity.keys.sign(self._report(now_s))))
            if uplink.online:
                publish(self._out, topics.up(self.name), parcel)
            else:
                self.radio.outbox.offer(parcel, election.head, now_s)
            uplink.on_reported(now_s)

    def _report(self, now_s: float) -> Report:
        self._counts["report"] += 1
        line, progress, ledger = self.line, self.learner.progress, self.learner.ledger
        return Report(
            vehicle=self.name,
            boot=self.radio.frames.boot,
            session=self._session,
            count=self._counts["report"],
            role=self.election.role,
            head=self.election.head,
            round=line.version.number,
            sha256=line.version.sha256,
            policy=line.policy.serial,
            learning=self._is_learning(),
            spent=self.learner.has_trained and not self.member.has_unsent,
            updates_trained=progress.updates_trained,
            scores={} if ledger.settings else progress.scores,
            scored_round=max(progress.scored_round, 0),
            link_bytes=self.conditions.link_bytes,
            waiting_for=tuple(reason[:300] for reason in waiting_for(self, now_s, for_the_epc=True)[:16]),
            pending=self.head.forwarder.sent,
            fetch=self.uplink.fetching,
            position=self._position() if line.policy.settings.share_positions else None,
            proof=(line.signed_version, line.signed_policy) if self.uplink.needs_proof else None,
            key_epoch=self.radio.frames.group_keys.newest.epoch,
            wire_format=WIRE_FORMAT[0],
            served=self.serving.discreetly() if ledger.settings else self.serving.served,
            label_checks={} if ledger.settings else progress.label_checks,
            wants=self.uplink.wants,
            wants_answer=ledger.awaits_the_epc,
            privacy=ledger.signed(),
        )
