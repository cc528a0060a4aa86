"""The enrolled cars: who has been heard lately, and whose updates have been counted."""

import math
from collections.abc import KeysView
from dataclasses import dataclass
from itertools import islice
from sys import intern
from typing import Any, NamedTuple

import msgspec

from epc_server.core.intake import Checked, second_update
from epc_server.core.rounds import Round
from epc_server.core.tally import Tallies
from fleetlink.config.privacy import Spent
from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import Position, Report, Role
from fleetlink.protocol.serving import Score
from fleetlink.security.identity import Card, Signed
from fleetlink.wire import Stored, pack, stored_under, unpack

LATELY_S = 75.0  # two heartbeats, and time to spare
TWIN_PROBLEM = "two units share this identity. Enrol each unit by its own name"
UPGRADE_PROBLEM = "it runs another release than the EPC, and takes no part. It needs an upgrade"
TWIN_MEMORY_S = 300.0
STRANGER_PROBLEM = "the EPC does not know this car, as after a restore from an older backup. Enrol it again"
LARGEST_SCORE = 1e100  # so that the sum over any fleet is finite
STRANDED_S = 30.0  # an update that left its car this long ago and has not come is not on its way


class Account(msgspec.Struct, omit_defaults=True):
    """What the EPC stores about a car's updates."""

    updates_counted: int = 0
    """In this trial."""
    counted: tuple[int, ...] = ()
    """The bases of its latest counted updates."""
    delivered: dict[bytes, int] = {}
    """The counted contributions that it sent lately, and the round that each went into."""
    last_counted_round: int | None = None
    refusal: str = ""
    problem: str = ""
    start: tuple[int, int] = (0, -1)
    """The highest boot that it has reported, and the session of that one."""


@dataclass(slots=True)
class Presence:
    heard_at_s: float = -math.inf
    learning: bool = False
    spent_since_s: float = math.inf
    round: int = -1
    boot: int = 0
    session: int = -1
    count: int = 0
    restored: tuple[int, int, float] = (-1, 0, -math.inf)
    """When it last counted from an earlier boot: that session and boot, and the time."""
    twin_at_s: float = -math.inf
    caught_up_at_s: float = -math.inf


class Heard(NamedTuple):
    """What the log notes of a car's report."""

    boot: int
    role: Role
    head: str | None
    link_bytes: dict[str, int]
    trained: int
    position: Position | None


def sound_scores(report: Report) -> dict[str, Score]:
    """JSON has no NaN, so one car's diverged model would spoil the whole fleet's status."""
    return {task: score for task, score in report.scores.items() if _is_sound(score)}


def _is_sound(score: Score | None) -> bool:
    if score is None:
        return True
    _, value, is_share = score.headline
    numbers = (score.accuracy or 0, score.error or 0, score.value or 0)
    in_range = all(abs(number) < LARGEST_SCORE for number in numbers) and score.samples in range(1 << 32)
    return in_range and (0 <= (value or 0) <= 1 or not is_share)


class Roster:
    """Cards and accounts stay packed, which takes a third of the memory."""

    def __init__(self, stored: Stored, out: Effects) -> None:
        self._stored = stored
        self._out = out
        self._cards = {intern(name): card for name, card in stored_under(stored, "card/")}
        self._accounts = {intern(name): account for name, account in stored_under(stored, "account/")}
        self._spent = dict(stored_under(stored, "privacy/"))
        self.present: dict[str, Presence] = {}
        self._unsaved: dict[str, bytes] = {}
        self._tallies = Tallies(stored, out)
        self._unsaved_heard: dict[str, Heard] = {}
        self._heard: dict[str, Heard] = {}

    @property
    def enrolled(self) -> KeysView[str]:
        return self._cards.keys()

    def enrol(self, card: Card) -> None:
        self._cards[intern(card.name)] = pack(card)

    def signing_keys(self, known: int = 0) -> dict[str, bytes]:
        """Without the first `known` cars, in the order in which they became known here."""
        names = islice(self._cards, known, None) if known < len(self._cards) else ()
        return {name: self.card(name).signing_key for name in names}

    def card(self, name: str) -> Card:
        return unpack(self._cards[name], Card)

    def key(self, name: str, revoked: tuple[str, ...]) -> bytes:
        if name not in self._cards:
            raise Refused("not enrolled in this fleet")
        if name in revoked:
            raise Refused("revoked")
        return self.card(name).signing_key

    def account(self, name: str) -> Account:
        return unpack(self._accounts[name], Account) if name in self._accounts else Account()

    def amend(self, name: str, **changes: Any) -> None:
        self._keep(name, msgspec.structs.replace(self.account(name), **changes))

    def _keep(self, name: str, account: Account) -> None:
        self._accounts[name] = packed = pack(account)
        self._out.store(f"account/{name}", packed)

    def on_report(self, report: Report, direct: bool, share_position: bool, now_s: float) -> Presence:
        seen = self.present.setdefault(report.vehicle, Presence())
        same_start = report.session == seen.session
        if (same_start and report.count <= seen.count) or (not direct and report.boot < seen.boot):
            raise Refused("replayed")
        if self.forgotten_boot(report) is not None and seen.restored[:2] != (report.session, report.boot):
            if (
                now_s - seen.restored[2] < TWIN_MEMORY_S
            ):  # once is a backup, but twins keep passing each other
                seen.twin_at_s = now_s
            seen.restored = report.session, report.boot, now_s
        if report.boot > self.account(report.vehicle).start[0]:
            self.amend(report.vehicle, start=(report.boot, report.session))
        self.set_problem(report.vehicle, TWIN_PROBLEM if now_s - seen.twin_at_s < TWIN_MEMORY_S else "")
        if not report.spent or report.round != seen.round:
            seen.spent_since_s = math.inf
        if report.spent:
            seen.spent_since_s = min(seen.spent_since_s, now_s)
        seen.heard_at_s, seen.learning, seen.round = now_s, report.learning, report.round
        seen.boot, seen.session, seen.count = report.boot, report.session, report.count
        trained, position = self._tallies.on_report(report), report.position if share_position else None
        self._unsaved_heard[report.vehicle] = Heard(
            report.boot, report.role, report.head, report.link_bytes, trained, position
        )
        self._unsaved[report.vehicle] = pack(
            msgspec.structs.replace(
                report,
                proof=None,
                pending=(),
                scores=sound_scores(report),
                served={task: each for task, each in report.served.items() if _is_sound(each.score)},
                position=position,
                privacy=None,
            )
        )
        return seen

    def set_problem(self, name: str, problem: str) -> None:
        if problem != self.account(name).problem:
            self.amend(name, problem=problem)
            self._out.log("vehicle_problem", vehicle=name, problem=problem)

    def forgotten_boot(self, report: Report) -> int | None:
        """The highest that a car restored from a backup must count on from."""
        boot, session = self.account(report.vehicle).start
        return boot if report.boot <= boot and report.session != session else None

    def forgotten_privacy(self, report: Report) -> Signed | None:
        """Keeps the most that a car has spent, and hands it back to one that knows of less."""
        name = report.vehicle
        kept = unpack(self._spent[name], Signed) if name in self._spent else None
        if kept is None and report.privacy is None:
            return None
        ours, theirs = (signed.peek(Spent).rounds if signed else 0 for signed in (kept, report.privacy))
        if theirs > ours:
            self._spent[name] = pack(report.privacy)
            self._out.store(f"privacy/{name}", self._spent[name])
        return kept if ours > theirs else None

    def take_heard(self) -> dict[str, Heard]:
        """The latest saved report of each car that has sent one since the last call."""
        heard, self._heard = self._heard, {}
        return heard

    def forget_positions(self) -> None:
        for heard in (self._heard, self._unsaved_heard):
            heard |= {name: each._replace(position=None) for name, each in heard.items()}
        for name, packed in (*stored_under(self._stored, "report/"), *self._unsaved.items()):
            if (report := unpack(packed, Report)).position is not None:
                self._unsaved[name] = pack(msgspec.structs.replace(report, position=None))

    def on_update(self, name: str, now_s: float) -> None:
        seen = self.present.setdefault(name, Presence())
        seen.heard_at_s, seen.learning = now_s, True

    def delivered(self, sender: str, contribution: bytes) -> bool:
        return contribution in self.account(sender).delivered

    def refuse_repeats(self, checked: Checked, open_round: Round) -> None:
        for receipt in checked.receipts:
            counted = receipt.base in self.account(receipt.vehicle).counted
            if counted or (receipt.vehicle, receipt.base) in open_round.updates:
                raise second_update(receipt.vehicle)

    def count(self, closed: Round, number: int, max_age: int) -> None:
        """Books the round that made version `number`."""
        oldest = number - max_age
        for (name, base), key in closed.updates.items():
            account = self.account(name)
            account.counted = (*[each for each in account.counted if each >= oldest], base)
            account.updates_counted += 1
            account.last_counted_round, account.refusal = number, ""
            self._keep(name, account)
            self._out.log("update_counted", vehicle=name, base=base, round=number, head=closed.senders[key])
        for key, sender in closed.senders.items():
            account = self.account(sender)
            account.delivered = {other: at for other, at in account.delivered.items() if at >= oldest}
            account.delivered[key], account.refusal = number, ""
            self._keep(sender, account)

    def on_restart(self, new_trial_at: int | None) -> None:
        """A refusal was of work that has now ended. A new trial also counts from nothing."""
        counts = {} if new_trial_at is None else {"updates_counted": 0, "last_counted_round": None}
        for name in list(self._accounts):
            self.amend(name, refusal="", **counts)
        if new_trial_at is not None:
            self._tallies.begin_trial(self.enrolled, new_trial_at)

    def learning(self, revoked: tuple[str, ...], now_s: float) -> dict[str, Presence]:
        return {
            name: seen
            for name, seen in self.present.items()
            if seen.learning and now_s - seen.heard_at_s < LATELY_S and name not in revoked
        }

    def stranded(self, number: int, revoked: tuple[str, ...], now_s: float) -> set[str]:
        return {
            name
            for name, seen in self.learning(revoked, now_s).items()
            if seen.round == number and now_s - seen.spent_since_s >= STRANDED_S
        }

    def save_reports(self) -> None:
        """In one transaction now and then, not one for each."""
        for name, report in self._unsaved.items():
            self._out.store(f"report/{name}", report)
        self._unsaved.clear()
        self._heard |= self._unsaved_heard
        self._unsaved_heard.clear()
        self._tallies.save()
