"""The store's SQLite file. With a write-ahead log, a reader keeps its view while others write."""

import fcntl
import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from agent.samples.errors import StoreError
from agent.samples.store.settings import SampleSettings

FILE_NAME = "samples.db"
Split = Literal["train", "holdout", "test"]
SPLITS: tuple[Split, ...] = ("train", "holdout", "test")


def tally_triggers(size: str, on_removal: str = "") -> list[str]:
    """`size` is SQL for the bytes of the sample `{row}`."""
    count = f"""INSERT INTO tally VALUES (new.task, new.split, new.label, 1, {size.format(row="new")})
        ON CONFLICT (task, split, label)
        DO UPDATE SET samples = samples + 1, bytes = bytes + excluded.bytes;"""
    discount = f"""UPDATE tally SET samples = samples - 1, bytes = bytes - {size.format(row="old")}
        WHERE (task, split, label) = (old.task, old.split, old.label);"""
    return [
        f"CREATE TRIGGER added AFTER INSERT ON samples BEGIN {count} END;",
        f"CREATE TRIGGER removed AFTER DELETE ON samples BEGIN {discount} {on_removal} END;",
        f"CREATE TRIGGER moved AFTER UPDATE ON samples BEGIN {discount} {count} END;",
    ]


_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
-- The cap is kept here for writers that may not read the unit's settings.
CREATE TABLE store (revision INTEGER NOT NULL, max_mb REAL NOT NULL);
INSERT INTO store VALUES (0, {SampleSettings().max_mb});
CREATE TABLE tasks (task TEXT PRIMARY KEY, form BLOB NOT NULL);
-- `label` is 0 and `y` is set where the target is not a label. `x` comes last, so scans need not read it.
CREATE TABLE samples (
    id INTEGER PRIMARY KEY AUTOINCREMENT, task TEXT NOT NULL, split TEXT NOT NULL, label INTEGER NOT NULL,
    fingerprint INTEGER NOT NULL, grp INTEGER NOT NULL, y BLOB, x BLOB NOT NULL
);
CREATE UNIQUE INDEX by_content ON samples (task, fingerprint);
CREATE INDEX by_class ON samples (task, split, label);
CREATE INDEX by_group ON samples (task, split, grp);
-- Running totals, so that neither counting nor making room scans the samples.
CREATE TABLE tally (
    task TEXT, split TEXT, label INTEGER, samples INTEGER, bytes INTEGER, PRIMARY KEY (task, split, label)
) WITHOUT ROWID;
{" ".join(tally_triggers("length({row}.x)"))}
COMMIT;
PRAGMA journal_mode = WAL;
"""


def connect(file: Path, wait_s: float = 5.0) -> sqlite3.Connection:
    db = sqlite3.connect(
        f"{file.absolute().as_uri()}?mode=rw",
        uri=True,
        timeout=wait_s,
        isolation_level=None,
        check_same_thread=False,
    )
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA secure_delete = OFF")  # some builds overwrite freed pages, which wears an SD card
    return db


def make_folder(folder: Path) -> None:
    folder.mkdir(mode=0o770, exist_ok=True)
    status = folder.stat()
    # `sudo vehicle-agent add-data` must not lock the agent's own user out.
    if os.geteuid() == status.st_uid == 0 and (unit := folder.parent.stat()).st_uid != 0:
        os.chown(folder, unit.st_uid, status.st_gid or unit.st_gid)
    if os.geteuid() in (0, status.st_uid) and not status.st_mode & stat.S_ISGID:
        folder.chmod(stat.S_IMODE(status.st_mode) | stat.S_ISGID)  # new files take the folder's group


def share_with_folder(file: Path | int, folder: Path, mode: int = 0o660) -> None:
    """The folder's group may write the file, and nobody else may read it."""
    os.chmod(file, mode)  # noqa: PTH101
    if os.geteuid() == 0:
        status = folder.stat()
        os.chown(file, status.st_uid, status.st_gid)


def create(file: Path) -> None:
    """Makes the file if it is missing."""
    if file.exists():
        return
    make_folder(file.parent)
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if file.exists():
            return
        partial = file.with_name(f".{file.name}.partial")
        for stale in [*file.parent.glob(f"{partial.name}*"), *file.parent.glob(f"{file.name}-*")]:
            stale.unlink()
        with closing(sqlite3.connect(partial, isolation_level=None)) as db:
            db.executescript(_SCHEMA)
        share_with_folder(partial, file.parent)
        partial.replace(file)
        os.fsync(folder)
    finally:
        os.close(folder)


def log_bytes(file: Path) -> int:
    try:
        return file.with_name(f"{file.name}-wal").stat().st_size
    except OSError:
        return 0


def limit_log(db: sqlite3.Connection, file: Path, max_bytes: int) -> None:
    """Empties a log that is over `max_bytes`, unless a reader's view still needs it."""
    if log_bytes(file) <= max_bytes:
        return
    wait_ms = value(db, "PRAGMA busy_timeout")
    db.execute("PRAGMA busy_timeout = 0")
    try:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        db.execute(f"PRAGMA busy_timeout = {wait_ms}")


@contextmanager
def explained(file: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if "locked" in str(error):
            advice = "Another process is adding samples. Try again when it has finished."
        elif isinstance(error, sqlite3.OperationalError):
            advice = "Check the disk's free space, and that this user may write in that folder."
        else:
            advice = "Move that file away to start afresh. `.recover` in sqlite3 may save its samples."
        raise StoreError(file, f"{error}. {advice}") from None


def value(db: sqlite3.Connection, query: str, *parameters: object) -> int:
    """The one number that a query gives, or 0."""
    row = db.execute(query, parameters).fetchone()
    return int(row[0] or 0) if row else 0
