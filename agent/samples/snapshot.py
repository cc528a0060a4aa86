"""One split of one task as it was at one moment, and the form that its samples are stored in."""

import sqlite3
import weakref
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from agent.samples.batch import Array, input_dtype
from fleetlink.model_spec import TaskSpec


class Form(msgspec.Struct, frozen=True):
    """What stored bytes and labels mean."""

    dtype: str
    shape: tuple[int, ...]
    classes: tuple[str, ...]
    outputs: int

    @classmethod
    def of(cls, spec: TaskSpec) -> "Form":
        return cls(input_dtype(spec).str, spec.shape, spec.classes, 0 if spec.classes else spec.outputs)

    @classmethod
    def stored(cls, db: sqlite3.Connection, task: str) -> "Form | None":
        row = db.execute("SELECT form FROM tasks WHERE task = ?", (task,)).fetchone()
        return msgspec.json.decode(row[0], type=cls) if row else None

    def fits(self, spec: TaskSpec) -> bool:
        """A task may gain classes at the end of its list."""
        return self == msgspec.structs.replace(self.of(spec), classes=spec.classes[: len(self.classes)])


class Snapshot:
    """Labels are in memory; inputs are read on demand. Drop or close it soon, as it holds back the log."""

    y: Array

    def __init__(self, db: sqlite3.Connection | None, task: str, split: str) -> None:
        self._db = db
        self._form: Form | None = None
        self._ids = self.y = np.empty(0, np.int64)
        self.close = weakref.finalize(self, db.close if db else lambda: None)
        if db is None:
            return
        db.execute("PRAGMA cache_size = -64")  # KiB; a round hardly ever reads a page twice
        db.execute("BEGIN")  # this transaction's view lasts until the connection closes
        self._form = form = Form.stored(db, task)
        if form is None:
            return
        column, dtype = ("label", "i8") if form.classes else ("y", f"V{4 * form.outputs}")
        rows = np.fromiter(
            db.execute(f"SELECT id, {column} FROM samples WHERE task = ? AND split = ?", (task, split)),
            dtype=[("id", "i8"), ("y", dtype)],
        )
        order = np.argsort(rows["id"])
        self._ids, y = rows["id"][order], rows["y"][order]
        self.y = y if form.classes else y.view("<f4").reshape(-1, form.outputs)

    def __len__(self) -> int:
        return len(self._ids)

    def __enter__(self) -> "Snapshot":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def fits(self, spec: TaskSpec) -> bool:
        """False if the task has changed its shape or classes since these samples were added."""
        return self._form is None or self._form.fits(spec)

    def take(self, indices: ArrayLike) -> Array:
        ids = self._ids[np.asarray(indices, np.intp)].tolist()
        if self._db is None or self._form is None:
            return np.empty(0, np.uint8)
        content = bytearray()
        for sample in ids:
            content += self._db.execute("SELECT x FROM samples WHERE id = ?", (sample,)).fetchone()[0]
        return np.frombuffer(content, self._form.dtype).reshape(len(ids), *self._form.shape)
