"""The `city` scenario twice: as it ships, and with every car sending float32 to the EPC by itself."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from fleetlink.errors import UserError
from hw_tests.benchmarks.targets import Figures
from hw_tests.studies.outcome import Outcome
from hw_tests.studies.series import Series, StudyRun

_USUAL = ("rounds=100", "seed=1", "curve_every=40")
RUNS = (
    StudyRun("default", "city", ("method=en-hmtfl",), _USUAL),
    StudyRun("flat-float32", "city", ("method=en-hmtfl", "epc.topology=flat", "epc.codec=float32"), _USUAL),
)


def measure(folder: Path, overrides: Sequence[str], workers: int, say: Callable[[str], None]) -> Figures:
    series = Series(RUNS, overrides, folder)
    series.carry_out(RUNS, workers, say)
    return compare({run.name: Outcome(folder / run.name).summary for run in RUNS})


def compare(summaries: Mapping[str, Figures]) -> Figures:
    figures: Figures = {}
    for name, summary in summaries.items():
        if summary["problem"]:
            raise UserError(f"the run {name} failed: {summary['problem']}")
        sent = summary["bytes"]["cellular_up"] + summary["bytes"]["cellular_down"]
        figures[name] = {"rounds": summary["rounds"], "cellular_bytes": sent, "tasks": summary["tasks"]}
    ours, exact = (figures[run.name]["tasks"] for run in RUNS)
    lost = [
        100 * (exact[task][key] - ours[task][key])
        for task in exact
        for key in ("own_mix", "all_class")
        if exact[task].get(key) is not None
    ]
    return figures | {"points_lost": max(lost, default=None)}
