"""Where a task's samples come from, and what that asks of the task. `agent/samples` makes them."""

from dataclasses import dataclass, field
from typing import Literal

SPEED_WINDOW_S = 20
SPEED_HORIZON_S = 5

SourceName = Literal["user", "gnss_speed"]


@dataclass(frozen=True)
class Source:
    makes: str
    needs: dict[str, object] = field(default_factory=dict)
    """The values that a task's keys must have."""
    is_forecast: bool = False
    """The target is a later value of the signal whose newest value ends the input."""


GNSS_SPEED = Source(
    f"a regression with one output, on a signal of [{SPEED_WINDOW_S}]",
    {"kind": "regression", "input": "signal", "shape": (SPEED_WINDOW_S,), "outputs": 1},
    is_forecast=True,
)
SOURCES: dict[SourceName, Source] = {"user": Source("any samples"), "gnss_speed": GNSS_SPEED}
