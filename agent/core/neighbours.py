"""Hands each V2V message to the part of the car that it is for, and asks neighbours for what is newer."""

import math
from dataclasses import dataclass, field

from agent.core.clustering.election import Election
from agent.core.clustering.vib import Vib
from agent.core.member import Member
from agent.core.offline.mixing import Mixing
from agent.core.radio import RENUMBER_GAP_S, Radio
from agent.core.uplink import MIN_REPORT_GAP_S, Uplink
from agent.core.versions import Versions
from ch_daemon.broadcast import relay
from ch_daemon.collect import Collector
from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import (
    AnswerParcel,
    Chunk,
    Commit,
    Confirm,
    FromNeighbour,
    Hello,
    Missing,
    OfflineParcel,
    PolicyParcel,
    Reject,
    Release,
    Renumber,
    Settle,
    UpdateParcel,
    Want,
)
from fleetlink.protocol.replica import Replica
from fleetlink.security.group_key import GroupKey
from fleetlink.transport import topics
from fleetlink.transport.frames import Replayed, epoch_of
from fleetlink.transport.transfer import publish
from fleetlink.wire import unpack_one_of

WANT_GAP_S = 1.0
WANTS_PER_SOURCE = 4  # then the next is asked: this one may not hear us, or may not have what it claims
MAX_REPORT_BYTES = 16 * 1024  # a head pays for what it passes on


@dataclass
class Neighbours:
    name: str
    replica: Replica
    vib: Vib
    radio: Radio
    election: Election
    versions: Versions
    member: Member
    collector: Collector
    mixing: Mixing
    uplink: Uplink
    out: Effects
    _wanted_at_s: float = -math.inf
    _want: Want | None = None
    _times_wanted: int = 0
    _busy_until_s: dict[tuple[str, str], float] = field(default_factory=dict)

    def on_frame(self, data: bytes, now_s: float) -> bool:
        """Whether it was more than a HELLO, which waits for the next tick."""
        try:
            opened = self.radio.frames.open(data)
        except Replayed as replay:
            if self._in_turn(replay.sender, "renumber", RENUMBER_GAP_S, now_s):
                self.radio.send(replay.sender, replay.newest)
            raise
        if opened is None:
            return False
        frame, message = opened
        sender = frame.sender
        if sender in self.replica.policy.revoked:
            raise Refused("revoked")
        if isinstance(message, Hello):
            self.vib.on_hello(sender, message, now_s)
            if self.replica.policy.revoked and epoch_of(data) < self.radio.frames.group_key.epoch:
                self.radio.send(sender, self.radio.frames.group_key)
            return False
        match message:
            case Chunk() if sender in self.vib.neighbours:
                return self._on_chunk(sender, message, now_s)
            case Missing():
                self.radio.outbox.repair(sender, message, now_s)
            case Want() if sender in self.vib.neighbours and self._in_turn(sender, "want", WANT_GAP_S, now_s):
                relay(message, self.replica, self.radio.outbox, now_s)
            case Confirm():
                self.member.on_confirm(sender, message, now_s)
            case Reject():
                self.member.on_reject(sender, message, now_s)
            case Commit():
                card = self.radio.frames.card(sender)
                assert card is not None
                self.collector.on_receipt(card, message.receipt, now_s)
            case Settle():
                self.member.on_settle(sender, message)
            case GroupKey():
                self.radio.adopt_key(message)
            case Renumber():
                self.radio.renumber(message, now_s)
        return True

    def tick(self, online: bool, now_s: float) -> None:
        nearby = self.vib.neighbours
        version, serial = self.replica.version, self.replica.policy.serial
        self.radio.inbox.prune(version.number, now_s)
        self.radio.outbox.prune(min((each.hello.round for each in nearby.values()), default=math.inf), now_s)
        for sender, missing in self.radio.inbox.repairs(now_s):
            self.radio.send(sender, missing)
        ahead = [
            each
            for each in nearby.values()
            if each.hello.round > version.number or each.hello.policy > serial
        ]
        if not ahead or self.replica.damaged:
            return
        if (want := Want(version.number, version.sha256, serial)) != self._want or online:
            self._want, self._times_wanted = want, 0
        ahead.sort(key=lambda each: (each.name != self.election.head, not each.good_link, each.name))
        source = ahead[self._times_wanted // WANTS_PER_SOURCE % len(ahead)]
        self.versions.on_rumour(source.hello.round, source.hello.policy, now_s)
        arriving = self.versions.opening or self.radio.inbox.receiving(now_s, releases_only=True)
        by_radio = source.name == self.election.head or not online
        if by_radio and not arriving and now_s - self._wanted_at_s >= WANT_GAP_S:
            self._wanted_at_s, self._times_wanted = now_s, self._times_wanted + 1
            self.radio.send(source.name, want)

    def _on_chunk(self, sender: str, chunk: Chunk, now_s: float) -> bool:
        if chunk.round is not None and chunk.round <= self.replica.version.number:
            return False
        if (chunk.for_members and sender != self.election.head) or self.mixing.has(chunk.parcel):
            return False
        if self.collector.knows(sender, chunk.parcel):
            return True
        whole = self.radio.inbox.add(sender, chunk, now_s)
        if whole is None:
            return False
        parcel: FromNeighbour = unpack_one_of(whole, FromNeighbour)
        if isinstance(parcel, Release):
            self.versions.on_release(parcel, "v2v", now_s)
        elif isinstance(parcel, PolicyParcel):
            self.versions.on_policy(parcel.policy)
        elif isinstance(parcel, AnswerParcel):
            self.uplink.on_relayed(parcel, now_s)
        elif isinstance(parcel, OfflineParcel):
            self.mixing.on_parcel(sender, chunk.parcel, parcel, now_s)
        elif sender not in self.election.members:
            raise Refused("not from a member")
        elif isinstance(parcel, UpdateParcel):
            self.collector.on_update(sender, chunk.parcel, parcel.update)
        elif len(whole) <= MAX_REPORT_BYTES and self._in_turn(sender, "report", MIN_REPORT_GAP_S, now_s):
            publish(self.out, topics.up(self.name), whole)
        return True

    def _in_turn(self, sender: str, request: str, gap_s: float, now_s: float) -> bool:
        """Limits how often a neighbour can make us work, allowing for its frames' delays."""
        self._busy_until_s = {key: end_s for key, end_s in self._busy_until_s.items() if now_s < end_s}
        if (sender, request) in self._busy_until_s:
            return False
        self._busy_until_s[sender, request] = now_s + gap_s / 4
        return True
