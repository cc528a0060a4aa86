"""The rows of the CSV files. A cell that the log cannot fill is None."""

import csv
import io
from collections import Counter
from collections.abc import Iterable
from statistics import median
from typing import Any

from epc_server.report.run import ROUND_FIELDS, Run
from epc_server.report.scores import Series
from epc_server.report.updates import Update

Row = dict[str, Any]


def round_rows(run: Run) -> list[Row]:
    """Lost updates are those trained for this round.

    Bytes are those since the round before. The last row also has what came after it, so that they add up.
    """
    sent = {link: [*sizes[:-2], sum(sizes[-2:])] for link, sizes in run.links.by_round.rounded().items()}
    updates = run.updates.all.values()
    counted = Counter(update.counted_in for update in updates)
    late = Counter(update.counted_in for update in updates if update.counted_in != update.base + 1)
    lost = Counter(update.base + 1 for update in updates if update.why_lost)
    all_series = run.scores.series
    return [
        {"round": (number := each["round"]), "time_s": each["t"] - run.start_s}
        | {key: each[key] for key in ROUND_FIELDS if key not in ("t", "sha256")}
        | {"updates_counted": counted[number], "updates_late": late[number], "updates_lost": lost[number]}
        | {f"{link}_bytes": sizes[index] for link, sizes in sent.items()}
        | _scores_of(number, all_series)
        | {"encoder_sha256": each["sha256"]}
        for index, each in enumerate(run.rounds)
    ]


def _scores_of(number: int, all_series: list[Series]) -> Row:
    points = [(series, *series.points.get(number, (None, None))) for series in all_series]
    return {series.column: mean for series, mean, _ in points} | {
        f"{series.task}_reported_cars": cars for series, _, cars in points if series.source == "reported"
    }


def car_rows(run: Run) -> list[Row]:
    updates = run.updates.by_car()
    return [_car_row(run, name, updates[name]) for name in run.cars]


def _car_row(run: Run, name: str, updates: list[Update]) -> Row:
    roles, fates = run.clusters.cars[name], Counter(update.fate for update in updates)
    unknown = run.updates.unknown[name]
    return (
        {
            "vehicle": name,
            "on_s": roles.on_s,
            "head_s": roles.seconds["CH"],
            "member_s": roles.seconds["CM"],
            "role_changes": roles.changes,
            "updates_trained": len(updates) + unknown,
            "updates_counted": fates["counted"],
            "updates_lost": fates["lost"],
            "updates_under_way": fates["under way"],
            "updates_unknown": unknown,
            "median_training_s": _median(update.training_s for update in updates),
            "median_delivery_s": _median(update.delivery_s for update in updates),
        }
        | {f"{link}_bytes": size for link, size in run.links.of(name).items()}
        | {series.column: series.cars.get(name) for series in run.scores.series if series.cars}
        | {"scored_round": run.scores.cars[name][0] if name in run.scores.cars else None}
        | {f"{task}_served_round": run.served.get(name, {}).get(task) for task in run.served_tasks}
    )


def update_rows(run: Run) -> Iterable[Row]:
    for _, update in sorted(run.updates.all.items()):
        yield {
            "vehicle": update.vehicle,
            "base": update.base,
            "trained_at_s": None if update.trained_at_s is None else update.trained_at_s - run.start_s,
            "training_s": update.training_s,
            "size_bytes": update.size_bytes,
            "head": update.head,
            "fate": update.fate,
            "counted_in_round": update.counted_in,
            "delivery_s": update.delivery_s,
            "why_lost": update.why_lost,
        }


def evaluation_rows(run: Run) -> list[Row]:
    return [
        {"vehicle": each.node, "task": each.task, "model": each.model, "round": each.round}
        | {"twin_rounds": each.twin_rounds}
        | {"samples": each.score.samples, "metric": each.score.headline[0], "value": each.score.headline[1]}
        for _, each in sorted(run.scores.evaluations.items())
    ]


def neighbour_rows(run: Run) -> list[Row]:
    return [
        {
            "receiver": pair[0],
            "sender": pair[1],
            "hellos_heard": heard,
            "hellos_missed": run.links.hellos_missed[pair],
            "delivery": heard / (heard + run.links.hellos_missed[pair]),
        }
        for pair, heard in sorted((+run.links.hellos_heard).items())
    ]


def as_csv(rows: Iterable[Row], first_column: str) -> bytes:
    """Without rows there is still a header."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        if not text.tell():
            writer.writerow(map(_cell, row))
        writer.writerow(map(_cell, row.values()))
    return (text.getvalue() or f"{first_column}\n").encode()


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return round(value, 5) if isinstance(value, float) else value


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None
