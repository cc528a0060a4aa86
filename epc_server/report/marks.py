"""Faults, rollbacks and releases, to be marked on the charts of the report and the dashboard."""

from collections import defaultdict
from typing import Any, Literal

from epc_server.core.absence import OUT_OF_TOUCH
from epc_server.report.events import Entry, is_car
from epc_server.report.thinning import thinned
from fleetlink.security.identity import EPC

Kind = Literal["fault", "rollback", "release", "converged"]
MOST_OF_A_KIND = 100  # more would paint a chart over
MOST_NAMED = 3


def release_text(entry: Entry) -> str:
    return "the release was lifted" if entry["round"] is None else f"round {entry['round']} was released"


class Marks:
    def __init__(self) -> None:
        self._cars: defaultdict[tuple[Kind, float, int, str], list[str]] = defaultdict(list)
        """By kind, time, round and text. A fault that hits many cars at once is one mark."""
        self._newest = 0
        self._out_of_touch: set[str] = set()

    def on_round(self, entry: Entry) -> None:
        self._newest = entry["round"]

    def on_reissued(self, entry: Entry) -> None:
        self._newest, reason = entry["round"], entry["reason"]
        if reason != "new trial":
            kind: Kind = "rollback" if reason in ("rollback", "restored from a backup") else "fault"
            self._add(kind, entry, f"version {self._newest}: {reason}")

    def on_released(self, entry: Entry) -> None:
        self._add("release", entry, release_text(entry))

    def on_fault(self, entry: Entry) -> None:
        self._add("fault", entry, entry["what"])

    def on_gap(self, entry: Entry) -> None:
        if is_car(entry["node"]) and self._newest and not entry.get("missing"):
            self._add("fault", entry | {"vehicle": entry["node"]}, entry["why"])

    def on_attendance(self, entry: Entry) -> None:
        self._newest = entry["round"]  # it comes just before that round's own event
        before, self._out_of_touch = self._out_of_touch, set(entry["missed"].get(OUT_OF_TOUCH, ()))
        for name in sorted(self._out_of_touch - before):
            self._add("fault", entry | {"vehicle": name}, OUT_OF_TOUCH)

    def on_starting(self, entry: Entry) -> None:
        if self._newest:
            self._add("fault", entry, "the EPC started again")

    def on_stalled(self, entry: Entry) -> None:
        self._add("fault", entry, "the fleet stalled")

    def on_stall_ended(self, entry: Entry) -> None:
        self._add("fault", entry, "the stall ended")

    def on_converged(self, entry: Entry) -> None:
        self._add("converged", entry, "the reported scores converged")

    def on_convergence_withdrawn(self, entry: Entry) -> None:
        self._add("converged", entry, "the reported scores no longer count as converged")

    def for_page(self) -> list[dict[str, Any]]:
        """A mark without `cars` concerns the whole fleet."""
        by_kind = defaultdict(list)
        for (kind, t, number, what), cars in self._cars.items():
            who = ", ".join(cars) if len(cars) <= MOST_NAMED else f"{len(cars)} cars"
            text = f"{who}: {what}" if who else what
            mark = {"kind": kind, "t": t, "round": number, "text": text, "cars": list(cars)}
            by_kind[kind, not cars].append(mark)  # the cars' many must not crowd out the fleet's few
        return [mark for marks in by_kind.values() for mark in thinned(marks, MOST_OF_A_KIND)]

    def _add(self, kind: Kind, entry: Entry, text: str) -> None:
        cars = self._cars[kind, entry["t"], self._newest, text]
        if is_car(entry.get("vehicle") or EPC):
            cars.append(entry["vehicle"])
