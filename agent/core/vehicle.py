"""One car's whole protocol, put together from its parts."""

import math
from random import Random
from typing import Any

from agent.core.clustering.election import Election
from agent.core.clustering.membership import task_bits
from agent.core.clustering.vib import HelloWatcher, Vib
from agent.core.learner import Learner
from agent.core.masking import Masks
from agent.core.member import Member
from agent.core.neighbours import Neighbours
from agent.core.offline.learning import OfflineLearning
from agent.core.privacy import PrivacyAccount
from agent.core.radio import Radio
from agent.core.reporter import Reporter
from agent.core.serving import Serving
from agent.core.settings import VehicleSettings
from agent.core.uplink import Uplink
from agent.core.versions import Versions
from ch_daemon.broadcast import broadcast_newest
from ch_daemon.head import Head
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import Refused
from fleetlink.protocol.drops import Drops
from fleetlink.protocol.effects import Effect, Effects, Subscribe
from fleetlink.protocol.events import (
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
from fleetlink.protocol.messages import Hello, Position
from fleetlink.security.identity import Identity
from fleetlink.transport import topics
from fleetlink.transport.pacing import PACES
from fleetlink.wire import Stored

QUIET_TICK_S = 1.0  # without V2V there are no HELLOs to time
FETCH_AFTER_S = 1.0  # the EPC's own broadcast may be on its way
CATCH_UP_S = 3.0  # no training on a version that is about to be replaced
MADE_BEFORE_MASKING = "it was made before the unit was set to mask"


class Vehicle:
    """The driver calls `handle` for each event, and with a `Tick` at `wake_at_s`.

    `random` makes nonces, so a unit passes `SystemRandom`. The parts are public for audits to read.
    """

    def __init__(
        self,
        identity: Identity,
        settings: VehicleSettings,
        stored: Stored,
        random: Random,
        watcher: HelloWatcher | None = None,
    ) -> None:
        self.name = name = identity.name
        self.settings = settings
        self._random = random
        self._out = out = Effects()
        session = random.getrandbits(32)

        self.versions = versions = Versions(stored, identity.credentials.epc_key, out)
        self.replica = replica = versions.replica
        self.vib = vib = Vib(settings.v2v.range_m, settings.clustering.timeout_s, watcher)
        self.radio = radio = Radio(
            identity, stored, PACES[settings.v2v.profile], replica.max_parcel_bytes, random, out
        )
        self.election = election = Election(
            name, settings.uplink.enabled, settings.clustering, vib, random, out
        )
        self.head = Head(identity, stored, replica, radio.send, out)
        collector, forwarder = self.head.collector, self.head.forwarder
        self.member = member = Member(identity, stored, replica, vib, radio, collector, settings, out)
        masks = Masks(identity, settings.masking, replica, random)
        if masks.on:
            member.drop_clear_updates(MADE_BEFORE_MASKING)
            self.head.drop_own_clear_updates(MADE_BEFORE_MASKING)
        self.offline = offline = OfflineLearning(
            stored, replica, vib, election, radio, settings.v2v.patience_s, not masks.on, out
        )
        self.privacy = privacy = PrivacyAccount(identity.keys, settings.privacy, stored, out)
        self.serving = serving = Serving(name, stored, replica, versions, out)
        self.learner = learner = Learner(
            name, stored, replica, privacy, masks, offline, serving, member.add, out
        )
        self.uplink = uplink = Uplink(
            identity, replica, versions, forwarder, radio, serving, privacy, session, out
        )
        self._neighbours = Neighbours(
            name, replica, vib, radio, election, versions, member, collector, offline.mixing, uplink, out
        )
        self._reporter = Reporter(
            *(identity, session, settings, replica, vib, election, radio, uplink),
            *(versions, learner, member, forwarder, serving, privacy, masks, out),
        )
        self.drops = Drops(out)
        self.conditions = Conditions()

        self._hellos = 0
        self._tick_at_s = -math.inf
        self._broadcast_round = replica.version.number
        self.wake_at_s = -math.inf
        out.log("started", round=replica.version.number)

    @property
    def model(self) -> ModelSpec:
        return self.replica.policy.model

    @property
    def clusters(self) -> bool:
        return self.settings.clusters_in(self.replica.policy.settings)

    def check_at_start(self) -> None:
        """Raises `Refused` if the stored state is not of this identity's fleet, or `UserError`."""
        if not self.versions.is_of_this_fleet():
            raise Refused("its signatures are not those of this unit's fleet")
        self.privacy.check_at_start(self.model, self.replica.layout)

    def status(self, now_s: float) -> dict[str, Any]:
        more = {"rounds_cut_off": self.offline.delta.rounds, "dropped": dict(self.drops.totals)}
        return self._reporter.status(self.conditions, now_s) | more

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
                self.vib.on_moved(event.fix)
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
                self.uplink.on_disconnected()
            case Trained():
                self.learner.on_result(event.result, now_s)
            case Computed():
                event.then(event.result, now_s)
            case Conditions():
                self.conditions = event
                self.election.on_modem(self.settings.uplink.enabled and not event.budget_spent)
            case _:
                return False
        return True

    def _tick(self, now_s: float) -> None:
        self.drops.log_now_and_then(now_s)
        self.head.collector.prune()
        self.radio.frames.on_revocations(len(self.replica.policy.revoked))
        if not self.clusters:
            self._tick_at_s = now_s + QUIET_TICK_S
            self.vib.forget_all()
            self.election.stand_down("no_v2v")
            return
        # The jitter keeps neighbours' HELLOs from colliding again and again.
        self._tick_at_s = now_s + self.settings.clustering.hello_interval_s * self._random.uniform(0.9, 1.1)
        self.vib.expire(now_s)
        clustering = self.settings.clustering
        tasks = task_bits(self.model, self.conditions.tasks) if clustering.by_tasks else 0
        # A join, then a version down and an update up.
        transfers_s = clustering.settle_s + 2 * self._transfer_s() if clustering.by_link_life else 0
        self.election.step(self.uplink.online, tasks, transfers_s, now_s)
        self._neighbours.tick(self.uplink.online, now_s)
        if (position := self.vib.position) is not None:
            self.radio.hello(self._hello(position))

    def _advance(self, now_s: float) -> None:
        election, uplink = self.election, self.uplink
        reaches_epc = uplink.online and not uplink.is_ignored(now_s)
        self.offline.step(reaches_epc, self.learner.is_learning(self.conditions), now_s)
        head = self.vib.neighbours.get(election.head or "")
        served_by_head = head is not None and head.hello.online and self._fits_v2v()
        uplink.follow_versions(not served_by_head)
        uplink.fetch_if_behind(self.settings.v2v.patience_s if served_by_head else FETCH_AFTER_S, now_s)
        uplink.fetch_copy(now_s)
        if self._broadcast_round != self.replica.version.number:
            self._broadcast_round = self.replica.version.number
            if election.members and self._fits_v2v():
                broadcast_newest(self.replica, self.radio.outbox, now_s)
        if not self.versions.opening and not 0 <= self.versions.behind_for_s(now_s) < CATCH_UP_S:
            self.learner.start_job(self.conditions, now_s)
        if election.role != "IN":
            self.member.route(election.head, election.role == "CH", uplink.online, now_s)
        if self.head.collector.held:
            self.head.close_ready(self._owing(), now_s)
        if uplink.online:
            self.head.forwarder.send_due()
        self._reporter.report_if_due(self.conditions, now_s)

    def _transfer_s(self) -> float:
        """For a version like the last to cross V2V."""
        return self.radio.pace.seconds_for(len(self.replica.newest_delta or b""))

    def _fits_v2v(self) -> bool:
        return self._transfer_s() < self.settings.v2v.patience_s

    def _owes_update(self) -> bool:
        return self.member.has_unsent or (self.learner.is_learning(self.conditions) and self.learner.is_due)

    def _owing(self) -> dict[str, int]:
        """For a head: each car of its cluster that owes an update, and the version that it holds."""
        if self.election.role != "CH":
            return {}
        held = self.replica.version.number
        hellos = {
            name: self.vib.neighbours[name].hello
            for name in self.election.members
            if name in self.vib.neighbours
        }
        owing = {
            name: hello.round for name, hello in hellos.items() if hello.owes_update or hello.round < held
        }
        return owing | {self.name: held} if self._owes_update() else owing

    def _hello(self, position: Position) -> Hello:
        self._hellos += 1
        election = self.election
        return Hello(
            count=self._hellos,
            role=election.role,
            position=position,
            score=election.score,
            online=self.uplink.online,
            candidate=election.candidate,
            round=self.replica.version.number,
            policy=self.replica.policy.serial,
            owes_update=self._owes_update(),
            head=election.asked,
            token=election.token,
            members=election.members,
            cut_off=self.offline.cut_off.says_so,
            tasks=election.tasks,
            cluster_tasks=election.cluster_tasks,
        )
