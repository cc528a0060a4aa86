"""Erases a car from the EPC's store, log and archives. Each step is safe to cut short, and to repeat."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from epc_server.core.commands import RESTART
from epc_server.core.scores import SCORES
from epc_server.folder.forgotten import FORGOTTEN, Eraser
from epc_server.folder.orders import PAUSED, REVOKED, TRIAL
from epc_server.record.chain import RECORD
from epc_server.report.events import parse_events, read_events
from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically
from fleetlink.io.store import StateStore
from fleetlink.protocol.messages import Report
from fleetlink.wire import Message, pack, stored_under, unpack

_SHUT_OUT_BY = (REVOKED, FORGOTTEN, "serial/")  # the certificate's serial is for Mosquitto's revocation list
_NOT_OF_CARS = ("checkpoint/", "delta/", "history/", RECORD)  # a car may be called `encoder`, or by a number


class Erased(Message, frozen=True):
    """The EPC's answer to an order to forget."""

    records: int = 0
    events: int = 0
    problem: str = ""


def erase_records(store: StateStore, name: str) -> int:
    """Returns how many were its own. Their bytes stay in the file until `store.scrub`."""
    own = [
        key
        for key in store
        if key.endswith(f"/{name}")
        and not key.startswith(_SHUT_OUT_BY + _NOT_OF_CARS)
        and key not in (PAUSED, RESTART, TRIAL)
    ]
    store.change(dict.fromkeys([*own, SCORES]))  # a mean may be of this car alone
    for member, packed in stored_under(store, "report/"):
        if name.encode() in packed and (report := unpack(packed, Report)).head == name:
            store.amend(f"report/{member}", pack(replace(report, head=None)))
    return len(own)


class LogLines:
    """A log's lines without a car. Those that do not name it stay byte for byte."""

    def __init__(self, name: str) -> None:
        self._name = name.encode()
        self._eraser = Eraser([name])
        self.changed = 0

    def __call__(self, line: bytes) -> bytes:
        # A power cut may take a line's start, with the name, and leave its position.
        headless = b"\0" in line or not line.startswith((b'{"t"', b"\n"))
        if self._name not in line and not headless:
            return line
        entry = next(parse_events([line]), None)
        kept = entry and self._eraser.record(entry)
        if entry is not None and kept == entry:
            return line
        self.changed += 1
        return json.dumps(kept).encode() + b"\n" if kept else b""


def erase_from_archives(fleet_folder: Path, name: str) -> Iterator[str]:
    """Also from any other report in the fleet's folder. Yields a sentence for each that held the car."""
    folders = {*fleet_folder.glob("trials/*/"), *(page.parent for page in fleet_folder.rglob("report.html"))}
    for folder in sorted(folder for folder in folders if folder.is_dir()):
        if any([_erase_from_status(folder / "status.json", name), _erase_from_report(folder, name)]):
            yield f"Rewrote {folder} without it."
        if (folder / "report.html").exists() and not _has_its_log(folder):
            yield f"{folder} has no trial's events.jsonl to be rewritten from. Delete it if it shows {name}."


def _erase_from_status(path: Path, name: str) -> bool:
    path.with_name(f".{path.name}.partial").unlink(missing_ok=True)
    if not path.exists():
        return False
    try:
        status, eraser = json.loads(path.read_bytes()), Eraser([name])
        cars = {car: eraser.record(record) for car, record in status["vehicles"].items() if car != name}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged. Restore or delete it, and run this command again.") from None
    if name in status["vehicles"] and "cause" in status:  # it may name the car, and quote it
        status["cause"] = ""
    elif cars == status["vehicles"]:
        return False
    write_atomically(path, json.dumps(status | {"vehicles": cars}, indent=2).encode())
    return True


def _erase_from_report(folder: Path, name: str) -> bool:
    """A report is made from its own log. That is replaced last, so a rewrite that was cut short shows."""
    from epc_server.report.trial import TRACKS, write_trial

    log, lines = folder / "events.jsonl", LogLines(name)
    strays = (".events.jsonl.partial", ".report.html.partial", ".*.csv.partial", f"{TRACKS}/.*.nmea.partial")
    for pattern in (*strays, f"{TRACKS}/{name}.nmea"):
        for path in list(folder.glob(pattern)):
            path.unlink()
    if not _has_its_log(folder):
        return False
    with log.open("rb") as file:
        if all(lines(line) == line for line in file):
            return False
    with log.open("rb") as file:
        write_trial(parse_events(map(lines, file)), folder)
    return True


def _has_its_log(folder: Path) -> bool:
    log = folder / "events.jsonl"
    return log.exists() and any(entry["node"] == "_trial" for entry in islice(read_events(log), 1))
