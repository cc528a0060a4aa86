"""The samples that a task can use, as they were at one moment."""

import sqlite3
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from agent.samples.batch import Array
from agent.samples.store.database import Split
from agent.samples.store.form import Form, find_form
from agent.samples.store.packing import decoded, unpacked_target
from fleetlearn.samples import on_demand
from fleetlearn.tasks import Targets, kind_of
from fleetlink.config.model_spec import TaskSpec

_JPEG = "(SELECT jpeg FROM frames WHERE frames.id = frame)"


class Snapshot:
    """Inputs, masks and boxes are read on demand. Drop or close it soon, as it holds back the log."""

    y: Array
    """Classes are places in the task's list of today, whatever it was when they were stored."""

    def __init__(self, db: sqlite3.Connection | None, task: str, spec: TaskSpec, splits: Sequence[Split]):
        self._db, self._form = db, Form.of(spec)
        self.close = weakref.finalize(self, db.close if db else lambda: None)
        has_labels, size_bytes = self._form.has_labels, self._form.target_dtype.itemsize
        column, dtype = ("label", "i8") if has_labels or self._form.places else ("y", f"V{size_bytes}")
        rows, stored = np.empty(0, [("id", "i8"), ("y", dtype)]), self._form
        if db:
            db.execute("PRAGMA cache_size = -64")  # KiB; a round hardly ever reads a page twice
            db.execute("BEGIN")  # this transaction's view lasts until the connection closes
            key, stored = find_form(db, task, self._form)
            marks = ", ".join("?" * len(splits))
            query = f"SELECT id, {column} FROM samples WHERE task = ? AND split IN ({marks})"
            rows = np.fromiter(db.execute(query, (key, *splits)), rows.dtype)
        order = np.argsort(rows["id"])
        ids, y = rows["id"][order], rows["y"][order]
        targets = kind_of(spec).targets
        if self._form.places:
            # Not a method, since a reference back to the snapshot would keep it open once dropped.
            read = partial(_targets, db, ids, stored, stored.classes_in(self._form), targets)
            self._ids, self.y = ids, on_demand(len(ids), read)
        elif has_labels:
            y = np.array([-1 if label is None else label for label in stored.labels_in(self._form)])[y]
            self._ids, self.y = ids[y >= 0], y[y >= 0]
        else:
            self._ids, self.y = ids, y.view(self._form.y_dtype).reshape(-1, *targets.shape)

    def __len__(self) -> int:
        return len(self._ids)

    def __enter__(self) -> "Snapshot":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def take(self, indices: ArrayLike) -> Array:
        ids = self._ids[np.asarray(indices, np.intp)].tolist()
        inputs = bytearray().join(
            _cell(self._db, "x", id) or decoded(_cell(self._db, _JPEG, id)) for id in ids
        )
        return np.frombuffer(inputs, self._form.dtype).reshape(-1, *self._form.shape)

    def model_labelled(self) -> Array:
        """Whether a teacher has made each sample's mask or boxes."""
        if not self._form.places:
            return np.zeros(len(self), bool)
        return np.array([_cell(self._db, "model_labelled", id) for id in self._ids.tolist()], bool)

    def groups(self) -> Array:
        return np.array([_cell(self._db, "grp", id) for id in self._ids.tolist()], np.int64)


def _cell(db: sqlite3.Connection | None, column: str, id: int) -> Any:
    assert db  # without a store there are no ids
    return db.execute(f"SELECT {column} FROM samples WHERE id = ?", (id,)).fetchone()[0]


def _targets(
    db: sqlite3.Connection | None,
    ids: Array,
    stored: Form,
    places: list[int | None],
    targets: Targets,
    indices: Array,
) -> Array:
    y = targets.zeros(len(indices))
    for row, id in enumerate(ids[indices].tolist()):
        y[row] = unpacked_target(_cell(db, "y", id), stored, places)
    return y
