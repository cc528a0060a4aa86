"""Accuracy by task, round and car: on the bench's test set, and as the cars report it."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from epc_server.report.events import Entry
from fleetlink.protocol.convergence import converged_round

TEST_MEASURES = ("own_mix", "all_class", "error")
MEASURES = (*TEST_MEASURES, *(f"alone_{each}" for each in TEST_MEASURES), "reported", "reported_error")

Column = tuple[str, str]
"""A task and a measure."""


class AccuracyCurves:
    def __init__(self) -> None:
        self.curves: defaultdict[Column, dict[int, float]] = defaultdict(dict)
        """Means over the cars, by round."""
        self.cars: defaultdict[str, dict[Column, float]] = defaultdict(dict)
        """Each car's latest."""
        self.latest: dict[Column, float] = {}
        self._reported: defaultdict[tuple[Column, int], list[float]] = defaultdict(list)

    def on_test(self, entry: Entry, prefix: str = "") -> None:
        for measure in TEST_MEASURES:
            if entry.get(measure) is None:
                continue
            column = entry["task"], prefix + measure
            self.latest[column] = entry[measure]
            if not entry["final"] or entry["round"] not in self.curves[column]:  # curves keep to one test set
                self.curves[column][entry["round"]] = entry[measure]
            for name, figures in entry["cars"].items():
                self.cars[name][column] = figures[measure]

    def on_test_alone(self, entry: Entry) -> None:
        self.on_test(entry, "alone_")

    def on_scores(self, entry: Entry) -> None:
        for task, score in entry["tasks"].items():
            for key, measure in (("accuracy", "reported"), ("error", "reported_error")):
                if score.get(key) is not None:
                    self._reported[(task, measure), entry["round"]].append(score[key])
                    self.cars[entry["vehicle"]][task, measure] = score[key]

    def finish(self) -> None:
        for (column, number), values in sorted(self._reported.items()):
            self.curves[column][number] = fmean(values)
        reported = {column for column, _ in self._reported}
        for column in reported:
            self.latest[column] = fmean(car[column] for car in self.cars.values() if column in car)

    @property
    def columns(self) -> list[Column]:
        return sorted(self.latest, key=lambda column: (column[0], MEASURES.index(column[1])))

    def figures(self) -> dict[str, dict[str, Any]]:
        tasks: dict[str, dict[str, Any]] = {}
        for task, measure in self.columns:
            figures = tasks.setdefault(task, {"converged_round": self._converged_round(task)})
            if measure.startswith("alone_"):
                figures = figures.setdefault("alone", {})
            figures[measure.removeprefix("alone_")] = self.latest[task, measure]
        return tasks

    def _converged_round(self, task: str) -> int | None:
        """The paper's rule looks at rounds in a row, so a curve of every fifth round cannot answer."""
        curve = self.curves.get((task, "own_mix")) or self.curves.get((task, "reported"), {})
        first = min(curve, default=0)
        in_a_row = [curve.get(number, float("nan")) for number in range(first, max(curve, default=-1) + 1)]
        return converged_round(in_a_row, first)
