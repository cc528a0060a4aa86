"""A benchmark's figures, judged against the product's targets."""

import math
import os
import platform
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hw_tests.studies.table import NOT_RUN, table

Figures = dict[str, Any]

_BOUNDS = (("at_least", "≥"), ("at_most", "≤"))


@dataclass(frozen=True)
class Target:
    what: str
    value: float | None
    """None if it was not measured, which never counts as met."""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool | None:
        if self.value is None or self.at_most is self.at_least is None:
            return None
        lowest = -math.inf if self.at_least is None else self.at_least
        return lowest <= self.value <= (math.inf if self.at_most is None else self.at_most)


def look_up(figures: Figures, path: str) -> Any:
    """`a.b` is figures["a"]["b"], or None if a part of the benchmark did not run."""
    found: Any = figures
    for key in path.split("."):
        found = None if found is None else found[key]
    return found


def ratio(figures: Figures, ours: str, theirs: str) -> float | None:
    above, below = look_up(figures, ours), look_up(figures, theirs)
    return None if above is None or not below else float(above / below)


def judged(figures: Figures, targets: list[Target]) -> Figures:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    machine = {
        "processor": next(names, platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "load": os.getloadavg()[0],
    }
    return {"machine": machine, **figures, "targets": [asdict(each) | {"met": each.met} for each in targets]}


def as_text(result: Figures) -> str:
    rows = [
        [
            each["what"],
            NOT_RUN if each["value"] is None else _number(each["value"]),
            " ".join(f"{sign} {_number(each[key])}" for key, sign in _BOUNDS if each[key] is not None),
            {True: "met", False: "MISSED", None: ""}[each["met"]],
        ]
        for each in result["targets"]
    ]
    title = "{processor}, {cores} cores, load {load:.1f}".format_map(result["machine"])
    return table(title, ["what", "measured", "target", "verdict"], rows) + "\n\n--json has every figure."


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
