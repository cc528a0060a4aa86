"""What a core asks of its driver, which carries the effects out in the order given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from fleetlink.errors import Refused
from fleetlink.protocol.events import Computed
from fleetlink.protocol.jobs import TrainJob

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Store:
    """One transaction; None deletes a key. It comes first, and if it fails the core must be rebuilt."""

    changes: dict[str, bytes | None]


@dataclass(frozen=True, slots=True)
class Transmit:
    """A V2V frame. A radio broadcasts it; `to` only saves bytes where MQTT stands in for the radio."""

    frame: bytes
    to: str | None


@dataclass(frozen=True, slots=True)
class Publish:
    topic: str
    payload: bytes


@dataclass(frozen=True, slots=True)
class Subscribe:
    topic: str
    wanted: bool = True


@dataclass(frozen=True, slots=True)
class Train:
    job: TrainJob


@dataclass(frozen=True, slots=True)
class Compute:
    """Pure but heavy work, to be run where it holds up no HELLO."""

    work: Callable[[], object]
    then: Callable[[Any, float], None]

    def run(self) -> Computed:
        try:
            return Computed(self.then, self.work())
        except Refused as refusal:
            return Computed(self.then, refusal)


@dataclass(frozen=True, slots=True)
class Log:
    event: str
    fields: dict[str, Any]


Effect = Store | Transmit | Publish | Subscribe | Train | Compute | Log


class Effects:
    """Gathers what a core's parts ask for while it handles one event."""

    def __init__(self) -> None:
        self._changes: dict[str, bytes | None] = {}
        self._others: list[Effect] = []

    def add(self, effect: Effect) -> None:
        self._others.append(effect)

    def store(self, key: str, value: bytes | None) -> None:
        self._changes[key] = value

    def log(self, event: str, **fields: Any) -> None:
        self.add(Log(event, fields))

    def compute(self, work: Callable[[], T], then: Callable[[T | Refused, float], None]) -> None:
        self.add(Compute(work, then))

    def take(self) -> list[Effect]:
        effects, self._others = self._others, []
        if self._changes:
            effects.insert(0, Store(self._changes))
            self._changes = {}
        return effects


def apply_changes(stored: dict[str, bytes], changes: dict[str, bytes | None]) -> None:
    """A `Store` effect, on state that is kept in memory."""
    for key, value in changes.items():
        if value is None:
            stored.pop(key, None)
        else:
            stored[key] = value
