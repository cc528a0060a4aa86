"""Adds one sample, or finds that the store knows it."""

import sqlite3
from dataclasses import dataclass

from agent.samples.store.database import Split, value
from agent.samples.store.frames import add_frame, find_frame
from agent.samples.store.packing import Packed


@dataclass
class Added:
    new: int = 0
    known: int = 0
    """Already stored, or twice in the input."""
    relabelled: int = 0
    kept_for_test: int = 0
    """Offered for training, but already a test sample."""
    moved_to_test: int = 0
    """Offered for the test, and a training sample until now."""
    near_other_split: int = 0
    """New, and in a group that is on both sides of the line between training and test."""
    replaced: int = 0
    evicted: int = 0


def insert(
    db: sqlite3.Connection, key: str, shape: tuple[int, ...], sample: Packed, test: bool, added: Added
) -> None:
    def holds(split: Split) -> bool:
        query = "SELECT 1 FROM samples WHERE task = ? AND split = ? AND grp = ? LIMIT 1"
        return bool(value(db, query, key, split, group))

    fingerprint, group, label, y, x, frame = sample
    frame_id, fingerprint = find_frame(db, fingerprint, shape) if frame else (None, fingerprint)
    found = db.execute(
        "SELECT id, split, label, y FROM samples WHERE fingerprint = ? AND task = ?", (fingerprint, key)
    ).fetchone()
    if found is None:
        held = holds("holdout")
        added.new += 1
        added.near_other_split += (held or holds("train")) if test else holds("test")
        split = "test" if test else "holdout" if held else "train"
        row = {
            "task": key,
            "split": split,
            "label": label,
            "fingerprint": fingerprint,
            "grp": group,
            "y": y,
            "x": x,
        }
        if frame:
            row["frame"] = frame_id or add_frame(db, frame, fingerprint, shape)
        db.execute(f"INSERT INTO samples ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
    elif found[1] == "test" and not test:
        added.kept_for_test += 1
    elif found[1] != "test" and test:
        added.moved_to_test += 1
        db.execute("UPDATE samples SET split = 'test', label = ?, y = ? WHERE id = ?", (label, y, found[0]))
    elif found[2:] != (label, y):
        added.relabelled += 1
        db.execute("UPDATE samples SET label = ?, y = ? WHERE id = ?", (label, y, found[0]))
    else:
        added.known += 1
