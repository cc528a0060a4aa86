"""Chooses the samples that judge a new serving model.

Only whole groups are held out, and only before anything has been trained on them. Once the holdout is
full it keeps the groups with the lowest hashes, so it stays a fair draw from all that the car has seen.
A group with a model-labelled sample is never held out: a model must not be judged by its teacher's mistakes.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from agent.samples.store.database import value
from agent.samples.store.frames import model_labelled_groups

MAX_SAMPLES = 600  # scoring two models on them costs less than a round of training
SHARE_TO_ENTER = 0.08
SHARE_TO_STAY = 0.10  # higher, so that the choice is stable

_HELD = """
SELECT 0 AS new, grp, label, count(*) FROM samples INDEXED BY by_group
WHERE task = :task AND split = 'holdout' GROUP BY grp, label"""
_NEW = """
SELECT 1 AS new, grp, label, count(*) FROM samples AS fresh NOT INDEXED
WHERE id > :last_old_id AND task = :task AND split = 'train' AND NOT EXISTS (
    SELECT 1 FROM samples WHERE task = :task AND split = 'train' AND grp = fresh.grp AND id <= :last_old_id
) GROUP BY grp, label"""


def choose_holdout(db: sqlite3.Connection, task: str, last_old_id: int) -> None:
    """Call it in the transaction that added the samples after `last_old_id`."""
    total = value(db, "SELECT sum(samples) FROM tally WHERE task = ? AND split != 'test'", task)
    taught = model_labelled_groups(db, task)
    training = Counter(
        dict(db.execute("SELECT label, samples FROM tally WHERE task = ? AND split = 'train'", (task,)))
    )
    order = "grp, new" if total * SHARE_TO_ENTER >= MAX_SAMPLES else "new, grp"
    rows = db.execute(
        f"{_HELD} UNION ALL {_NEW} ORDER BY {order}", {"task": task, "last_old_id": last_old_id}
    )
    given = (row for row in rows if not (row[0] and row[1] in taught))
    moves = [(new, task, old, group) for group, old, new in holdout_moves(given, total, training)]
    db.executemany("UPDATE samples SET split = ? WHERE task = ? AND split = ? AND grp = ?", moves)


def holdout_moves(
    rows: Iterable[tuple[int, int, int, int]], total: int, training: Counter[int]
) -> Iterator[tuple[int, str, str]]:
    """Each group that changes its split, from which and to which. A row is: new, group, label, samples."""
    held = 0
    for (new, group), of_group in groupby(rows, key=lambda row: row[:2]):
        classes = Counter({label: count for _, _, label, count in of_group})
        size = classes.total()
        fits = held + size <= min(MAX_SAMPLES, total * (SHARE_TO_ENTER if new else SHARE_TO_STAY))
        if not new:
            held += size if fits else 0
            if not fits:
                yield group, "holdout", "train"
        elif fits and all(training[label] >= 2 * count for label, count in classes.items()):
            # A class never loses its only group, or one that holds most of its samples.
            held += size
            training -= classes
            yield group, "train", "holdout"
