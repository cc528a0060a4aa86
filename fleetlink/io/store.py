"""A core's stored state: keys and values in SQLite, changed in transactions that survive a power cut."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fleetlink.errors import UserError
from fleetlink.io.files import disk_problem

STORED_FORMAT = 1
"""Of a unit's or a fleet's whole folder."""


class StateStore(Mapping[str, bytes]):
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(f"{path} is missing. Restore it from a backup.")
        self.path = path
        self._open(path)

    def _open(self, path: Path) -> None:
        self._database = sqlite3.connect(path, isolation_level=None, timeout=10)
        try:
            [found] = self._database.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise UserError(f"{path} cannot be read: {disk_problem(path.parent) or error}") from None
        if found != STORED_FORMAT:
            raise UserError(f"{path} has format {found}, and this release reads format {STORED_FORMAT}.")
        self._database.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; PRAGMA cache_size = -256;"
            "PRAGMA journal_size_limit = 8000000"
        )
        if self._database.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            self._database.execute("PRAGMA journal_mode = TRUNCATE")

    @classmethod
    def create(cls, path: Path, content: Mapping[str, bytes], shared: bool = False) -> None:
        """Readers never hold up a `shared` store's writer, but cannot open it on a disk that is full."""
        path.touch(mode=0o600, exist_ok=False)
        database = sqlite3.connect(path)
        database.executescript(
            f"PRAGMA journal_mode = {'WAL' if shared else 'TRUNCATE'}; PRAGMA user_version = {STORED_FORMAT};"
            "CREATE TABLE state (key TEXT PRIMARY KEY, written_at_s REAL NOT NULL, value BLOB NOT NULL)"
        )
        database.close()
        with cls(path) as store:
            store.change(content)

    def __enter__(self) -> "StateStore":
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def __getitem__(self, key: str) -> bytes:
        row = self._database.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone()
        if row is None:
            raise KeyError(key)
        return bytes(row[0])

    def __iter__(self) -> Iterator[str]:
        return (key for (key,) in self._database.execute("SELECT key FROM state").fetchall())

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM state").fetchone()[0])

    def written_at_s(self, key: str) -> float:
        """By the wall clock."""
        return float(
            self._database.execute("SELECT written_at_s FROM state WHERE key = ?", (key,)).fetchone()[0]
        )

    def outside_changes(self) -> int:
        """A number that changes when another process writes."""
        return int(self._database.execute("PRAGMA data_version").fetchone()[0])

    def change(self, changes: Mapping[str, bytes | None]) -> None:
        """All or nothing. None deletes a key."""
        with self._transaction("IMMEDIATE"):
            for key, value in changes.items():
                if value is None:
                    self._database.execute("DELETE FROM state WHERE key = ?", (key,))
                else:
                    self._database.execute("REPLACE INTO state VALUES (?, ?, ?)", (key, time.time(), value))

    def amend(self, key: str, value: bytes) -> None:
        """The key keeps the time at which it was written."""
        self._database.execute("UPDATE state SET value = ? WHERE key = ?", (value, key))

    def scrub(self) -> None:
        """Leaves no byte of a deleted or replaced value, in free pages or in the write-ahead log."""
        self._database.execute("VACUUM")
        busy, _, _ = self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            raise sqlite3.OperationalError(f"another program keeps reading {self.path}")

    def has_room(self, size_bytes: int) -> bool:
        if disk_problem(self.path.parent) is None:
            self._database.close()  # what was opened on a read-only disk stays read-only
            self._open(self.path)
        try:
            self.change({"room": bytes(size_bytes)})
            self.change({"room": None})
        except sqlite3.OperationalError:
            return False
        return True

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Reads in this block see one state, whatever a running process writes meanwhile."""
        with self._transaction("DEFERRED"):
            yield

    @contextmanager
    def _transaction(self, kind: str) -> Iterator[None]:
        self._database.execute(f"BEGIN {kind}")
        with self._database:
            yield
