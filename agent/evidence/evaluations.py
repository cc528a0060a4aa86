"""Keeps what `evaluate` found, for the trial's report. The agent's own log has one writer, the daemon."""

import time
from collections.abc import Iterable
from typing import Any

import msgspec

from fleetlink.io.files import write_atomically
from fleetlink.io.unit_folder import UnitFolder

MOST_KEPT = 2000  # about a megabyte


def record_evaluations(unit: UnitFolder, evaluations: Iterable[dict[str, Any]]) -> None:
    """A unit whose agent has never run has no record, and gets none."""
    if not unit.logs.is_dir():
        return
    lines = unit.evaluations.read_bytes().splitlines() if unit.evaluations.exists() else []
    envelope = {"t": round(time.time(), 3), "node": "_evaluate", "event": "evaluated"}
    lines += [msgspec.json.encode(envelope | each) for each in evaluations]
    write_atomically(unit.evaluations, b"".join(line + b"\n" for line in lines[-MOST_KEPT:]))
