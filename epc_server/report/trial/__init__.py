"""A field trial: the EPC's log and the units' packs become one log like the bench's, and then its report."""

import heapq
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO

import msgspec

from epc_server.folder.fleet import Fleet
from epc_server.folder.forgotten import Eraser, forgotten
from epc_server.report import Run, analyse, write_report
from epc_server.report.events import Entry
from epc_server.report.trial.epc_record import EpcRecord
from epc_server.report.trial.packs import find_packs
from epc_server.report.trial.tracks import Tracks
from epc_server.report.trial.unit_record import UnitRecord
from epc_server.report.trial.window import within
from epc_server.report.wording import utc
from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically
from fleetlink.security.redaction import redact_all

TRACKS = "tracks"
_PRIVATE = (
    "position",
    "waiting_for",
    "broker",
    "broker_listening",
    "dashboard",
    "intake",
    "settings_refused",
)
"""Events that hold positions, or the addresses and paths of machines."""


def report_trial(
    fleet: Fleet, out: Path, packs: Sequence[Path] = (), trial: int | None = None, positions: bool = True
) -> tuple[Path, Run]:
    """Returns the page's path. `trial` defaults to the latest."""
    if (
        out.resolve() == fleet.logs.resolve()
        or (out / "events.jsonl").exists() != (out / "report.html").exists()
    ):
        raise UserError(f"{out} holds a log or a page that is not an earlier report's. Choose another --out.")
    by_car = find_packs(packs, fleet.epc_keys().signing_key.hex())
    with closing(EpcRecord(fleet.logs, with_packs=set(by_car))) as epc:
        span = epc.span(trial)
        units = [UnitRecord(name, theirs, epc) for name, theirs in sorted(by_car.items())]
        merged = heapq.merge(epc.entries(), *(unit.entries() for unit in units), key=itemgetter("t"))
        heading = {"title": f"{fleet.path.name}, trial {span.trial}", "began": utc(span.start_s)}
        notes = [*epc.notes(span), *(note for unit in units for note in unit.notes(span))]
        entries: Iterable[Entry] = (
            {"t": span.start_s, "node": "_trial", "event": "run", **heading},
            *(each | {"t": span.start_s} for unit in units for each in unit.evaluations(span.trial)),
            *({"t": span.start_s, "node": "_trial", "event": "note", "text": note} for note in notes),
        )
        with fleet.store() as store:  # packs may be older than an order to forget
            entries = Eraser(forgotten(store)).records(chain(entries, within(span, merged)))
        if not positions:
            entries = (redact_all(entry) for entry in entries if entry["event"] not in _PRIVATE)
        return write_trial(iter(entries), out)


def write_trial(entries: Iterator[Entry], out: Path) -> tuple[Path, Run]:
    """From a trial's merged log, which begins with its heading. It may be the log that is now in `out`."""
    out.mkdir(parents=True, exist_ok=True)
    heading = next(entries)
    tracks, partial = Tracks(heading["t"]), out / ".events.jsonl.partial"
    partial.unlink(missing_ok=True)  # it could be a link to a file of ours
    with partial.open("wb") as log:
        run = analyse(_copied(chain([heading], entries), log, tracks))
        log.flush()
        os.fsync(log.fileno())  # in time, an archive's is the only copy
    tracks.replace(out / TRACKS)
    trial = run.about.get("trial")
    summary = {"trial": trial, "rounds": len(run.rounds), "seconds": round(run.end_s - run.start_s, 1)}
    write_atomically(out / "summary.json", json.dumps(summary | run.figures(), indent=2).encode())
    page = write_report(run, out)
    partial.replace(out / "events.jsonl")
    return page, run


def _copied(entries: Iterable[Entry], log: BinaryIO, tracks: Tracks) -> Iterator[Entry]:
    for entry in entries:
        log.write(msgspec.json.encode(entry) + b"\n")
        if entry["event"] == "position":
            tracks.add(entry)
        yield entry
