"""The samples on a unit's disk. Several processes may use them at once, and a power cut loses no commit."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace as changed

from agent.samples.batch import Batch
from agent.samples.errors import StoreError
from agent.samples.store import database
from agent.samples.store.database import SPLITS, Split, explained, value
from agent.samples.store.eviction import cap_bytes, check_test_share, make_room
from agent.samples.store.form import Form, find_form, save_form, stored_forms, task_of
from agent.samples.store.frames import allow_frames, frame_without
from agent.samples.store.holdout import choose_holdout
from agent.samples.store.insertion import Added, insert
from agent.samples.store.inventory import Inventory, take_inventory
from agent.samples.store.packing import Packed, pack, renumbered
from agent.samples.store.settings import SampleSettings, share_settings
from agent.samples.store.snapshot import Snapshot
from agent.samples.store.thinning import lots
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.errors import UserError

UNREADABLE = -1
USUAL_LOG_BYTES = 8 << 20  # twice what SQLite keeps when no reader is in its way


class SampleStore:
    """Reading creates nothing. Use one store per thread, so that a long write holds up no reader."""

    def __init__(self, folder: Path, wait_s: float = 60.0) -> None:
        self._folder, self._file = folder, folder / database.FILE_NAME
        self._wait_s = wait_s
        self._lock = threading.RLock()
        # It stays open because SQLite makes and removes the log with the first and last connection.
        self._db: sqlite3.Connection | None = None
        self._inode = 0

    def revision(self) -> int:
        """Differs after any change to the samples. Never raises: `counts` says why a store is UNREADABLE."""
        try:
            with self._reading() as db:
                return value(db, "SELECT revision FROM store") if db else 0
        except (UserError, OSError):
            return UNREADABLE

    def counts(self) -> dict[str, dict[Split, int]]:
        """Of all that is stored, usable or not. A task that has samples appears with all three splits."""
        query = "SELECT task, split, sum(samples) FROM tally WHERE samples > 0 GROUP BY task, split"
        counts: dict[str, dict[Split, int]] = {}
        with self._reading() as db:
            for key, split, samples in db.execute(query) if db else ():
                counts.setdefault(task_of(key), dict.fromkeys(SPLITS, 0))[split] += samples
        return counts

    def inventory(self, model: ModelSpec) -> Inventory:
        with self._reading() as db:
            return take_inventory(db, model) if db else Inventory()

    def columns(self, task: str, spec: TaskSpec, splits: Sequence[Split] = SPLITS) -> tuple[str, ...]:
        """The names of the inputs, if a table gave them and those splits hold samples."""
        with self._reading() as db:
            if db is None:
                return ()
            key, form = find_form(db, task, Form.of(spec))
            query = "SELECT sum(samples) FROM tally WHERE task = ? AND split = ?"
            return form.columns if any(value(db, query, key, split) for split in splits) else ()

    def frame_without(self, task: str, spec: TaskSpec, after: int) -> tuple[int, int, bytes] | None:
        """The id, group and JPEG of the first frame after that id which only other tasks have."""
        with self._reading() as db:
            return frame_without(db, find_form(db, task, Form.of(spec))[0], spec.shape, after) if db else None

    def log_bytes(self) -> int:
        """The log grows for as long as a snapshot is open."""
        return database.log_bytes(self._file)

    def snapshot(self, task: str, spec: TaskSpec, *splits: Split) -> Snapshot:
        """Leaves out samples of another shape, and of classes that `spec` lacks."""
        with explained(self._file):
            return Snapshot(database.connect(self._file) if self._file.exists() else None, task, spec, splits)

    def add(
        self,
        task: str,
        spec: TaskSpec | Form,
        batches: Iterable[Batch | list[Packed]],
        *,
        test: bool = False,
        replace: bool = False,
        settings: SampleSettings | None = None,
        columns: Sequence[str] | None = None,
    ) -> Added:
        """Stores all of `batches` or, if they raise, nothing. Without `settings` the last cap holds.

        `columns` is read after the last batch, as their reader may be the one who fills it.
        """
        added, given = Added(), spec if isinstance(spec, Form) else Form.of(spec)
        with self._writing(settings) as db:
            if replace:
                added.replaced = _forget(db, task, test)
            key, form = find_form(db, task, given)
            form = form.with_classes(given.classes)
            places, moved = given.classes_in(form), not given.keeps_numbers_in(form)
            last_old_id = value(db, "SELECT max(id) FROM samples")
            if given.jpeg:
                allow_frames(db)
            drawn = None
            for batch in batches:
                for sample in pack(batch, given) if isinstance(batch, Batch) else batch:
                    drawn = drawn or lots(sample.fingerprint)
                    sample = renumbered(sample, given, places) if moved else sample
                    insert(db, key, form.shape, sample, next(drawn), test, added)
                if test:
                    check_test_share(db, cap_bytes(db))
                added.evicted += make_room(db)
            save_form(db, key, form if columns is None else changed(form, columns=tuple(columns)))
            if added.new or added.moved_to_test:
                choose_holdout(db, key, last_old_id)
                added.evicted += make_room(db)
        return added

    def drop_unused(self, task: str, model: ModelSpec) -> int:
        """Deletes the task's samples that `model` cannot use, and returns how many they were."""
        with self._writing(None) as db:
            unused = [
                (each.key, each.label) for each in take_inventory(db, model).unused if each.task == task
            ]
            return max(0, db.executemany("DELETE FROM samples WHERE task = ? AND label = ?", unused).rowcount)

    def apply(self, settings: SampleSettings) -> None:
        """Sets them for every writer. It writes only if they have changed or the store is new."""
        with self._reading() as db:
            has_cap = db and cap_bytes(db) == int(settings.max_mb * 1e6)
        if not has_cap:
            with self._writing(settings) as db:
                make_room(db)
        share_settings(self._folder, settings)

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()
            self._db = None

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection | None]:
        with self._lock, explained(self._file):
            inode = self._file.stat().st_ino if self._file.exists() else 0
            if inode != self._inode:  # somebody deleted the store to start afresh
                self.close()
            if inode and not self._db:
                self._db, self._inode = database.connect(self._file, self._wait_s), inode
            yield self._db

    @contextmanager
    def _writing(self, settings: SampleSettings | None) -> Iterator[sqlite3.Connection]:
        with explained(self._file):
            database.create(self._file)
        with self._reading() as db:
            if db is None:
                raise StoreError(self._file, "it was deleted while in use. Try again.")
            try:
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    if settings and cap_bytes(db) != int(settings.max_mb * 1e6):
                        check_test_share(db, int(settings.max_mb * 1e6))
                        db.execute("UPDATE store SET max_mb = ?", (settings.max_mb,))
                    changes = db.total_changes
                    yield db
                    if db.total_changes != changes:
                        # Random, so that a store that was deleted and filled again differs too.
                        db.execute("UPDATE store SET revision = abs(random() >> 12) + 1")
            finally:
                with suppress(sqlite3.Error):  # the transaction's outcome stands either way
                    database.limit_log(db, self._file, USUAL_LOG_BYTES)


def _forget(db: sqlite3.Connection, task: str, test: bool) -> int:
    query = "DELETE FROM samples WHERE task = ? AND (split = 'test') = ?"
    return sum(db.execute(query, (key, test)).rowcount for key in stored_forms(db, task))
