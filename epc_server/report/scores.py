"""Scores by task, round and car: on the bench's test set, and as the cars report them."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

import msgspec

from epc_server.core.scores import Point, ScoreBook, basis_text
from epc_server.report.evaluations import Evaluated, by_round, mean_by_class
from epc_server.report.events import LINEAGE_BEGINS, Entry
from epc_server.report.wording import UNKNOWN
from fleetlink.protocol.convergence import converged_round
from fleetlink.protocol.served_status import value_text
from fleetlink.protocol.serving import Score, figure_key

Source = Literal["test", "without_data", "alone", "reported", "evaluated", "evaluated_alone"]
SOURCES: dict[Source, str] = {
    "test": "{}",
    "without_data": "{}, without data",
    "alone": "{}, alone",
    "reported": "reported {}",
    "evaluated": "test {}",
    "evaluated_alone": "test {}, alone",
}
_BUILT_IN = {
    "own_mix": ("own-mix", True),
    "all_class": ("all-class", True),
    "accuracy": ("accuracy", True),
    "miou": ("mIoU", True),
    "map50": ("mAP50", True),
    "rmse": ("RMSE", False),
    "error": ("error", False),
}
"""By its key in JSON, a metric's name and whether it is a share, of which higher is better."""
_BENCH_ACCURACIES = ("own_mix", "all_class")


@dataclass
class Series:
    """One figure of one task, from one source."""

    task: str
    source: Source
    key: str
    metric: str
    is_share: bool | None
    """False for an error. None for a user's metric that no car has reported."""
    leads: bool = False
    """Cars judge the task by it."""
    points: dict[int, tuple[float | None, int]] = field(default_factory=dict)
    """By round, the mean and the number of cars."""
    final: tuple[int, float | None, int] | None = None
    """Round, mean and cars. A bench's is of the whole test set, and its curve may be of a part."""
    cars: dict[str, float | None] = field(default_factory=dict)
    """Each car's latest."""
    by_class: dict[str, float | None] = field(default_factory=dict)
    """Of the final figure."""

    @property
    def measure(self) -> str:
        if self.source == "test":
            return self.key
        return (
            "reported" if (self.source, self.key) == ("reported", "accuracy") else f"{self.source}_{self.key}"
        )

    @property
    def axis(self) -> str:
        """The name of what it measures. Own-mix and all-class are both accuracies."""
        return "accuracy" if self.key in _BENCH_ACCURACIES else self.metric

    @property
    def column(self) -> str:
        return f"{self.task}_{self.measure}"

    @property
    def name(self) -> str:
        return SOURCES[self.source].format(self.metric)

    @property
    def final_value(self) -> float | None:
        return self.final[1] if self.final else None

    @property
    def final_text(self) -> str:
        return self.text(self.final_value) if self.final else UNKNOWN

    @property
    def basis(self) -> str:
        return basis_text(*self.final[::2]) if self.final else "not scored since the last rollback"

    def add(self, number: int, mean: float | None, cars: int, final: bool) -> None:
        mean = mean if mean is not None and math.isfinite(mean) else None
        self.final = number, mean, cars
        if not final or number not in self.points:  # curves keep to one test set
            self.points[number] = mean, cars

    def text(self, value: float | None) -> str:
        return value_text(value, bool(self.is_share))


class Reported:
    """The `scores` events of a log, added up as the EPC adds them up for its status."""

    def __init__(self) -> None:
        self.book = ScoreBook()
        self.lineage = 0
        self.cars: dict[str, tuple[int, dict[str, Score]]] = {}
        """Each car's latest, with their round."""

    def on_scores(self, entry: Entry) -> None:
        name, number = entry["vehicle"], int(entry["round"])
        scores = msgspec.convert(entry["tasks"], dict[str, Score])
        last, earlier = self.cars.get(name, (-1, {}))
        if number != last:  # an EPC that lost power may log a score again
            self.cars[name] = number, earlier | scores
            for task, score in scores.items():
                self.book.add(task, number, score)

    def on_reissued(self, entry: Entry) -> None:
        if entry["reason"] in LINEAGE_BEGINS:
            self.lineage = entry["round"]


class Scores(Reported):
    def __init__(self) -> None:
        super().__init__()
        self.latest: dict[str, Point] = {}
        """As in the EPC's status."""
        self.converged_round: int | None = None
        self.evaluations: dict[tuple[str, str, int, str], Evaluated] = {}
        """The latest, by task, car, round and model."""
        self._series: dict[tuple[str, Source, str], Series] = {}

    def on_test(self, entry: Entry, source: Source = "test") -> None:
        cars = entry["cars"]
        in_mean = entry.get("cars_in_mean", len(cars))
        for key in next(iter(cars.values()), {}):
            series = self._of(entry["task"], source, key)
            series.add(entry["round"], entry[key], in_mean, entry["final"])
            series.cars |= {name: figures[key] for name, figures in cars.items()}
        if cars and entry["final"] and entry.get("by_class"):
            figures = next(iter(cars.values()))
            metric = min(figures, key=lambda key: key in _BENCH_ACCURACIES)
            self._of(entry["task"], source, metric).by_class = dict(entry["by_class"])
        for key, mean in entry.get("without_data", {}).items() if source == "test" else ():
            series = self._of(entry["task"], "without_data", key)
            series.add(entry["round"], mean, len(cars) - in_mean, entry["final"])

    def on_test_alone(self, entry: Entry) -> None:
        self.on_test(entry, "alone")

    def on_evaluated(self, entry: Entry) -> None:
        each = msgspec.convert(entry, Evaluated)
        self.evaluations[each.task, each.node, each.round, each.model] = each

    def on_converged(self, entry: Entry) -> None:
        self.converged_round = entry["round"]

    def on_convergence_withdrawn(self, entry: Entry) -> None:
        self.converged_round = None

    def finish(self) -> None:
        self.latest = self.book.latest(self.lineage)
        for task in self.book.sums:
            curve = self.book.curve(task, self.lineage)
            for point in curve:
                for key, value in point.score.figures.items():
                    series = self._of(task, "reported", key)
                    series.points[point.round] = value, point.cars
                    series.final = (point.round, value, point.cars) if point.round >= self.lineage else None
            metric, _, is_share = curve[-1].score.headline
            for source in SOURCES:  # a user's own metric is known only by what cars report
                if named := self._series.get((task, source, figure_key(metric))):
                    named.metric, named.is_share, named.leads = metric, is_share, True
        for name, (_, scores) in self.cars.items():
            for task, score in scores.items():
                for key, value in score.figures.items():
                    if reported := self._series.get((task, "reported", key)):
                        reported.cars[name] = value
        self._add_evaluations()

    def _add_evaluations(self) -> None:
        for (task, alone, (metric, is_share), number), cars in by_round(self.evaluations.values()):
            series = self._of(task, "evaluated_alone" if alone else "evaluated", figure_key(metric))
            series.metric, series.is_share, series.leads = metric, is_share, True
            values = {each.node: each.score.headline[1] for each in cars}
            finite = [value for value in values.values() if value is not None]
            series.add(number, fmean(finite) if finite else None, len(finite or values), final=False)
            series.cars |= values
            series.by_class = mean_by_class(cars)

    @property
    def series(self) -> list[Series]:
        """Each task's first is the one that it is judged by."""
        rank = list(SOURCES).index
        return sorted(self._series.values(), key=lambda each: (each.task, rank(each.source), not each.leads))

    @property
    def by_task(self) -> dict[str, list[Series]]:
        tasks = defaultdict(list)
        for series in self.series:
            tasks[series.task].append(series)
        return dict(tasks)

    def figures(self) -> dict[str, dict[str, Any]]:
        tasks: dict[str, dict[str, Any]] = {}
        for task, all_series in self.by_task.items():
            paper = self.papers_round(task)
            figures = tasks[task] = {
                "converged_round": paper if self._has_own_mix(task) else self.converged_round
            }
            for series in all_series:
                if series.source in ("alone", "without_data"):
                    figures.setdefault(series.source, {})[series.key] = series.final_value
                else:
                    figures[series.measure] = series.final_value
        return tasks

    def papers_round(self, task: str) -> int | None:
        """The paper's rule looks at rounds in a row, so a curve of every fifth round cannot answer."""
        if not self._has_own_mix(task):
            return None
        curve = {number: mean for number, (mean, _) in self._series[task, "test", "own_mix"].points.items()}
        in_a_row = (curve.get(number) for number in range(min(curve), max(curve) + 1))
        return converged_round([math.nan if mean is None else mean for mean in in_a_row], min(curve))

    def _has_own_mix(self, task: str) -> bool:
        return (task, "test", "own_mix") in self._series

    def _of(self, task: str, source: Source, key: str) -> Series:
        if (task, source, key) not in self._series:
            self._series[task, source, key] = Series(task, source, key, *_BUILT_IN.get(key, (key, None)))
        return self._series[task, source, key]
