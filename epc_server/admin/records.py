"""The record in a fleet's folder: moves a finished trial's to its archive, and audits all of it."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from epc_server.core.history import history_key, kept_numbers, mended_replica, open_kept
from epc_server.folder.fleet import Fleet
from epc_server.record.audit import Audit, Fault
from epc_server.record.chain import NEW_TRIAL, Entry, Link, entry_key
from epc_server.record.sources import (
    ARCHIVE_FILE,
    Entries,
    Source,
    read_archive,
    stored_entries,
    stored_record,
    write_archive,
)
from fleetlink.errors import Refused, UserError
from fleetlink.io.files import replacing
from fleetlink.protocol.messages import Version
from fleetlink.security.identity import Signed
from fleetlink.wire import Stored, unpack


def archive_finished_trials(fleet: Fleet) -> None:
    """After the next trial has begun. If this is cut short, a trial stays whole in the store."""
    key = fleet.epc_keys().signing_key
    with fleet.store() as store:
        source, numbers = stored_record(store), list[int]()
        for number, packed in source.entries:
            if numbers and (link := _new_trial(packed, key)):
                folder = fleet.path / "trials" / str(link.trial - 1)
                folder.mkdir(parents=True, exist_ok=True)
                entries = ((each, store[entry_key(each)]) for each in (*numbers, number))
                with replacing(folder / ARCHIVE_FILE) as file:
                    write_archive(file, Source(source.keys, entries))
                store.change(dict.fromkeys(map(entry_key, numbers)))
                numbers = []
            numbers.append(number)


def _new_trial(packed: bytes, key: bytes) -> Link | None:
    with suppress(Refused):
        entry = unpack(packed, Entry)
        return entry.open(key)[0] if entry.link.reason == NEW_TRIAL else None
    return None


def audit_folder(path: Path, key: bytes | None, held: bytes | None) -> dict[str, Any]:
    """Of a fleet with its archives, or of one archive. It reads no private key, and changes nothing."""
    audit, problem = Audit(key, held), None
    try:
        if Fleet(path).state_file.is_file():
            with Fleet(path).store() as store, store.snapshot():
                _audit_fleet(audit, store, path / "trials")
        elif (path / ARCHIVE_FILE).is_file() or path.is_file():
            _audit_archive(audit, path if path.is_file() else path / ARCHIVE_FILE)
        else:
            raise UserError(
                f"{path} has neither a fleet's state.db nor an archived trial's {ARCHIVE_FILE}."
                + " Its trial may have ended before the EPC kept a record." * (path / "policy.json").exists()
            )
        if held is not None and audit.held_round is None:
            raise Fault("not held", None, _NOT_HELD)
    except Fault as fault:
        problem = {"kind": fault.kind, "round": fault.round, "text": str(fault)}
    return {
        "verified": problem is None,
        "problem": problem,
        "fleet_key": audit.key and audit.key.hex(),
        "round": audit.last and audit.last.number,
        "record": audit.record and audit.record.hex(),
        "held_round": audit.held_round,
        "notes": audit.notes,
        "trials": [
            vars(trial) | {"vehicles": {name: asdict(each) for name, each in sorted(trial.vehicles.items())}}
            for trial in audit.trials
        ],
    }


_NOT_HELD = (
    "no round here has the record given with --holds. "
    "It is newer than this copy, of another trial, or of a round that was lost or rewritten"
)


def _audit_fleet(audit: Audit, stored: Stored, archives: Path) -> None:
    try:
        replica = mended_replica(stored)
    except (Refused, KeyError, IndexError):
        raise Fault("altered", None, "the fleet's newest version cannot be read") from None

    def kept(number: int) -> Signed | None:
        return open_kept(stored, number, replica)[0].version if history_key(number) in stored else None

    audit.kept, newest = kept, replica.signed_version
    with suppress(Refused, IndexError):  # a damaged copy is named when its round comes
        copy = kept(kept_numbers(stored)[-1])
        newest = max(newest, copy or newest, key=lambda signed: signed.peek(Version).number)
    source = stored_record(stored)
    audit.key = audit.key or source.keys.fleet
    _audit_archives(audit, archives, _first_link(stored_entries(stored)))
    audit.store(source, newest)


def _audit_archives(audit: Audit, archives: Path, after: Link | None) -> None:
    """Each trial's first link says whether the trial before it has a record."""
    files: list[Path] = []
    while after is not None and after.trial:
        file = archives / str(after.trial - 1) / ARCHIVE_FILE
        if not file.is_file():
            if after.reason == NEW_TRIAL and after.previous_record is not None:
                _without_archive(audit, file, after.previous_number)
            break
        files.insert(0, file)
        with file.open("rb") as opened:
            before = _first_link(_read(opened).entries)
        after = before if before is not None and before.trial < after.trial else None
    for file in files:
        _audit_archive(audit, file)


def _without_archive(audit: Audit, file: Path, last: int) -> None:
    """An operator may move a whole archive elsewhere."""
    if file.parent.is_dir():
        raise Fault("missing", last, f"round {last} is missing, with all of its trial: there is no {file}")
    audit.notes.append(f"Rounds up to {last} are not checked, since {file.parent} is gone.")


def _audit_archive(audit: Audit, file: Path) -> None:
    with file.open("rb") as opened:
        audit.archive(_read(opened))


def _read(archive: BinaryIO) -> Source:
    try:
        return read_archive(archive)
    except Refused as refusal:
        raise Fault("altered", None, f"{archive.name} cannot be read: {refusal}") from None


def _first_link(entries: Entries) -> Link | None:
    """Unchecked. If it is altered, the audit will say so."""
    with suppress(Refused):
        return unpack(next(entries, (0, b""))[1], Entry).link
    return None
