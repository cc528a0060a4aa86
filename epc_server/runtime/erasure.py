"""Erases a car from the EPC's store, record, log and archives. Each step may be cut short, and repeated."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from epc_server.core.commands import RESTART
from epc_server.core.scores import SCORES
from epc_server.folder.forgotten import FORGOTTEN, Eraser
from epc_server.folder.orders import PAUSED, REVOKED, TRIAL
from epc_server.record.chain import RECORD, entry_key
from epc_server.record.forgetting import without_car
from epc_server.record.sources import (
    ARCHIVE_FILE,
    PublicKeys,
    Source,
    read_archive,
    stored_entries,
    write_archive,
)
from epc_server.report.events import parse_events, read_events
from fleetlink.errors import Refused, UserError
from fleetlink.io.files import replacing, write_atomically
from fleetlink.io.store import StateStore
from fleetlink.protocol.messages import Report
from fleetlink.security.identity import Keys
from fleetlink.wire import Message, pack, stored_under, unpack

_SHUT_OUT_BY = (REVOKED, FORGOTTEN, "serial/")  # the certificate's serial is for Mosquitto's revocation list
_NOT_OF_CARS = ("checkpoint/", "delta/", "history/", RECORD)  # a car may be called `encoder`, or by a number
_STEP_BYTES = 1 << 18  # of the record, between which a running EPC gets its turn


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


class Receipts:
    """The record's entries without a car. Those that cannot be read stay, and are named in `problem`."""

    def __init__(self, name: str, keys: Keys, public: PublicKeys) -> None:
        self._name, self._keys, self._public = name, keys, public
        self.problem = ""

    def __call__(self, number: int, entry: bytes) -> bytes:
        try:
            return without_car(entry, self._name, self._public.of, self._keys) or entry
        except Refused:
            self.problem = self.problem or f"round {number} of the record is damaged, and may still name it"
            return entry

    def erase_from(self, store: StateStore) -> Iterator[None]:
        """Before the car's key goes. Yields between steps, and also takes the rounds that close meanwhile."""
        done, is_behind = 0, True
        while is_behind:
            changes, size_bytes, is_behind = {}, 0, False
            for number, entry in stored_entries(store, after=done):
                if (erased := self(number, entry)) != entry:
                    changes[entry_key(number)] = erased
                done, size_bytes = number, size_bytes + len(entry)
                if size_bytes > _STEP_BYTES:
                    store.change(changes)
                    changes, size_bytes, is_behind = {}, 0, True
                    yield
            store.change(changes)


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


def erase_from_archives(fleet_folder: Path, name: str, keys: Keys) -> Iterator[str]:
    """Also from any other report in the fleet's folder. Yields a sentence for each that held the car."""
    folders = {*fleet_folder.glob("trials/*/"), *(page.parent for page in fleet_folder.rglob("report.html"))}
    for folder in sorted(folder for folder in folders if folder.is_dir()):
        in_record, problem = _erase_from_record(folder / ARCHIVE_FILE, name, keys)
        if any(
            [in_record, _erase_from_status(folder / "status.json", name), _erase_from_report(folder, name)]
        ):
            yield f"Rewrote {folder} without it."
        if problem:
            yield f"In {folder}, {problem}. Restore or delete {ARCHIVE_FILE}, and run this command again."
        if (folder / "report.html").exists() and not _has_its_log(folder):
            yield f"{folder} has no trial's events.jsonl to be rewritten from. Delete it if it shows {name}."


def _erase_from_record(path: Path, name: str, keys: Keys) -> tuple[bool, str]:
    """Whether it held the car, and what could not be erased."""
    path.with_name(f".{path.name}.partial").unlink(missing_ok=True)
    if not path.exists():
        return False, ""
    with path.open("rb") as old:
        try:
            source = read_archive(old)
        except Refused:
            return False, "the record cannot be read, and may still name it"
        if name not in source.keys.cars:
            return False, ""
        receipts = Receipts(name, keys, source.keys)
        others = {car: key for car, key in source.keys.cars.items() if car != name}
        entries = ((number, receipts(number, entry)) for number, entry in source.entries)
        with replacing(path) as new:
            write_archive(new, Source(replace(source.keys, cars=others), entries))
    return True, receipts.problem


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
