"""One car's story: its roles, served rounds, scores, bytes, and the updates and rounds that it lost."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from epc_server.report.clusters import OFF
from epc_server.report.run import Run
from epc_server.report.scores import Series
from epc_server.report.thinning import MAX_POINTS, thinned
from epc_server.report.updates import Update
from fleetlink.protocol.served_status import value_text
from fleetlink.protocol.serving import WHY

POINTS_FOR_ALL_CARS = 8000  # of each curve: about 2 MB of a page
LEAST_POINTS = 8


def all_stories(run: Run) -> dict[str, Any]:
    most = max(LEAST_POINTS, min(MAX_POINTS, POINTS_FOR_ALL_CARS // max(len(run.cars), 1)))
    updates, by_task = run.updates.by_car(), run.scores.by_task
    tests = [all_series[0] for all_series in by_task.values() if all_series[0].source == "test"]
    return {name: story(run, name, updates[name], tests, most) for name in run.cars}


def story(
    run: Run, name: str, updates: Sequence[Update], tests: Sequence[Series] = (), most: int = MAX_POINTS
) -> dict[str, Any]:
    """Times are seconds since `start_s`. Each list has `most` points at most."""
    lengths = [0]

    def cut(points: Sequence[Any]) -> list[Any]:
        lengths.append(len(points))
        return thinned(points, most)

    def timed(points: Iterable[Sequence[Any]]) -> list[Any]:
        return [[round(t - run.start_s, 1), *rest] for t, *rest in cut(list(points))]

    stints, history = run.clusters.cars[name].stints, run.histories.cars[name]
    if stints and stints[-1].role == OFF and stints[-1].t == run.end_s:
        stints = stints[:-1]  # only the log ends
    lost = [each for each in updates if each.why_lost]
    scores: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for series in tests:
        if values := history.tested.get((series.task, series.key)):
            points = [[number, value, series.text(value)] for number, value in cut(sorted(values.items()))]
            scores[series.task].append(_curve("test", series.metric, bool(series.is_share), points))
    for task, (metric, is_share, values) in history.reported.items():
        points = [[number, value, value_text(value, is_share)] for number, value in cut(list(values.items()))]
        scores[task].append(_curve("reported", metric, is_share, points))
    return {
        "start_s": run.start_s,
        "duration_s": round(run.end_s - run.start_s, 1),
        "roles": timed(stints),
        "served": {task: timed(changes) for task, changes in history.served.items()},
        "reasons": {why: WHY.get(why, "") for changes in history.served.values() for _, _, why in changes},
        "scores": scores,
        "bytes": timed(run.links.readings(name)),
        "counted": timed(_running_count(each.counted_at_s for each in updates)),
        "lost": timed(_running_count(each.trained_at_s for each in lost)),
        "why_lost": cut(_in_runs(sorted((each.base + 1, str(each.why_lost)) for each in lost))),
        "why_missed": cut(_in_runs(history.missed)),
        "thinned_to": most if max(lengths) > most else None,
    }


def _curve(source: str, metric: str, is_share: bool, points: list[Any]) -> dict[str, Any]:
    return {"source": source, "metric": metric, "is_share": is_share, "points": points}


def _running_count(times_s: Iterable[float | None]) -> list[tuple[float, int]]:
    return [(t, count) for count, t in enumerate(sorted(t for t in times_s if t is not None), start=1)]


def _in_runs(reasons: Sequence[tuple[int, str]]) -> list[tuple[int, int, str]]:
    """The first round, the last, and the reason that they and all between them share."""
    runs = groupby(enumerate(reasons), lambda each: (each[1][0] - each[0], each[1][1]))
    numbered = (([number for _, (number, _) in rounds], why) for (_, why), rounds in runs)
    return [(numbers[0], numbers[-1], why) for numbers, why in numbered]
