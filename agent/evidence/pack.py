"""A pack is a unit's log as one gzip file, after a line that says whose it is. It holds no key or sample."""

import gzip
import io
import json
from contextlib import ExitStack
from typing import NamedTuple

from agent.evidence.description import describe_unit
from agent.settings import load_settings
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.security.redaction import redact_all

_DAMAGED = b"a damaged line"  # it could hold anything, and the report only counts it


class Pack(NamedTuple):
    content: bytes
    events: int
    positions: int


def make_pack(unit: UnitFolder, positions: bool) -> Pack:
    """The agent may be running."""
    identity = unit.identity()
    header = {"t": 0, "node": identity.name, "event": "pack", **describe_unit(identity, load_settings(unit))}
    content, events, fixes = io.BytesIO(), 0, 0
    with ExitStack() as stack, gzip.GzipFile(fileobj=content, mode="wb", compresslevel=6, mtime=0) as packed:
        # All are opened first, because the agent renames them as its log grows.
        files = [stack.enter_context(path.open("rb")) for path in unit.record_files()]
        packed.write(json.dumps(header).encode() + b"\n")
        for file in files:
            for line in file:
                # Not by the event's name: a damaged line may have lost that, and kept a position.
                is_fix = b'"lat":' in line or b'"lon":' in line
                if line.strip() and (positions or not is_fix):
                    line = line.rstrip(b"\n")
                    packed.write((line if positions else _redacted(line)) + b"\n")
                    events, fixes = events + 1, fixes + is_fix
    if not events:
        raise UserError(f"{unit.logs} holds no events. The agent records while `vehicle-agent start` runs.")
    return Pack(content.getvalue(), events, fixes)


def _redacted(line: bytes) -> bytes:
    """A clean line keeps its bytes, by which the report finds what two packs share."""
    try:
        entry = json.loads(line.strip(b"\0"))
        clean = redact_all(entry)
    except (ValueError, RecursionError):
        return _DAMAGED
    if not isinstance(entry, dict):
        return _DAMAGED
    return line if clean == entry else json.dumps(clean).encode()
