"""The numbers behind the report's charts, of a size that does not grow with the run."""

from typing import Any

import numpy as np

from epc_server.report.clusters import OFF
from epc_server.report.run import Run
from epc_server.report.scores import Series
from epc_server.report.stories import all_stories
from epc_server.report.thinning import MAX_POINTS, thinned

LIFETIME_EDGES_S = (0, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800)


def chart_data(run: Run) -> dict[str, Any]:
    times_s = np.linspace(run.start_s, max(run.end_s, run.start_s + 1), MAX_POINTS // 2)
    lifetimes, _ = np.histogram(run.clusters.head_lifetimes_s, [*LIFETIME_EDGES_S, np.inf])
    return {
        "start_s": run.start_s,
        "duration_s": run.end_s - run.start_s,
        "times_s": (times_s - run.start_s).round(1).tolist(),
        "scores": {task: _score_chart(series) for task, series in run.scores.by_task.items()},
        "bytes": {link: total.round().tolist() for link, total in run.links.until(times_s).items()},
        "roles": _mean_roles(run, times_s),
        "sizes": sorted(run.clusters.seconds_at_size.items()),
        "lifetimes": list(zip(LIFETIME_EDGES_S, lifetimes.tolist(), strict=True)),
        "rounds": thinned(run.rounds),
        "round_ends": [[round(r["t"] - run.start_s, 1), r["round"]] for r in run.rounds],
        "marks": run.marks.for_page(),
        "stories": all_stories(run),
        "gaps": [[gap["node"], gap["t"] - run.start_s, gap["until"] - run.start_s] for gap in run.gaps],
    }


def _score_chart(all_series: list[Series]) -> dict[str, Any]:
    """The task's own metric, and whatever shares its axis."""
    first = all_series[0]
    curves = [
        {
            "name": series.name,
            "source": series.source,
            "second": series.key not in (first.key, "accuracy"),
            "points": [
                [number, mean, series.text(mean), cars]
                for number, (mean, cars) in thinned(sorted(series.points.items()))
                if mean is not None
            ],
        }
        for series in all_series
        if series.key == first.key or (series.is_share and first.is_share)
    ]
    classes = [
        {
            "name": series.name,
            "source": series.source,
            "points": [
                [name, each, series.text(each)] for name, each in series.by_class.items() if each is not None
            ],
        }
        for series in all_series
        if series.by_class
    ]
    return {"metric": first.axis, "is_share": first.is_share, "curves": curves, "classes": classes}


def _mean_roles(run: Run, times_s: Any) -> dict[str, list[float]]:
    """How many cars had each role, on average, from each time to the next."""
    car_seconds = {role: np.zeros(len(times_s)) for role in ("CH", "CM", "alone")}
    for car in run.clusters.cars.values():
        if not car.stints:
            continue
        starts_s = np.array([stint.t for stint in car.stints])
        roles = np.array([s.role if s.role in ("CH", "CM", OFF) else "alone" for s in car.stints[:-1]], str)
        for role, total in car_seconds.items():
            total += np.interp(times_s, starts_s, np.r_[0, np.cumsum(np.diff(starts_s) * (roles == role))])
    return {
        role: (np.diff(total) / np.diff(times_s)).round(2).tolist() for role, total in car_seconds.items()
    }
