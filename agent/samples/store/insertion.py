"""Adds one sample, or finds that the store knows it."""

import sqlite3
from dataclasses import dataclass

from agent.samples.store.database import Split, value
from agent.samples.store.frames import add_frame, find_frame
from agent.samples.store.packing import Packed
from fleetlink.errors import UserError

GIVEN_STAYS = "model-labelled, where a given label stays or is held out"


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
    given_stays: int = 0
    """Model-labelled, and either stored with a given label or in a group that judges models."""
    replaced: int = 0
    evicted: int = 0


def insert(
    db: sqlite3.Connection,
    key: str,
    shape: tuple[int, ...],
    sample: Packed,
    lot: float,
    test: bool,
    added: Added,
) -> None:
    def holds(split: Split) -> bool:
        query = "SELECT 1 FROM samples WHERE task = ? AND split = ? AND grp = ? LIMIT 1"
        return bool(value(db, query, key, split, group))

    def change(**cells: object) -> None:
        assignments = ", ".join(f"{column} = ?" for column in cells)
        db.execute(f"UPDATE samples SET {assignments} WHERE id = ?", (*cells.values(), id))

    fingerprint, group, label, y, x, frame, by_model = sample
    if by_model and test:
        raise UserError("some of these samples are model-labelled, so they cannot be test samples.")
    frame_id, fingerprint = find_frame(db, fingerprint, shape) if frame else (None, fingerprint)
    labels = {"label": label, "y": y} | ({"model_labelled": by_model} if frame else {})
    id, split, *stored = db.execute(
        f"SELECT id, split, {', '.join(labels)} FROM samples WHERE fingerprint = ? AND task = ?",
        (fingerprint, key),
    ).fetchone() or (None, None)
    if by_model and (not stored[-1] if id else holds("holdout") or holds("test")):
        added.given_stays += 1
    elif id is None:
        held = holds("holdout")
        added.new += 1
        added.near_other_split += (held or holds("train")) if test else holds("test")
        split = "test" if test else "holdout" if held else "train"
        row = {"task": key, "split": split, "fingerprint": fingerprint, "grp": group, "x": x} | labels
        if frame:
            row["frame"] = frame_id or add_frame(db, frame, fingerprint, shape, lot)
        db.execute(f"INSERT INTO samples ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
    elif split == "test" and not test:
        added.kept_for_test += 1
    elif split != "test" and test:
        added.moved_to_test += 1
        change(split="test", **labels)
    elif stored != list(labels.values()):
        added.relabelled += 1
        change(**labels)
    else:
        added.known += 1
