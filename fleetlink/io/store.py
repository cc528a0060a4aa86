"""A core's stored state: keys and values in SQLite, changed in transactions that survive a power cut."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from fleetlink.errors import UserError
from fleetlink.io.files import disk_problem

STORED_FORMAT = 1
"""Of a unit's or a fleet's whole folder."""
UNIT_PAGE_BYTES = 1024  # a transaction rewrites four or five pages, however little it changes
_DELETE = "DELETE FROM state WHERE key = ?"
_PUT = "INSERT INTO state VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET written_at_s = ?2, value = ?3"


def _connect(path: Path, options: str, first: str = "") -> tuple[sqlite3.Connection, int]:
    """Also the stored format."""
    database = sqlite3.connect(
        f"{path.absolute().as_uri()}?{options}", uri=True, isolation_level=None, timeout=10
    )
    try:
        database.executescript(first)
        return database, int(database.execute("PRAGMA user_version").fetchone()[0])
    except sqlite3.Error:
        database.close()
        raise


def _connect_without_writing(path: Path) -> tuple[sqlite3.Connection, int]:
    """On a full or read-only disk, where the index of the write-ahead log cannot be made."""
    if not path.with_name(f"{path.name}-wal").exists():
        return _connect(path, "immutable=1")
    return _connect(path, "mode=ro&vfs=unix-none", "PRAGMA locking_mode = EXCLUSIVE")  # an index in memory


class StateStore(Mapping[str, bytes]):
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(f"{path} is missing. Restore it from a backup.")
        self.path = path
        self._together = False
        self._open(path)

    def _open(self, path: Path) -> None:
        try:
            try:
                self._database, found = _connect(path, "mode=rw")
            except sqlite3.OperationalError:
                if disk_problem(path.parent) is None:
                    raise
                self._database, found = _connect_without_writing(path)
        except sqlite3.DatabaseError as error:
            raise UserError(f"{path} cannot be read: {disk_problem(path.parent) or error}") from None
        if found != STORED_FORMAT:
            raise UserError(f"{path} has format {found}, and this release reads format {STORED_FORMAT}.")
        self._database.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; PRAGMA cache_size = -256;"
            "PRAGMA journal_size_limit = 8000000"
        )

    @classmethod
    def create(cls, path: Path, content: Mapping[str, bytes], page_bytes: int = UNIT_PAGE_BYTES) -> None:
        path.touch(mode=0o600, exist_ok=False)
        database = sqlite3.connect(path)
        database.executescript(
            f"PRAGMA page_size = {page_bytes}; PRAGMA journal_mode = WAL;"
            f"PRAGMA user_version = {STORED_FORMAT};"
            "CREATE TABLE state (key TEXT PRIMARY KEY, written_at_s REAL NOT NULL, value BLOB NOT NULL)"
        )
        database.close()
        with cls(path) as store:
            store.change(content)

    def spare_the_card(self) -> None:
        """Converts a unit's file that has a rollback journal. If that fails, it works on as it is."""
        with suppress(sqlite3.OperationalError):
            if self._database.execute("PRAGMA journal_mode").fetchone() != ("wal",):
                self._database.executescript(
                    f"PRAGMA page_size = {UNIT_PAGE_BYTES}; VACUUM; PRAGMA journal_mode = WAL"
                )

    def __enter__(self) -> "StateStore":
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def __getitem__(self, key: str) -> bytes:
        query = "SELECT CAST(value AS BLOB) FROM state WHERE key = ?"  # an edit in SQL leaves text
        row = self._database.execute(query, (key,)).fetchone()
        if row is None:
            raise KeyError(key)
        return bytes(row[0])

    def __iter__(self) -> Iterator[str]:
        return (key for (key,) in self._database.execute("SELECT key FROM state").fetchall())

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM state").fetchone()[0])

    def keys_under(self, prefix: str) -> list[str]:
        query = "SELECT key FROM state WHERE key >= ? AND key < ? ORDER BY key"
        return [key for (key,) in self._database.execute(query, (prefix, prefix + "\U0010ffff"))]

    def count_under(self, prefix: str) -> int:
        query = "SELECT count(*) FROM state WHERE key >= ? AND key < ?"
        return int(self._database.execute(query, (prefix, prefix + "\U0010ffff")).fetchone()[0])

    def rows_under(self, prefix: str) -> dict[str, tuple[float, bytes]]:
        """When each was written, and its value, by the rest of its key."""
        query = "SELECT key, written_at_s, value FROM state WHERE key >= ? AND key < ?"
        rows = self._database.execute(query, (prefix, prefix + "\U0010ffff"))
        return {key[len(prefix) :]: (at_s, value) for key, at_s, value in rows}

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
        now_s, keys = time.time(), sorted(changes)  # in the index's order, so each page is visited once
        with nullcontext() if self._together else self._database:
            if not self._database.in_transaction:
                self._database.execute("BEGIN IMMEDIATE")
            self._database.executemany(_DELETE, ((key,) for key in keys if changes[key] is None))
            self._database.executemany(
                _PUT, ((key, now_s, value) for key in keys if (value := changes[key]) is not None)
            )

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
        self._database.execute("BEGIN DEFERRED")
        with self._database:
            yield

    @contextmanager
    def together(self) -> Iterator[None]:
        """The changes in this block are one transaction. Reads in it see them at once."""
        self._together = True
        try:
            with self._database:
                yield
        finally:
            self._together = False
