"""Whether rounds are closing, and if not, what the open one lacks."""

import math
from typing import Literal

from epc_server.core.masked.unmasking import Unmasking
from epc_server.core.rounds import Round
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.replica import Replica
from fleetlink.wire import Message, Stored, pack, unpack

KEY = "progress"
LAST_ROUND = "last_round"
"""Written when a round closes, so the store knows that time by the wall clock."""
SLACK_S = 5.0
NO_BROKER = "a connection to the broker"

Pace = Literal["learning", "waiting", "stalled", "offline", "halted"]


class Standing(Message, frozen=True):
    pace: Pace = "waiting"
    """It is `waiting` while too few cars learn, and `stalled` once a round is overdue."""
    delivered: tuple[str, ...] = ()
    """The cars in a round that cannot close."""
    failure: str = ""
    """Why the last round gave no version, if it gave none."""


def stored_standing(stored: Stored) -> Standing:
    return unpack(stored[KEY], Standing) if KEY in stored else Standing()


class Progress:
    def __init__(self, replica: Replica, out: Effects) -> None:
        self._replica = replica
        self._out = out
        self._since_s = math.inf
        self._last_round_s = 0.0
        self._failure = ""
        self._standing = Standing()
        self._stored: dict[str, bytes] = {}

    def on_round(self, seconds: float, now_s: float) -> None:
        self._since_s, self._last_round_s, self._failure = now_s, seconds, ""
        self._out.store(LAST_ROUND, pack(self._replica.version.number))

    def on_failure(self, reason: str) -> None:
        self._failure = reason

    def on_restart(self, new_trial: bool, now_s: float) -> None:
        self._since_s, self._failure = now_s, ""
        if new_trial:
            self._out.store(LAST_ROUND, None)

    def note(
        self, round: Round, needed: int, learning: int, deaf: str | None, masks: Unmasking, now_s: float
    ) -> None:
        """`learning` is how many cars are, and `needed` how many of them make a quorum.

        `deaf` is what the EPC needs before it can hear the cars.
        """
        self._since_s = min(self._since_s, now_s) if self._replica.is_learning else now_s
        pace = self._pace(max(learning, len(round.vehicles)), deaf is None, now_s)
        pace = "waiting" if pace == "learning" and masks.lack else pace
        if (pace == "stalled") != (self._standing.pace == "stalled") and pace != "offline":
            self._out.log("stalled" if pace == "stalled" else "stall_ended")
        stuck = pace in ("waiting", "stalled")
        self._standing = Standing(pace, tuple(sorted(round.vehicles)) if stuck else (), self._failure)
        waiting_for = {
            "offline": deaf,
            "halted": "the operator: learning is paused or finished",
        }.get(pace, masks.lack) or round.waiting_for(needed, self._replica.policy.settings.rounds)
        for key, value in ((KEY, pack(self._standing)), ("waiting_for", pack([waiting_for, *masks.notes]))):
            if self._stored.get(key) != value:
                self._stored[key] = value
                self._out.store(key, value)

    def _pace(self, cars: int, online: bool, now_s: float) -> Pace:
        if not online:
            return "offline"
        if not self._replica.is_learning:
            return "halted"
        rounds = self._replica.policy.settings.rounds
        too_few = cars < rounds.min_vehicles
        if too_few and not self._replica.version.step:
            self._since_s = now_s  # a trial that has not begun is not late
        # Cars that always need longer than the deadline are slow, and not stalled. One stall is no measure.
        usual_s = max(rounds.deadline_s, rounds.min_interval_s)
        if now_s - self._since_s > max(usual_s, min(1.5 * self._last_round_s, 5 * usual_s)) + SLACK_S:
            return "stalled"
        return "waiting" if too_few else "learning"
