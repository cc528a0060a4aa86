"""A log is JSON lines: `t` in seconds, `node`, `event`, and the event's own fields."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from fleetlink.io.log_archives import read_lines
from fleetlink.security.identity import EPC

Entry = dict[str, Any]
MALFORMED = (KeyError, TypeError, ValueError, AttributeError, msgspec.ValidationError)
"""What a line raises that is whole as JSON, but does not hold what its event should."""
LINEAGE_BEGINS = ("rollback", "new trial", "restored from a backup", "the round failed")
"""The reasons of the `reissued` events after which no earlier update or score counts."""


def is_car(node: str) -> bool:
    return node != EPC and not node.startswith("_")


def read_events(path: Path) -> Iterator[Entry]:
    return parse_events(read_lines(path))


def parse_events(lines: Iterable[bytes]) -> Iterator[Entry]:
    """A line that cannot be read, as a power cut leaves one, becomes an `unreadable` event."""
    t: float | None = None
    unreadable = 0
    for line in lines:
        entry = _parsed(line.strip(b"\0"))  # after a power cut, a file's last blocks may read as zeros
        if entry is None:
            unreadable += bool(line.strip())
        else:
            t = entry["t"]
            yield entry
    if unreadable and t is not None:
        yield {"t": t, "node": "_log", "event": "unreadable", "lines": unreadable}


def _parsed(line: bytes) -> Entry | None:
    try:
        entry = msgspec.json.decode(line)
    except (ValueError, RecursionError):
        return None
    match entry:
        case {"t": int() | float(), "node": str(), "event": str()}:
            return dict(entry)
    return None
