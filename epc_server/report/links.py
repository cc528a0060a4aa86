"""Bytes on each link, from the cars' running totals, and how well neighbours heard each other.

A car is taken to have sent evenly between two of its log lines.
"""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from epc_server.core.tally import bytes_since
from epc_server.report.events import Entry, is_car
from fleetlink.protocol.messages import LINKS


class RoundBytes:
    """The fleet's bytes from the close of one round to that of the next. The dashboard uses it too."""

    def __init__(self) -> None:
        self.read_at_s: dict[str, float] = {}
        """By car, the time up to which its bytes are booked."""
        self._began_s: float | None = None
        self._ends_s: list[float] = []
        self._totals = {link: array("d", [0]) for link in LINKS}
        """The last is of the open round."""

    def begin(self, t: float) -> None:
        self._began_s = t if self._began_s is None else self._began_s

    def close(self, t: float) -> None:
        self._ends_s.append(t)
        for totals in self._totals.values():
            totals.append(0)

    def add(self, name: str, t: float, added: Mapping[str, int]) -> None:
        self.begin(t)
        since_s = min(self.read_at_s.get(name, self._began_s or 0), t)
        self.read_at_s[name] = t
        first, last = bisect_left(self._ends_s, since_s), bisect_left(self._ends_s, t)
        edges = [since_s, *self._ends_s[first:last], t]
        for index in range(last - first + 1):
            share = (edges[index + 1] - edges[index]) / (t - since_s) if t > since_s else 1
            for link, totals in self._totals.items():
                totals[first + index] += share * added[link]

    def rounded(self) -> dict[str, list[int]]:
        """For each link, a number for each round and one for the time since. They add up exactly."""
        return {
            link: np.diff(np.rint(np.cumsum(totals)), prepend=0).astype(int).tolist()
            for link, totals in self._totals.items()
        }


class Links:
    def __init__(self) -> None:
        self.hellos_heard: Counter[tuple[str, str]] = Counter()
        """By receiver and sender."""
        self.hellos_missed: Counter[tuple[str, str]] = Counter()
        self.by_round = RoundBytes()
        self._rows: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        """For each car, one after another: the time, then the total of each link."""
        self._logged: dict[str, Entry] = {}

    def on_run(self, entry: Entry) -> None:
        self.by_round.begin(entry["t"])

    def on_round(self, entry: Entry) -> None:
        self.by_round.close(entry["t"])

    def on_started(self, entry: Entry) -> None:
        if is_car(name := entry["node"]):
            self._rows[name].extend([entry["t"], *self.of(name).values()])
            self.by_round.read_at_s[name] = entry["t"]

    def on_bytes(self, entry: Entry) -> None:
        if not is_car(name := entry["node"]):
            return
        added = bytes_since(self._logged.get(name, {}), entry)
        self._rows[name].extend([entry["t"], *(total + added[link] for link, total in self.of(name).items())])
        self._logged[name] = entry
        self.by_round.add(name, entry["t"], added)

    def on_neighbours(self, entry: Entry) -> None:
        for sender, (heard, missed) in entry["hellos"].items():
            self.hellos_heard[entry["node"], sender] += heard
            self.hellos_missed[entry["node"], sender] += missed

    def of(self, name: str) -> dict[str, int]:
        rows = self._rows.get(name) or [0.0] * len(LINKS)
        return dict(zip(LINKS, map(int, rows[-len(LINKS) :]), strict=True))

    def readings(self, name: str) -> list[tuple[float, ...]]:
        """The time, and the car's total on each link."""
        rows = np.asarray(self._rows.get(name, ())).reshape(-1, 1 + len(LINKS)).tolist()
        return [(t, *map(int, totals)) for t, *totals in rows]

    def figures(self) -> dict[str, int]:
        cars = [self.of(name) for name in self._rows]
        return {link: sum(car[link] for car in cars) for link in LINKS}

    def until(self, times_s: ArrayLike) -> dict[str, NDArray[np.float64]]:
        """The fleet's totals."""
        times = np.asarray(times_s, float)
        totals = {link: np.zeros(times.shape) for link in LINKS}
        for rows in self._rows.values():
            logged_at, *columns = np.asarray(rows).reshape(-1, 1 + len(LINKS)).T
            for link, column in zip(LINKS, columns, strict=True):
                totals[link] += np.interp(times, logged_at, column, left=0)
        return totals
