"""What `vehicle-agent evaluate` found on the cars' test samples."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Literal

import msgspec

from fleetlink.protocol.serving import Score


class Evaluated(msgspec.Struct, frozen=True):
    """The fields of an `evaluated` event."""

    node: str
    task: str
    model: Literal["served", "newest", "alone"]
    round: int
    score: Score
    by_class: dict[str, float | None] = msgspec.field(default_factory=dict)
    twin_rounds: int | None = None


Group = tuple[str, bool, tuple[str, bool], int]
"""The task, whether twins trained alone, the metric and whether it is a share, and the round."""


def by_round(evaluations: Iterable[Evaluated]) -> list[tuple[Group, list[Evaluated]]]:
    """A car counts once in a round. Where it has trained the served model on, the fleet's version does."""
    groups: defaultdict[Group, dict[str, Evaluated]] = defaultdict(dict)
    for each in sorted(evaluations, key=lambda each: each.model == "newest"):
        groups[each.task, each.model == "alone", each.score.headline[::2], each.round][each.node] = each
    return [(group, list(cars.values())) for group, cars in sorted(groups.items())]


def mean_by_class(cars: Iterable[Evaluated]) -> dict[str, float | None]:
    """Over the cars whose samples hold the class."""
    found: dict[str, list[float]] = {}
    for car in cars:
        for name, value in car.by_class.items():
            found.setdefault(name, []).extend([] if value is None else [value])
    return {name: fmean(values) if values else None for name, values in found.items()}
