"""What a run leaves in its folder, all of it made from the logged events."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from epc_server.report import analyse, write_report
from fleetlink.io.files import write_atomically
from hw_tests.learning.methods import figure_names
from hw_tests.scenario import expectations
from hw_tests.virtual.journal import Entry
from hw_tests.virtual.plan import Plan

Summary = dict[str, Any]
FILES = ("summary.json", "report.html", "rounds.csv", "cars.csv", "updates.csv")
_FRAMES = ("sent", "overflowed", "received", "collided", "garbled")


def check_expectations(plan: Plan, more: Summary | None = None) -> None:
    tasks = {}
    for task in {task for tasks in plan.tasks.values() for task in tasks}:
        figures = dict.fromkeys(figure_names(plan.model.tasks[task]))
        alone = {"alone": figures} if plan.scenario.compare_alone else {}
        tasks[task] = figures | {"converged_round": None} | alone
    blank = _ending(plan, {}) | analyse([]).figures() | {"tasks": tasks} | (more or {})
    expectations.check_keys(plan.scenario.expect, blank)


def write_results(
    folder: Path, plan: Plan, entries: Iterable[Entry], wall_s: float, more: Summary | None = None
) -> Summary:
    """The last entry is `ended`, with the fields of `FleetRun.ending`. `more` joins the summary."""
    ended: Entry = {}

    def noting_the_end() -> Iterator[Entry]:
        for entry in entries:
            if entry["event"] == "ended":
                ended.update(entry)
            yield entry

    run = analyse(noting_the_end())
    summary = _ending(plan, ended | {"wall_s": round(wall_s, 2)}) | run.figures() | (more or {})
    summary["expectations"] = expectations.judge(plan.scenario.expect, summary)
    write_atomically(folder / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
    write_report(run, folder)
    return summary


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
    for task, figures in summary["tasks"].items():
        alone = f"   alone: {scores_text(figures['alone'])}" if "alone" in figures else ""
        yield f"{task}: {scores_text(figures)}{alone}"
    if summary["method"] != "alone":
        yield "updates: {trained} trained, {counted} counted, {counted_twice} twice".format_map(updates)
        yield "bytes: " + ", ".join(f"{link} {count / 1e6:.2f} MB" for link, count in sent.items())


def scores_text(figures: Entry) -> str:
    if figures.get("own_mix") is not None:
        return f"own-mix {figures['own_mix']:.1%}, all-class {figures['all_class']:.1%}"
    return "no score" if figures.get("error") is None else f"error {figures['error']:.4g}"
