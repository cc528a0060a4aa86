"""Compressed frames. Each is stored once for all its tasks, and goes with the last sample that shows it."""

import sqlite3

from agent.samples.store.database import tally_triggers, value
from agent.samples.store.packing import Frame

_BYTES = """(length({row}.x) + coalesce(
    (SELECT length(jpeg) + coalesce(length({row}.y), 0) FROM frames WHERE id = {row}.frame), 0))"""
_RELEASE = (
    "DELETE FROM frames WHERE id = old.frame AND NOT EXISTS (SELECT 1 FROM samples WHERE frame = old.frame);"
)
_SCHEMA = (
    """CREATE TABLE frames (
        id INTEGER PRIMARY KEY AUTOINCREMENT, shape TEXT NOT NULL, fingerprint INTEGER NOT NULL,
        decoded INTEGER NOT NULL, scene INTEGER NOT NULL, lot REAL NOT NULL, jpeg BLOB NOT NULL
    )""",
    "CREATE UNIQUE INDEX by_given_pixels ON frames (fingerprint, shape)",
    "CREATE INDEX by_decoded_pixels ON frames (decoded, shape)",
    "ALTER TABLE samples ADD COLUMN frame INTEGER",
    "ALTER TABLE samples ADD COLUMN model_labelled INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX by_teacher ON samples (task, grp) WHERE model_labelled",
    # Making room reads only these two, and so no page of pixels.
    "CREATE INDEX by_frame ON samples (frame, task, split, label, model_labelled) WHERE frame IS NOT NULL",
    "CREATE INDEX by_look ON frames (id, scene, lot)",
    *(f"DROP TRIGGER {name}" for name in ("added", "removed", "moved")),
    *tally_triggers(_BYTES, _RELEASE),
)


def allow_frames(db: sqlite3.Connection) -> None:
    """A store gains their table with its first frame, in the same transaction."""
    if not has_frames(db):
        for statement in _SCHEMA:
            db.execute(statement)


def find_frame(db: sqlite3.Connection, fingerprint: int, shape: tuple[int, ...]) -> tuple[int | None, int]:
    """The stored frame with these pixels, if there is one, and the fingerprint that its samples have."""
    for column in ("fingerprint", "decoded"):
        query = f"SELECT id, fingerprint FROM frames WHERE {column} = ? AND shape = ?"
        if found := db.execute(query, (fingerprint, str(shape))).fetchone():
            return found[0], found[1]
    return None, fingerprint


def add_frame(
    db: sqlite3.Connection, frame: Frame, fingerprint: int, shape: tuple[int, ...], lot: float
) -> int | None:
    row = (str(shape), fingerprint, frame.decoded, frame.scene, lot, frame.jpeg)
    return db.execute("INSERT INTO frames VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid


def repeated_test_bytes(db: sqlite3.Connection) -> int:
    """The tally counts a frame for each of its tasks. This is what it has too much of among test samples."""
    query = """SELECT sum((uses - 1) * length(jpeg)) FROM frames JOIN (
        SELECT frame, count(*) AS uses FROM samples WHERE frame IS NOT NULL AND split = 'test' GROUP BY frame
    ) ON id = frame"""
    return value(db, query) if has_frames(db) else 0


def model_labelled_groups(db: sqlite3.Connection, key: str) -> dict[int, int]:
    """How many such samples each group of a task has."""
    query = """SELECT grp, count(*) FROM samples INDEXED BY by_teacher
        WHERE task = ? AND model_labelled GROUP BY grp"""
    return dict(db.execute(query, (key,))) if has_frames(db) else {}


def frame_without(
    db: sqlite3.Connection, key: str, shape: tuple[int, ...], after: int
) -> tuple[int, int, bytes] | None:
    """The id, group and JPEG of the next frame that this task lacks, and on which no task tests."""
    if not has_frames(db):
        return None
    query = """SELECT frame, grp, jpeg FROM samples AS own INDEXED BY by_frame CROSS JOIN frames
        WHERE frame > ? AND task != ? AND frames.id = frame AND shape = ? AND NOT EXISTS (
            SELECT 1 FROM samples WHERE frame = own.frame AND (task = ? OR split = 'test')
        ) ORDER BY frame LIMIT 1"""
    if after > value(db, "SELECT seq FROM sqlite_sequence WHERE name = 'frames'"):  # this is a new store
        after = 0
    found: tuple[int, int, bytes] | None = db.execute(query, (after, key, str(shape), key)).fetchone()
    return found


def has_frames(db: sqlite3.Connection) -> bool:
    return bool(value(db, "SELECT 1 FROM sqlite_master WHERE name = 'frames'"))
