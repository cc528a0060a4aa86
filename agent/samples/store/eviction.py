"""Holds the store to its cap. The largest class gives up samples, so rare classes stay."""

import sqlite3

from agent.samples.store.database import value
from agent.samples.store.frames import has_frames, repeated_test_bytes
from agent.samples.store.thinning import thin
from fleetlink.errors import UserError

TEST_SHARE = 0.5  # test samples are never evicted, so they may fill only part of the store
_STEP = 0.01  # of the largest class at a time, so that classes level out


def make_room(db: sqlite3.Connection) -> int:
    """Returns how many samples had to go."""
    evicted, cap = 0, cap_bytes(db)
    while _used_bytes(db) > cap:
        largest = db.execute(
            "SELECT task, split, label, samples FROM tally WHERE split != 'test' AND samples > 0"
            " ORDER BY samples > 1 DESC, bytes DESC LIMIT 1"
        ).fetchone()
        if largest is None:
            break
        task, split, label, samples = largest
        oldest = "FROM samples WHERE task = ? AND split = ? AND label = ? ORDER BY id LIMIT ?"
        if has_frames(db) and value(db, f"SELECT frame {oldest}", task, split, label, 1):
            evicted += thin(db, task, split, label, _STEP)
        else:
            query = f"DELETE FROM samples WHERE id IN (SELECT id {oldest})"
            evicted += db.execute(query, (task, split, label, max(1, int(samples * _STEP)))).rowcount
    return evicted


def check_test_share(db: sqlite3.Connection, cap: int) -> None:
    # A row and its index entries take about 120 bytes.
    over = value(db, "SELECT sum(bytes + 120 * samples) FROM tally WHERE split = 'test'") - cap * TEST_SHARE
    if over > 0 and over > repeated_test_bytes(db):
        raise UserError(
            f"test samples would fill more than half of samples.max_mb = {cap / 1e6:g}. "
            "Raise it in agent.toml, or keep fewer test samples."
        )


def cap_bytes(db: sqlite3.Connection) -> int:
    return value(db, "SELECT max_mb * 1e6 FROM store")


def _used_bytes(db: sqlite3.Connection) -> int:
    return (value(db, "PRAGMA page_count") - value(db, "PRAGMA freelist_count")) * value(
        db, "PRAGMA page_size"
    )
