"""What the demo shows."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from agent.runtime.status import Status
from hw_tests.demo.judge import Scores
from hw_tests.learning.wording import figure_name, figure_value, figures_text

_ROLES = {"IN": "starting", "SE": "alone", "CH": "[bold green]head[/]", "CM": "member: {head}"}
_MOST_TASKS = 2  # whose names fit in 80 columns


def scores_line(scores: Scores) -> str:
    tasks = (f"{task} {figures_text(each)}" for task, each in scores.tasks.items())
    return f"test scores at round {scores.round}: {'; '.join(tasks)}"


def fleet_table(cars: Mapping[str, Status], tasks: Mapping[str, list[str]], epc: Mapping[str, Any]) -> Table:
    table = Table(
        "car", "tasks", "role", "round", "encoder", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    for heading in ("counted", "kB up", "down", "V2V"):
        table.add_column(heading, justify="right")
    for name, car in cars.items():
        known = epc["vehicles"][name]
        table.add_row(
            name,
            "all" if len(tasks[name]) > _MOST_TASKS else "+".join(tasks[name]),
            _ROLES[car["role"]].format(head=car["head"]) if car["running"] else "[red]off[/]",
            str(car["round"]),
            car["encoder_sha256"][:8],
            f"{known['updates_counted']}/{car['updates_trained']}",
            *(f"{car['bytes'].get(link, 0) / 1e3:.0f}" for link in ("cellular_up", "cellular_down", "v2v")),
        )
    table.add_row("EPC", "", "", str(epc["round"]), epc["encoder_sha256"][:8], style="bold")
    return table


def live_view(table: Table, scores: Scores | None, elapsed_s: float) -> Group:
    return Group(table, Text(scores_line(scores) if scores else ""), Text(f"{elapsed_s:.0f} s", style="dim"))


def scores_table(first: Scores, fleet: Scores, alone: Scores | None) -> Table:
    columns = {"round 0": first, f"fleet, round {fleet.round}": fleet} | (
        {"each car alone": alone} if alone else {}
    )
    table = Table("task", "score", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in columns:
        table.add_column(heading, justify="right")
    for task, keys in fleet.tasks.items():
        cells = (
            " / ".join(figure_value(key, each.tasks[task][key]) for key in keys) for each in columns.values()
        )
        table.add_row(task, " / ".join(map(figure_name, keys)), *cells)
    return table
