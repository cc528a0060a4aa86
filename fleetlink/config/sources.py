"""Where a task's samples come from, and what that asks of the task. `agent/samples` makes them."""

from dataclasses import dataclass, field
from typing import Literal

SPEED_WINDOW_S = 20
SPEED_HORIZON_S = 5
PATH_HISTORY_S = 4
PATH_HORIZON_S = 3

SourceName = Literal["user", "gnss_speed", "gnss_path"]


@dataclass(frozen=True)
class Source:
    makes: str
    needs: dict[str, object] = field(default_factory=dict)
    """The values that a task's keys must have."""
    if_unchanged: tuple[float, ...] = ()
    """For a forecast: its targets if nothing changes, as multiples of the input's last value."""


GNSS_SPEED = Source(
    f"a regression with one output, on a signal of [{SPEED_WINDOW_S}]",
    {"kind": "regression", "input": "signal", "shape": (SPEED_WINDOW_S,), "outputs": 1},
    if_unchanged=(1,),
)
_PATH_SHAPE, _PATH_OUTPUTS = (PATH_HISTORY_S + 1, 4), 2 * PATH_HORIZON_S
GNSS_PATH = Source(
    f"a regression with {_PATH_OUTPUTS} outputs, on a signal of {list(_PATH_SHAPE)}",
    {"kind": "regression", "input": "signal", "shape": _PATH_SHAPE, "outputs": _PATH_OUTPUTS},
    # The last value is the speed, and each second has a distance ahead and one to the left.
    if_unchanged=tuple(factor for second in range(1, PATH_HORIZON_S + 1) for factor in (second, 0)),
)
SOURCES: dict[SourceName, Source] = {
    "user": Source("any samples"),
    "gnss_speed": GNSS_SPEED,
    "gnss_path": GNSS_PATH,
}
