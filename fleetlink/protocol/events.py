"""What a driver tells a core."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fleetlink.errors import Refused
from fleetlink.protocol.geo import Fix
from fleetlink.protocol.jobs import TrainResult


@dataclass(frozen=True, slots=True)
class Tick:
    """The core's `wake_at_s` has come."""


@dataclass(frozen=True, slots=True)
class Heard:
    """A V2V frame arrived."""

    frame: bytes


@dataclass(frozen=True, slots=True)
class Moved:
    fix: Fix | None


@dataclass(frozen=True, slots=True)
class Connected:
    """The broker took the connection. It starts with no subscriptions."""


@dataclass(frozen=True, slots=True)
class Disconnected:
    """The broker is out of reach. Whatever is published until `Connected` is dropped."""


@dataclass(frozen=True, slots=True)
class Delivered:
    topic: str
    payload: bytes


@dataclass(frozen=True, slots=True)
class Trained:
    """Answers each `Train` effect, once."""

    result: TrainResult


@dataclass(frozen=True, slots=True)
class Computed:
    """Made by `Compute.run`."""

    then: Callable[[Any, float], None]
    result: object | Refused


@dataclass(frozen=True, slots=True)
class Conditions:
    """What only a unit's driver knows. It holds until the next one."""

    has_data: bool = True
    holds: tuple[str, ...] = ()
    """Why training must wait, such as heat."""
    faults: tuple[str, ...] = ()
    """What else is wrong, such as a missing radio."""
    link_bytes: dict[str, int] = field(default_factory=dict)
    """`cellular_up`, `cellular_down` and `v2v`, so far."""
    budget_spent: bool = False
    """The day's cellular budget is, so the car acts like one without a modem."""
    tasks: frozenset[str] | None = None
    """Those that the car has data for. None is all."""
    unsound_models: frozenset[str] = frozenset()
    """The tasks whose served file is missing, or fails its checksum."""


Event = Tick | Heard | Moved | Connected | Disconnected | Delivered | Trained | Computed | Conditions
