"""The role manager: the paper's four states (section II), and the rules between them.

IN -> SE   after listening for a while
SE -> CM   the most stable head with room has listed us
SE -> CH   no head will do, and we have the lowest mean relative speed of the candidates
CM -> SE   the head fell silent, resigned, dropped us or turned away
CH -> SE   no members are left, or a neighbouring head can take the whole cluster
"""

import math
from dataclasses import dataclass
from random import Random

from agent.core.clustering.membership import choose_members, tasks_if_a_member_is_spare
from agent.core.clustering.vib import Neighbour, Vib
from agent.core.settings import Clustering
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.geo import distance_m
from fleetlink.protocol.messages import Hello, Role

MAX_BACKOFF_S = 30.0


@dataclass(frozen=True)
class Margins:
    join_range: float
    """As a share of the range, which is what it takes to stay."""
    join_deg: float
    stay_deg: float
    needs_good_link: bool


HYSTERESIS = Margins(join_range=0.85, join_deg=60, stay_deg=120, needs_good_link=True)
NO_HYSTERESIS = Margins(join_range=1, join_deg=90, stay_deg=90, needs_good_link=False)


def _rank(online: bool, members: int, score: float | None, name: str) -> tuple[bool, int, float, str]:
    """Lowest wins. The name breaks ties, so that every car sees the same winner."""
    return not online, -members, math.inf if score is None else score, name


class Election:
    def __init__(self, name: str, modem: bool, settings: Clustering, vib: Vib, random: Random, out: Effects):
        self._name = name
        self._modem = modem
        self._settings = settings
        self._margins = HYSTERESIS if settings.hysteresis else NO_HYSTERESIS
        self._vib = vib
        self._random = random
        self._out = out
        self.role: Role = "IN"
        self.asked: str | None = None
        """The head that we have, or ask to join."""
        self.token = 0
        self.members: dict[str, int] = {}
        self.score: float | None = None
        self.candidate = False
        self.tasks = 0
        self.cluster_tasks = 0
        self._transfers_s = 0.0
        self._online = False
        self._since_s: dict[str, float] = {}
        self._shunned_until_s: dict[str, float] = {}
        self._stand_after_s = -math.inf
        self._backoff_s = settings.settle_s

    @property
    def head(self) -> str | None:
        return self.asked if self.role == "CM" else None

    def on_modem(self, usable: bool) -> None:
        self._modem = usable

    def step(self, online: bool, tasks: int, transfers_s: float, now_s: float) -> None:
        """Runs before each HELLO. A link to a new head should last `transfers_s`; 0 takes any."""
        self.tasks, self._transfers_s = tasks, transfers_s
        self._online = online
        if self.role == "IN" and self._lasted("listening", True, now_s):
            self._become("SE", "started")
        if self.role == "CM":
            self._watch_head(now_s)
        elif self.role == "CH" and not self._modem:
            self._become("SE", "budget_spent")
        elif self.role == "CH":
            self._lead(now_s)
        stood = self.candidate
        if self.role == "SE":
            self._seek(now_s)
        # A candidate keeps its score. Speeds jitter, and the lead would never stay with one car.
        if self.role in ("SE", "CH") and not (stood and self.candidate):
            score = self._vib.mean_relative_speed_mps(self._margins.join_deg)
            self.score = None if score is None else round(min(score, 1e4), 1)

    def stand_down(self, reason: str) -> None:
        if self.role != "SE":
            self._become("SE", reason)

    def _watch_head(self, now_s: float) -> None:
        head = self._vib.neighbours.get(self.asked or "")
        if head is None:
            self._become("SE", "head_lost")
        elif head.hello.role != "CH":
            self._become("SE", "head_resigned")
        elif head.hello.members.get(self._name) != self.token:
            self._become("SE", "dropped")
        elif self._lasted("turned", not self._vib.same_way(head, self._margins.stay_deg), now_s):
            self._become("SE", "turned_away")

    def _lead(self, now_s: float) -> None:
        asking = {
            name: each.hello for name, each in self._vib.neighbours.items() if each.hello.head == self._name
        }
        tasks = {name: hello.tasks if self._settings.by_tasks else 0 for name, hello in asking.items()}
        chosen = choose_members(self.tasks, tasks, self.members, self._settings.max_members)
        self.members = {name: asking[name].token for name in chosen}
        self.cluster_tasks = tasks_if_a_member_is_spare(self.tasks, {name: tasks[name] for name in chosen})
        if self.members:
            self._backoff_s = self._settings.settle_s
        if self._lasted("empty", not self.members, now_s):
            # Perhaps nobody hears us. Let another car stand.
            self._stand_after_s = now_s + self._backoff_s
            self._backoff_s = min(2 * self._backoff_s, MAX_BACKOFF_S)
            self._become("SE", "no_members")
            return
        absorbers = [head for head in self._open_heads(now_s) if self._can_absorb_us(head)]
        if self._lasted("merging", bool(absorbers), now_s, at_once=not self._settings.hysteresis):
            self._become("SE", "merged")

    def _can_absorb_us(self, head: Neighbour) -> bool:
        theirs = _rank(head.hello.online, len(head.hello.members), head.hello.score, head.name)
        reach_m = self._margins.join_range * self._vib.range_m
        return (
            theirs < _rank(self._online, len(self.members), self.score, self._name)
            and len(head.hello.members) + len(self.members) < self._settings.max_members
            and all(distance_m(head.fix, self._vib.neighbours[name].fix) <= reach_m for name in self.members)
        )

    def _seek(self, now_s: float) -> None:
        if self.asked is not None:
            head = self._vib.neighbours.get(self.asked)
            if head is not None and head.hello.members.get(self._name) == self.token:
                self._become("CM", "joined")
                return
            if head is not None and head.hello.role == "CH":
                if not self._lasted("joining", True, now_s):
                    return
                self._shunned_until_s = {k: s for k, s in self._shunned_until_s.items() if s > now_s}
                self._shunned_until_s[head.name] = now_s + 5 * self._settings.settle_s
            self.asked = None
        if heads := self._open_heads(now_s):
            self.asked, self.token = min(heads, key=self._instability).name, self._random.getrandbits(32)
            self.candidate = False
            self._since_s = {"joining": now_s}
            return
        peers = [each for each in self._vib.neighbours.values() if self._is_peer(each)]
        self.candidate = self._modem and bool(peers) and now_s >= self._stand_after_s
        rivals = [
            _rank(each.hello.online, 0, each.hello.score, each.name) for each in peers if each.hello.candidate
        ]
        best = all(_rank(self._online, 0, self.score, self._name) < rival for rival in rivals)
        if self._lasted("standing", self.candidate and best, now_s):
            self._become("CH", "elected")

    def _is_peer(self, other: Neighbour) -> bool:
        return (
            other.hello.role == "SE"
            and other.hello.head is None
            and self._suits(other)
            and (not self._online or self._outlasts(other))
        )

    def _open_heads(self, now_s: float) -> list[Neighbour]:
        return [
            each
            for each in self._vib.neighbours.values()
            if each.hello.role == "CH"
            and self._has_room(each.hello)
            and (not self._online or self._outlasts(each))  # with a modem, no head is better than a brief one
            and self._shunned_until_s.get(each.name, now_s) <= now_s
            and self._suits(each)
        ]

    def _has_room(self, head: Hello) -> bool:
        brings_a_task = head.cluster_tasks and self.tasks & ~head.cluster_tasks
        return (
            len(head.members) < self._settings.max_members
            or self._name in head.members
            or bool(brings_a_task)
        )

    def _outlasts(self, other: Neighbour) -> bool:
        return not self._transfers_s or self._vib.stays_for(other, self._transfers_s)

    def _suits(self, other: Neighbour) -> bool:
        return (
            self._vib.fix is not None
            and (other.good_link or not self._margins.needs_good_link)
            and self._vib.same_way(other, self._margins.join_deg)
            and distance_m(self._vib.fix, other.fix) <= self._margins.join_range * self._vib.range_m
        )

    def _instability(self, head: Neighbour) -> tuple[bool, int, float, str]:
        return _rank(
            head.hello.online, int(self._outlasts(head)), self._vib.relative_speed_mps(head), head.name
        )

    def _lasted(self, condition: str, holds: bool, now_s: float, at_once: bool = False) -> bool:
        """Whether a condition has held without a break for `settle_s`."""
        if not holds:
            self._since_s.pop(condition, None)
            return False
        return at_once or now_s - self._since_s.setdefault(condition, now_s) >= self._settings.settle_s

    def _become(self, role: Role, reason: str) -> None:
        self.role, self.members, self.candidate, self._since_s = role, {}, False, {}
        self.cluster_tasks = 0
        self.asked = self.asked if role == "CM" else None
        self._out.log("role", role=role, head=self.head, reason=reason)
