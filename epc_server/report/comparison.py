"""Several trials or bench runs side by side: what differs, their curves, and when each reached a score."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epc_server.report.page import render
from epc_server.report.run import Run
from epc_server.report.scores import Series
from epc_server.report.tables import Row, as_csv
from epc_server.report.thinning import thinned
from epc_server.report.wording import setting
from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically


class Cost(NamedTuple):
    """What a run had spent when it issued a version. Without a fleet there are only rounds."""

    round: int
    time_s: float | None = None
    cellular_bytes: int | None = None
    v2v_bytes: int | None = None


@dataclass
class Entrant:
    """All that is kept of a run, so that many fit in memory."""

    name: str
    about: dict[str, Any]
    failures: list[str]
    totals: Row
    by_task: dict[str, list[Series]]
    costs: dict[int, Cost]
    """By version."""

    @classmethod
    def of(cls, name: str, run: Run) -> "Entrant":
        sent = {link: np.cumsum([0, *each]).tolist() for link, each in run.links.by_round.rounded().items()}
        times_s = [0.0, *(round(each["t"] - run.start_s, 3) for each in run.rounds)]

        def cost(done: int) -> Cost:
            if not run.rounds:
                return Cost(done)
            cellular = sent["cellular_up"][done] + sent["cellular_down"][done]
            return Cost(done, times_s[done], cellular, sent["v2v"][done])

        versions = {number for series in run.scores.series for number in series.points}
        costs = {number: cost(run.rounds_until(number)) for number in versions}
        links, updates = run.links.figures(), run.updates.figures()
        totals = {
            "cars": len(run.cars),
            "rounds": len(run.rounds) or max(versions, default=0),
            "time_s": run.end_s - run.start_s if run.rounds else None,
            "cellular_bytes": links["cellular_up"] + links["cellular_down"],
            "v2v_bytes": links["v2v"],
            "counted_share": updates["counted_share"],
        }
        return cls(name, run.about, run.failures, totals, run.scores.by_task, costs)


class Curve(NamedTuple):
    place: int
    """Among the runs. It gives the colour."""
    entrant: Entrant
    series: Series
    points: list[tuple[Cost, float, int]]
    """With the mean, and the number of cars."""

    @property
    def best(self) -> float:
        return (max if self.series.is_share else min)(mean for _, mean, _ in self.points)

    @property
    def tested(self) -> Series | None:
        """A trial's figure from `vehicle-agent evaluate`."""
        theirs = self.entrant.by_task[self.series.task]
        return next(
            (each for each in theirs if (each.source, each.key) == ("evaluated", self.series.key)), None
        )

    def reached(self, goal: float) -> Cost | None:
        sign = 1 if self.series.is_share else -1
        return next((cost for cost, mean, _ in self.points if sign * mean >= sign * goal), None)


@dataclass
class Contest:
    """One task's curves, all in one metric."""

    task: str
    curves: list[Curve]
    goal: float | None
    """None for a user's metric of which no car has said whether higher is better."""

    @property
    def lead(self) -> Series:
        return self.curves[0].series

    @property
    def is_mixed(self) -> bool:
        return len({curve.series.measure for curve in self.curves}) > 1


def contests(entrants: Sequence[Entrant], goals: Mapping[str, float]) -> list[Contest]:
    """A task without a goal gets the best score that every run reached."""
    found = []
    for task in sorted({task for entrant in entrants for task in entrant.by_task}):
        if curves := _curves(entrants, task):
            is_share = curves[0].series.is_share
            common = None if is_share is None else (min if is_share else max)(each.best for each in curves)
            if task in goals and is_share and not 0 <= goals[task] <= 1:
                raise UserError(f"--reach: {task} is scored from 0 to 1. Write 80% as 0.8 or 80%.")
            found.append(Contest(task, curves, goals.get(task, common)))
    if unknown := sorted(set(goals) - {each.task for each in found}):
        known = ", ".join(each.task for each in found) or "none"
        raise UserError(f"--reach: no run has scores of {unknown[0]!r}. Their tasks: {known}.")
    return found


def _curves(entrants: Sequence[Entrant], task: str) -> list[Curve]:
    """Of the figure that most runs have. One that lacks it may have that metric from other samples."""
    offered = [
        [
            each
            for each in entrant.by_task.get(task, ())
            if any(m is not None for m, _ in each.points.values())
        ]
        for entrant in entrants
    ]
    counts = Counter((series.measure, series.axis) for theirs in offered for series in theirs)
    curves = []
    for (measure, axis), _ in counts.most_common(1):
        for index, (entrant, theirs) in enumerate(zip(entrants, offered, strict=True)):
            alike = (series for series in theirs if series.axis == axis)
            if series := min(alike, key=lambda each: each.measure != measure, default=None):
                scored = sorted(series.points.items())
                points = [(entrant.costs[n], mean, cars) for n, (mean, cars) in scored if mean is not None]
                curves.append(Curve(index, entrant, series, points))
    return curves


def differing_settings(entrants: Sequence[Entrant]) -> dict[str, list[str]]:
    """The bench keeps the EPC's settings under `epc`, and a trial has no others."""
    tables = [{key.removeprefix("epc."): value for key, value in each.about.items()} for each in entrants]
    keys = dict.fromkeys(key for table in tables for key in table)
    values = {key: [setting(table.get(key)) for table in tables] for key in keys}
    return {key: theirs for key, theirs in values.items() if len(set(theirs)) > 1}


def write_comparison(entrants: Sequence[Entrant], found: Sequence[Contest], folder: Path) -> Path:
    """Returns the page's path."""
    folder.mkdir(parents=True, exist_ok=True)
    differing = differing_settings(entrants)
    settings = (
        {"run": entrant.name, **entrant.totals}
        | {f"setting {key}": each[i] for key, each in differing.items()}
        for i, entrant in enumerate(entrants)
    )
    points = (
        _heading(curve) | cost._asdict() | {"value": mean, "cars": cars}
        for contest in found
        for curve in contest.curves
        for cost, mean, cars in curve.points
    )
    write_atomically(folder / "runs.csv", as_csv(settings, "run"))
    write_atomically(folder / "curves.csv", as_csv(points, "run"))
    write_atomically(folder / "reached.csv", as_csv(reached_rows(found), "run"))
    data = {contest.task: _chart(contest) for contest in found}
    page = render("compare.html", entrants=entrants, contests=found, differing=differing, data=data)
    write_atomically(folder / "compare.html", page)
    return folder / "compare.html"


def reached_rows(found: Sequence[Contest]) -> list[Row]:
    return [
        _heading(curve)
        | {"final": curve.series.final_value, "test": curve.tested and curve.tested.final_value}
        | {"goal": contest.goal}
        | (cost._asdict() if cost else dict.fromkeys(Cost._fields))
        for contest in found
        for curve in contest.curves
        for cost in [None if contest.goal is None else curve.reached(contest.goal)]
    ]


def _heading(curve: Curve) -> Row:
    return {"run": curve.entrant.name, "task": curve.series.task, "score": curve.series.measure}


def _chart(contest: Contest) -> dict[str, Any]:
    curves = [
        {
            "place": place,
            "name": f"{entrant.name} ({series.name})" if contest.is_mixed else entrant.name,
            "points": [[cost._asdict(), mean, series.text(mean)] for cost, mean, _ in thinned(points)],
        }
        for place, entrant, series, points in contest.curves
    ]
    metric = contest.lead.axis if contest.is_mixed else contest.lead.name
    return {"metric": metric, "is_share": contest.lead.is_share, "goal": contest.goal, "curves": curves}
