"""What a run leaves in its folder, all of it made from the logged events."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from epc_server.report import analyse, write_report
from epc_server.report.page import Picture
from fleetlearn.tasks import kind_of
from fleetlink.io.files import write_atomically
from hw_tests.learning import served_folder
from hw_tests.learning.scoring import figure_names
from hw_tests.learning.wording import figures_text
from hw_tests.scenario import expectations
from hw_tests.virtual.journal import Entry
from hw_tests.virtual.plan import Plan

Summary = dict[str, Any]
FILES = ("summary.json", "report.html", "rounds.csv", "cars.csv", "updates.csv")
_FRAMES = ("sent", "overflowed", "received", "collided", "garbled")


def clear(folder: Path, keep_models: bool = False) -> None:
    """Of an earlier run's results."""
    served_folder.check(folder / served_folder.NAME)
    if not keep_models:
        served_folder.clear(folder / served_folder.NAME)
    for name in FILES:
        (folder / name).unlink(missing_ok=True)


def check_expectations(plan: Plan, more: Summary | None = None) -> None:
    tasks = {task: _blank_task(plan, task) for tasks in plan.tasks.values() for task in tasks}
    blank = _ending(plan, {}) | analyse([]).figures() | {"tasks": tasks} | (more or {})
    expectations.check_keys(plan.scenario.expect, blank)


def _blank_task(plan: Plan, task: str) -> Summary:
    spec, scenario = plan.model.tasks[task], plan.scenario
    figures = dict.fromkeys(figure_names(spec))
    scores: Summary = figures | {"cars": dict.fromkeys(plan.tasks, figures)}
    if spec.classes and (spec.metric or not kind_of(spec).targets.is_label):
        scores["by_class"] = dict.fromkeys(spec.classes)
    blank = scores | {"converged_round": None}
    if scenario.has_fleet and not all(plan.tasks.values()):
        blank["without_data"] = figures
    return blank | ({"alone": scores} if scenario.compare_alone else {})


def write_results(
    folder: Path,
    plan: Plan,
    entries: Iterable[Entry],
    wall_s: float,
    more: Summary | None = None,
    pictures: dict[str, list[Picture]] | None = None,
) -> Summary:
    """The last entry is `ended`, with the fields of `FleetRun.ending`. `more` joins the summary."""
    ended: Entry = {}
    tasks: defaultdict[str, Summary] = defaultdict(dict)

    def noting_the_end() -> Iterator[Entry]:
        for entry in entries:
            if entry["event"] == "ended":
                ended.update(entry)
            elif entry["event"] == "test" and entry["final"]:
                tasks[entry["task"]] |= _scores(entry)
            elif entry["event"] == "test_alone":
                tasks[entry["task"]]["alone"] = _scores(entry)
            elif entry["event"] == "model_saved":
                tasks[entry["task"]]["saved_model_of"] = entry["cars"]
            yield entry

    run = analyse(noting_the_end())
    summary = _ending(plan, ended | {"wall_s": round(wall_s, 2)}) | run.figures() | (more or {})
    for task, scores in tasks.items():
        summary["tasks"][task] = summary["tasks"].get(task, {}) | scores
    summary["expectations"] = run.expectations = expectations.judge(plan.scenario.expect, summary)
    write_atomically(folder / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
    write_report(run, folder, pictures)
    return summary


def _scores(test: Entry) -> Summary:
    return _means(test) | {key: test[key] for key in ("without_data", "by_class", "cars") if key in test}


def _means(scores: Summary) -> dict[str, float | None]:
    return {key: scores[key] for key in next(iter(scores["cars"].values()))}


def _ending(plan: Plan, ended: Entry) -> Summary:
    frames: Counter[str] = Counter(ended.get("frames", {}))
    return {
        "scenario": plan.title,
        "method": plan.scenario.method,
        "vehicles": plan.scenario.vehicles,
        "seed": plan.scenario.seed,
        "rounds": ended.get("rounds", 0),
        "virtual_s": ended.get("t", 0),
        "wall_s": ended.get("wall_s", 0),
        "encoder_parameters": plan.layout.parameters,
        "encoder_sha256": ended.get("encoder_sha256", ""),
        "cars_behind": len(ended.get("cars_behind", ())),
        "problem": ended.get("problem") or "",
        "frames": {key: frames[key] for key in _FRAMES},
    }


def failures(summary: Summary) -> list[str]:
    missed = [each for each in summary["expectations"] if not each["met"]]
    lines = [f"expected {each['expect']}, but it is {json.dumps(each['value'])}" for each in missed]
    return [summary["problem"], *lines] if summary["problem"] else lines


def described(summary: Summary) -> Iterator[str]:
    updates, sent = summary["updates"], summary["bytes"]
    yield "{rounds} rounds in {virtual_s:.0f} virtual s, {wall_s:.0f} s of wall time".format_map(summary)
    for task, scores in summary["tasks"].items():
        line = f"{task}: {figures_text(_means(scores)) if 'cars' in scores else 'no score'}"
        if "without_data" in scores:
            line += f"   without data: {figures_text(scores['without_data'])}"
        yield line + (f"   alone: {figures_text(_means(scores['alone']))}" if "alone" in scores else "")
    if summary["method"] not in ("alone", "central"):
        yield "updates: {trained} trained, {counted} counted, {counted_twice} twice".format_map(updates)
        yield "bytes: " + ", ".join(f"{link} {count / 1e6:.2f} MB" for link, count in sent.items())
