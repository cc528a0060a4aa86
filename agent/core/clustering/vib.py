"""The Vehicle Information Base: the cars nearby, as their HELLOs describe them."""

from collections.abc import Callable
from dataclasses import dataclass

from agent.core.clustering.link_life import link_life_s
from fleetlink.protocol.geo import Fix, distance_m, heading_gap_deg, relative_speed_mps
from fleetlink.protocol.messages import Hello, Position

STANDSTILL_MPS = 1.0  # below this a heading says little about where a car is going
_RECENT = 4  # HELLOs by which a link is judged
_GOOD_LINK = 3

HelloWatcher = Callable[[str, int, float], None]
"""Told the sender, count and time of each HELLO, in range or not."""


@dataclass(slots=True)
class Neighbour:
    name: str
    hello: Hello
    fix: Fix
    heard_at_s: float
    arrivals: int = 1
    """One bit for each of its latest HELLOs: whether it arrived."""

    @property
    def good_link(self) -> bool:
        return self.arrivals.bit_count() >= _GOOD_LINK


class Vib:
    def __init__(self, range_m: float, timeout_s: float, watcher: HelloWatcher | None = None) -> None:
        self.range_m = range_m
        self._timeout_s = timeout_s
        self.fix: Fix | None = None
        self.neighbours: dict[str, Neighbour] = {}
        self._watcher = watcher

    @property
    def position(self) -> Position | None:
        return (
            None
            if self.fix is None
            else (self.fix.lat, self.fix.lon, self.fix.speed_mps, self.fix.heading_deg)
        )

    def on_moved(self, fix: Fix | None) -> None:
        self.fix = fix

    def forget_all(self) -> None:
        self.neighbours.clear()

    def on_hello(self, name: str, hello: Hello, now_s: float) -> None:
        if self._watcher is not None:
            self._watcher(name, hello.count, now_s)
        fix = Fix(*hello.position)
        known = self.neighbours.get(name)
        if self.fix is None or distance_m(self.fix, fix) > self.range_m:
            self.neighbours.pop(name, None)
        elif known is None or hello.count <= known.hello.count:
            self.neighbours[name] = Neighbour(name, hello, fix, now_s)
        else:
            gap = min(hello.count - known.hello.count, _RECENT)
            known.arrivals = (known.arrivals << gap | 1) % (1 << _RECENT)
            known.hello, known.fix, known.heard_at_s = hello, fix, now_s

    def expire(self, now_s: float) -> None:
        oldest_s = now_s - self._timeout_s
        for name in [name for name, each in self.neighbours.items() if each.heard_at_s <= oldest_s]:
            del self.neighbours[name]

    def same_way(self, other: Neighbour, within_deg: float) -> bool:
        if self.fix is None:
            return False
        gap_deg = heading_gap_deg(self.fix, other.fix)
        if gap_deg is None or gap_deg <= within_deg:
            return True
        return (self.fix.speed_mps or 0) < STANDSTILL_MPS and (other.fix.speed_mps or 0) < STANDSTILL_MPS

    def stays_for(self, other: Neighbour, seconds: float) -> bool:
        return self.fix is None or link_life_s(self.fix, other.fix, self.range_m) >= seconds

    def relative_speed_mps(self, other: Neighbour) -> float | None:
        return None if self.fix is None else relative_speed_mps(self.fix, other.fix)

    def mean_relative_speed_mps(self, within_deg: float) -> float | None:
        """The paper's election score, over the cars that go our way."""
        others = [each for each in self.neighbours.values() if self.same_way(each, within_deg)]
        speeds = [speed for speed in map(self.relative_speed_mps, others) if speed is not None]
        return sum(speeds) / len(speeds) if speeds else None
