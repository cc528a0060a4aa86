"""The cars that the operator has had erased, and how a record reads without them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fleetlink.wire import Stored, stored_under

FORGOTTEN = "operator/forgotten/"
"""Empty while the order waits. The EPC then writes there how it went."""

STAND_IN = "a forgotten car"
_SUBJECTS = ("node", "vehicle", "sender")
_NOT_NAMES = {"accuracy", "bytes", "event", "model", "role", "scores", "served", "settings", "task", "tasks"}
"""A car may be called `speed`, `mean` or `CH`. In these fields such a word means something else."""


def forgotten(stored: Stored) -> list[str]:
    return [name for name, _ in stored_under(stored, FORGOTTEN)]


class Eraser:
    """Finds cars by value, so that it need not know every event."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = tuple(names)
        either = "|".join(map(re.escape, self._names))
        # Only where our texts put a name, since a name may be a word such as "a".
        self._in_text = re.compile(rf"\A(?:{either})(?=[,:] |'s )|(?<=from )(?:{either})\Z")

    def records(self, records: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        return (kept for record in records if (kept := self.record(record)) is not None)

    def record(self, record: dict[str, Any]) -> dict[str, Any] | None:
        """None if it is about one of the cars. The list of revoked cars stays as it is."""
        if not self._names:
            return record
        if any(record.get(field) in self._names for field in _SUBJECTS):
            return None
        return {
            field: value if field in _NOT_NAMES or field == "revoked" else self._value(value)
            for field, value in record.items()
        }

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return None if value in self._names else self._in_text.sub(STAND_IN, value)
        if isinstance(value, list | tuple):
            return [self._value(each) for each in value if each not in self._names]
        if isinstance(value, Mapping):
            table = {key: self._value(each) for key, each in value.items() if key not in self._names}
            # A reason that only these cars gave is in their words, which may tell where they were.
            return {self._value(key): each for key, each in table.items() if each != [] or not value[key]}
        return value
