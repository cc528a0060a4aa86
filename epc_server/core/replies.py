"""All that the EPC sends to single cars: answers, acknowledgements, keys and what they lack."""

import math
from collections import deque
from collections.abc import Container, Mapping
from typing import Any

from epc_server.core.history import History
from epc_server.core.masked.unmasking import why_left_out
from epc_server.core.roster import STRANGER_PROBLEM, Roster
from epc_server.core.vouching import Vouching
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import Answer, AnswerParcel, MemberParcel, Report, Verdict
from fleetlink.protocol.replica import Replica
from fleetlink.security.identity import Keys
from fleetlink.transport import topics
from fleetlink.transport.transfer import publish
from fleetlink.wire import content_id, pack

ACKNOWLEDGE_AT_ONCE, ACKNOWLEDGE_GAP_S = 500, 0.05  # so that cars are heard between a large round's answers
CATCH_UP_BYTES_PER_S = 250e6  # a batch may hold thousands of requests, and all their answers are in memory
TOO_MANY_CATCH_UPS = "too many cars want a version at once. They will ask again"


class Replies:
    def __init__(
        self, keys: Keys, replica: Replica, history: History, roster: Roster, vouching: Vouching, out: Effects
    ) -> None:
        self._keys = keys
        self._replica = replica
        self._history = history
        self._roster = roster
        self._vouching = vouching
        self._out = out
        self._unacknowledged: deque[tuple[bytes, str]] = deque()
        self._acknowledge_at_s = -math.inf
        self._catch_ups_paid_until_s = -math.inf
        self._fleet_problem = ""

    @property
    def wake_at_s(self) -> float:
        return self._acknowledge_at_s if self._unacknowledged else math.inf

    def ask_every_car_to_report(self) -> None:
        publish(self._out, topics.FLEET, self._signed(None))

    def tell_every_car(self, problem: str) -> None:
        """It shows in the status of each car that has no problem of its own."""
        if problem != self._fleet_problem:
            self._fleet_problem = problem
            self.ask_every_car_to_report()

    def answer(self, vehicle: str, *verdicts: Verdict) -> None:
        publish(self._out, topics.down(vehicle), self._signed(vehicle, *verdicts))

    def on_counted(self, senders: Mapping[bytes, str]) -> None:
        self._unacknowledged.extend(senders.items())

    def acknowledge_some(self, now_s: float) -> None:
        if now_s >= self.wake_at_s:
            self._acknowledge_at_s = now_s + ACKNOWLEDGE_GAP_S
            for _ in range(min(len(self._unacknowledged), ACKNOWLEDGE_AT_ONCE)):
                key, sender = self._unacknowledged.popleft()
                self.answer(sender, Verdict(key, "counted"))

    def catch_up(self, report: Report, sender: str, now_s: float) -> bool:
        """False if others have taken this second's bytes."""
        if self._catch_ups_paid_until_s > now_s + 1:
            return False
        parcels = []
        if report.fetch and report.vehicle == sender:
            if report.policy < self._replica.policy.serial:
                parcels.append(self._replica.policy_parcel())
            parcels += [release for _, release in self._replica.catch_up(report.round, report.sha256)]
        if report.wants is not None and (whole := self._history.whole(report.wants)):
            parcels.append(whole)
        for parcel in parcels:
            self._send(report.vehicle, sender, parcel)
        cost_s = sum(map(len, parcels)) / CATCH_UP_BYTES_PER_S
        self._catch_ups_paid_until_s = max(self._catch_ups_paid_until_s, now_s) + cost_s
        return True

    def to_report(self, report: Report, sender: str, in_open_round: Container[bytes]) -> None:
        """A head pays for what it passes on, so a member is answered only if there is news for it."""
        name, vouched = report.vehicle, self._vouching.vouched
        news: dict[str, Any] = {
            "boot": self._roster.forgotten_boot(report),
            "privacy": self._roster.forgotten_privacy(report),
            "vouched": None if vouched == self._replica.version.vouched else vouched,
        }
        verdicts = []
        if name == sender:
            verdicts = [
                Verdict(key, "counted" if self._roster.delivered(name, key) else "unknown")
                for key in report.pending
                if key not in in_open_round
            ]
            if report.key_epoch < (epoch := len(self._replica.policy.revoked)):
                news["group_key"] = self._keys.seal_group_key(self._roster.card(name), epoch)
        is_wanted = name == sender or report.wants_answer or self._problem_of(name)
        if is_wanted or any(each is not None for each in news.values()):
            self._send(name, sender, self._signed(name, *verdicts, session=report.session, **news))

    def _send(self, vehicle: str, by_way_of: str, parcel: bytes) -> None:
        wrapped = parcel if vehicle == by_way_of else pack(MemberParcel(vehicle, parcel))
        publish(self._out, topics.down(by_way_of), wrapped)

    def _problem_of(self, vehicle: str | None) -> str:
        if vehicle is not None and vehicle not in self._roster.enrolled:
            return STRANGER_PROBLEM
        account = self._roster.account(vehicle or "")
        left_out = why_left_out(account.refusal)  # a member gets no verdict
        return account.problem or left_out or self._fleet_problem

    def _signed(self, vehicle: str | None, *verdicts: Verdict, **more: Any) -> bytes:
        version, policy_id = self._replica.version, content_id(self._replica.signed_policy.body)
        problem = self._problem_of(vehicle)
        standing = version.number, version.sha256, self._replica.policy.serial, policy_id
        return pack(AnswerParcel(self._keys.sign(Answer(vehicle, *standing, verdicts, problem, **more))))
