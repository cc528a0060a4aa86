"""A car's end of the cellular link: subscriptions, reports and the EPC's answers."""

import math

from agent.core.privacy import PrivacyAccount
from agent.core.radio import Radio
from agent.core.serving import Serving
from agent.core.versions import Versions
from ch_daemon.forward import Forwarder
from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects, Subscribe
from fleetlink.protocol.messages import (
    NEWEST,
    Answer,
    AnswerParcel,
    FromEpc,
    MemberParcel,
    PolicyParcel,
    Release,
    Renumber,
)
from fleetlink.protocol.replica import Replica
from fleetlink.security.identity import Identity
from fleetlink.transport import topics
from fleetlink.transport.transfer import MQTT_CHUNK_BYTES, Inbox, published_chunk
from fleetlink.wire import content_id, unpack_one_of

HEARTBEAT_S = 30.0
ANSWER_WITHIN_S = 10.0
MIN_REPORT_GAP_S = 1.0
FETCH_GAP_S = 10.0
MAX_COPY_GAP_S = 300.0  # a whole copy is large, so a car that keeps missing it asks ever less often


class Uplink:
    def __init__(
        self,
        identity: Identity,
        replica: Replica,
        versions: Versions,
        forwarder: Forwarder,
        radio: Radio,
        serving: Serving,
        privacy: PrivacyAccount,
        session: int,
        out: Effects,
    ):
        self._identity = identity
        self._replica = replica
        self._versions = versions
        self._forwarder = forwarder
        self._radio = radio
        self._serving = serving
        self._privacy = privacy
        self._session = session
        self._out = out
        self._inbox = Inbox(MQTT_CHUNK_BYTES, replica.max_parcel_bytes, 2 * replica.max_parcel_bytes)
        self.online = False
        self.answered_at_s: float | None = None
        self.unanswered_since_s = math.inf
        self.problem = ""
        """What the EPC says is wrong with this unit."""
        self.needs_proof = False
        self.fetching = False
        self.wants: int | None = None
        """The version of which the next report asks for a whole copy."""
        self._copy: tuple[int | None, float, float] = (None, -math.inf, FETCH_GAP_S)
        self._following = False
        self._report_at_s = -math.inf
        self._reported_at_s = -math.inf
        self._fetched: tuple[int, float] = (-1, -math.inf)

    def is_ignored(self, now_s: float) -> bool:
        """Whether the broker is there, but the EPC does not answer."""
        return self.online and now_s - self.unanswered_since_s > ANSWER_WITHIN_S

    def on_connected(self) -> None:
        self.online, self._following, self.answered_at_s = True, False, None
        self._fetched, self.unanswered_since_s = (-1, -math.inf), math.inf
        self._out.add(Subscribe(topics.FLEET))
        self._out.add(Subscribe(topics.down(self._identity.name)))
        self.report_soon()

    def on_disconnected(self) -> None:
        self.online = False

    def follow_versions(self, wanted: bool) -> None:
        """A member gets its versions from its head, and so pays nothing for them."""
        if self.online and wanted != self._following:
            self._following = wanted
            self._out.add(Subscribe(topics.VERSIONS, wanted))
            self.report_soon()

    def fetch_if_behind(self, after_s: float, now_s: float) -> None:
        number, at_s = self._fetched
        asked_lately = number == self._replica.version.number and now_s - at_s < FETCH_GAP_S
        if (
            self.online
            and self._versions.behind_for_s(now_s) >= after_s
            and not asked_lately
            and not self._is_arriving(now_s)
            and not self._replica.damaged
        ):
            self._fetched, self.fetching = (self._replica.version.number, now_s), True
            self.report_soon()

    def fetch_copy(self, now_s: float) -> None:
        wanted = self._versions.wants or self._serving.wants(now_s)
        last, again_at_s, gap_s = self._copy
        if wanted != last:
            again_at_s, gap_s = -math.inf, FETCH_GAP_S
        if wanted is not None and now_s >= again_at_s and self.wants is None and not self._is_arriving(now_s):
            self.wants, again_at_s, gap_s = wanted, now_s + gap_s, min(2 * gap_s, MAX_COPY_GAP_S)
            self.report_soon()
        self._copy = wanted, again_at_s, gap_s

    def _is_arriving(self, now_s: float) -> bool:
        by_modem = self._inbox.receiving(now_s, within_s=FETCH_GAP_S)
        return self._versions.opening or by_modem or (not self.online and self._radio.inbox.receiving(now_s))

    def report_now(self) -> None:
        self._report_at_s = -math.inf

    def report_soon(self) -> None:
        self._report_at_s = min(self._report_at_s, self._reported_at_s + MIN_REPORT_GAP_S)

    def report_is_due(self, now_s: float) -> bool:
        return now_s >= self._report_at_s

    def on_reported(self, now_s: float) -> None:
        self._reported_at_s, self._report_at_s = now_s, now_s + HEARTBEAT_S
        self.needs_proof = self.fetching = False
        self.wants = None
        if self.online:
            self.unanswered_since_s = min(self.unanswered_since_s, now_s)

    def on_delivered(self, topic: str, payload: bytes, now_s: float) -> None:
        whole = self._inbox.add(topic, published_chunk(payload), now_s)
        if whole is None:
            return
        parcel: FromEpc = unpack_one_of(whole, FromEpc)
        if isinstance(parcel, Release):
            self._versions.on_release(parcel, "cellular", now_s)
        elif isinstance(parcel, PolicyParcel):
            self._versions.on_policy(parcel.policy)
        elif isinstance(parcel, MemberParcel):
            self._radio.outbox.offer(parcel.parcel, parcel.vehicle, now_s)
        else:
            self._on_answer(parcel.answer.verify(Answer, self._identity.credentials.epc_key), now_s)

    def on_relayed(self, parcel: AnswerParcel, now_s: float) -> None:
        self._remember(parcel.answer.verify(Answer, self._identity.credentials.epc_key), now_s)

    def _remember(self, answer: Answer, now_s: float) -> None:
        """What only an answer to this start of this car may say."""
        if (answer.vehicle, answer.session) != (self._identity.name, self._session):
            return
        self.problem = answer.problem
        if answer.boot is not None:
            self._radio.renumber(Renumber(answer.boot, NEWEST), now_s)
            self.report_soon()
        self._privacy.on_answer(answer.privacy)
        version = self._replica.version
        if answer.vouched is not None and (answer.round, answer.sha256) == (version.number, version.sha256):
            self._serving.on_vouched(answer.vouched)

    def _on_answer(self, answer: Answer, now_s: float) -> None:
        if answer.vehicle is None:
            self.report_soon()
            return
        if answer.vehicle != self._identity.name:
            raise Refused("an answer to another car")
        self.answered_at_s, self.unanswered_since_s, self.problem = now_s, math.inf, answer.problem
        self._remember(answer, now_s)
        if answer.group_key is not None:
            self._radio.adopt_key(self._identity.keys.open_group_key(answer.group_key))
        for verdict in answer.verdicts:
            self._forwarder.on_verdict(verdict)
        version, policy = self._replica.version, self._replica.policy
        if answer.round <= version.number and answer.policy <= policy.serial:
            self._versions.forget_rumours()
        self._versions.on_rumour(answer.round, answer.policy, now_s)
        other_version = answer.round <= version.number and (answer.round, answer.sha256) != (
            version.number,
            version.sha256,
        )
        other_policy = answer.policy <= policy.serial and answer.policy_id != content_id(
            self._replica.signed_policy.body
        )
        if other_version or other_policy:
            self.needs_proof = True
            self.report_soon()
