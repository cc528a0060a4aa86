"""Bytes on each link, from the cars' running totals, and how well neighbours heard each other."""

from array import array
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from epc_server.report.events import Entry, is_car
from fleetlink.protocol.messages import LINKS


class Links:
    def __init__(self) -> None:
        self.hellos_heard: Counter[tuple[str, str]] = Counter()
        """By receiver and sender."""
        self.hellos_missed: Counter[tuple[str, str]] = Counter()
        self._rows: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        """For each car, one after another: the time, then the total of each link."""
        self._logged: dict[str, list[int]] = {}

    def on_started(self, entry: Entry) -> None:
        if is_car(name := entry["node"]):
            self._rows[name].extend([entry["t"], *self.of(name).values()])

    def on_bytes(self, entry: Entry) -> None:
        if not is_car(name := entry["node"]):
            return
        logged = [int(entry.get(link, 0)) for link in LINKS]
        before = self._logged.get(name)
        if before is None or any(now < then for now, then in zip(logged, before, strict=True)):
            before = [0] * len(LINKS)  # it has restarted
        totals = zip(self.of(name).values(), logged, before, strict=True)
        self._rows[name].extend([entry["t"], *(total + now - then for total, now, then in totals)])
        self._logged[name] = logged

    def on_neighbours(self, entry: Entry) -> None:
        for sender, (heard, missed) in entry["hellos"].items():
            self.hellos_heard[entry["node"], sender] += heard
            self.hellos_missed[entry["node"], sender] += missed

    def of(self, name: str) -> dict[str, int]:
        rows = self._rows.get(name) or [0.0] * len(LINKS)
        return dict(zip(LINKS, map(int, rows[-len(LINKS) :]), strict=True))

    def figures(self) -> dict[str, int]:
        cars = [self.of(name) for name in self._rows]
        return {link: sum(car[link] for car in cars) for link in LINKS}

    def until(self, times_s: ArrayLike) -> dict[str, NDArray[np.float64]]:
        """The fleet's totals, as if each car had sent evenly between two of its log lines."""
        times = np.asarray(times_s, float)
        totals = {link: np.zeros(times.shape) for link in LINKS}
        for rows in self._rows.values():
            logged_at, *columns = np.asarray(rows).reshape(-1, 1 + len(LINKS)).T
            for link, column in zip(LINKS, columns, strict=True):
                totals[link] += np.interp(times, logged_at, column, left=0)
        return totals
