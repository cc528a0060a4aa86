"""Reads a recorded drive into the samples that the agent would have made on it."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from agent.samples.batch import Batch, Skipped, batch_size
from agent.samples.gnss_windows import WINDOWS
from agent.samples.readers.request import Request
from agent.samples.speed import MAX_GAP_S
from agent.sensors.position import read_track
from agent.sensors.position.source import checked_fix
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit, UserError
from fleetlink.protocol.geo import Fix

_SUFFIXES = (".nmea", ".nma", ".gpx")
_MAY_BE_NMEA = (".log", ".txt", ".dat", ".ubx", "")


class _Position(msgspec.Struct):
    """An event of a unit's log."""

    t: float
    node: str
    lat: float
    lon: float
    speed_mps: float | None = None
    heading_deg: float | None = None
    time_s: float | None = None
    """The receiver's, which has none of the jitter of `t`."""


def is_drive(path: Path, spec: TaskSpec) -> bool:
    if not path.is_file() or spec.input != "signal":
        return False
    if spec.source in WINDOWS and path.suffix.lower() in _MAY_BE_NMEA:
        try:
            return bool(next(read_track(path)))
        except UserError:
            return False
    return path.suffix.lower() in _SUFFIXES or _is_log(path)


def read_drive(file: Path, spec: TaskSpec, request: Request) -> Iterator[Batch]:
    if spec.source not in WINDOWS:
        raise Unfit(f"a recorded drive is for a task whose source is {' or '.join(WINDOWS)}")
    windows, made = WINDOWS[spec.source](request.labelled), False
    samples = (sample for fix in fixes_in(file, request.skipped) for sample in windows.feed(fix, 0))
    while some := list(islice(samples, batch_size(spec))):
        made = True
        yield Batch(*map(np.concatenate, zip(*some, strict=True)))
    if not made:
        request.skipped.note(f"without {windows.needs_s} s of driving free of gaps over {MAX_GAP_S} s", file)


def fixes_in(file: Path, skipped: Skipped) -> Iterator[Fix]:
    """Those that have a time. A thinned-out track is not filled in, since that would invent the labels."""
    for fix in _logged(file, skipped) if _is_log(file) else read_track(file):
        if fix.time_s is None:
            skipped.note("without a time", f"a fix in {file}")
        else:
            yield fix


def _is_log(file: Path) -> bool:
    return bool(re.search(r"\.jsonl(\.\d+)?$", file.name, re.IGNORECASE))


def _logged(file: Path, skipped: Skipped) -> Iterator[Fix]:
    node = None
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if '"position"' not in line:
                continue
            try:
                if (entry := msgspec.json.decode(line, type=dict)).get("event") != "position":
                    continue
                at = msgspec.convert(entry, _Position)
            except msgspec.DecodeError:
                skipped.note("damaged", f"{file}, line {number}")
                continue
            if (node := node or at.node) != at.node:
                raise Unfit(f"it has the tracks of several cars ({node}, {at.node}). Give one unit's log")
            time_s = at.t if at.time_s is None else at.time_s
            if fix := checked_fix(at.lat, at.lon, at.speed_mps, at.heading_deg, time_s):
                yield fix
