"""What the demo shows."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from agent.runtime.status import Status
from hw_tests.demo.judge import Scores

_ROLES = {"IN": "starting", "SE": "alone", "CH": "[bold green]head[/]", "CM": "member: {head}"}


def accuracy_line(scores: Scores) -> str:
    tasks = (f"{task} {each['own_mix']:.1%} / {each['all_class']:.1%}" for task, each in scores.tasks.items())
    return f"test accuracy at round {scores.round} (own-mix / all-class): {', '.join(tasks)}"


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
            "+".join(tasks[name]),
            _ROLES[car["role"]].format(head=car["head"]) if car["running"] else "[red]off[/]",
            str(car["round"]),
            car["encoder_sha256"][:8],
            f"{known['updates_counted']}/{car['updates_trained']}",
            *(f"{car['bytes'].get(link, 0) / 1e3:.0f}" for link in ("cellular_up", "cellular_down", "v2v")),
        )
    table.add_row("EPC", "", "", str(epc["round"]), epc["encoder_sha256"][:8], style="bold")
    return table


def live_view(table: Table, scores: Scores | None, elapsed_s: float) -> Group:
    return Group(
        table, Text(accuracy_line(scores) if scores else ""), Text(f"{elapsed_s:.0f} s", style="dim")
    )


def accuracy_table(first: Scores, fleet: Scores, alone: Scores) -> Table:
    table = Table("own-mix / all-class", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("round 0", f"fleet, round {fleet.round}", "each car alone"):
        table.add_column(heading, justify="right")
    for task in fleet.tasks:
        figures = (scores.tasks[task] for scores in (first, fleet, alone))
        table.add_row(task, *(f"{each['own_mix']:.1%} / {each['all_class']:.1%}" for each in figures))
    return table
