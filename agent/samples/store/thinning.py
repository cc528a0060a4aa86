"""Which frames a full store gives up. Drives thin out evenly, and common scenes go before rare ones.

Each frame has a lot between 0 and 1, and those with the highest go. Along a drive the lots follow the
golden ratio's multiples, so the frames below any limit are evenly spaced.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_GOLDEN = (5**0.5 - 1) / 2
_AGEING = 50  # once the store has been filled this many times over, a frame's chance is half a new one's
_PEER_SHARE = 0.1  # a class that is smaller than this share of the largest keeps its frames


class _Class(NamedTuple):
    task: str
    split: str
    label: int
    model_labelled: int


def lots(fingerprint: int) -> Iterator[float]:
    """For frames that follow each other, the first of which has this fingerprint."""
    lot = fingerprint / 2**64
    while True:
        yield (lot := (lot + _GOLDEN) % 1)


def thin(db: sqlite3.Connection, task: str, split: str, label: int, share: float) -> int:
    """Deletes that share of a class's frames, and returns how many samples went.

    A frame frees space only with its last sample, so classes that share frames give them up together.
    """
    frames: dict[_Class, set[int]] = defaultdict(set)
    query = "SELECT frame, task, split, label, model_labelled FROM samples INDEXED BY by_frame"
    for frame, *key in db.execute(f"{query} WHERE frame IS NOT NULL"):
        frames[_Class(*key)].add(frame)
    # In each class, what a model has labelled goes before what was given.
    first = [key for key in frames if key.model_labelled or key._replace(model_labelled=1) not in frames]
    [largest] = (key for key in first if key[:3] == (task, split, label))
    own = frames[largest]
    giving = {largest} | {
        key
        for key in first
        if key.split == "train" and len(frames[key]) >= _PEER_SHARE * len(own) and frames[key] & own
    }
    free = set().union(*(frames[key] for key in giving))
    free -= set().union(*(frames[key] for key in frames.keys() - giving))
    if not free & own:  # others hold them all, and will have their turn
        giving, free = {largest}, own
    going = _last(db, free, max(1, int(len(free) * share)))
    return db.executemany(
        "DELETE FROM samples INDEXED BY by_frame"
        " WHERE frame = ? AND task = ? AND split = ? AND label = ? AND model_labelled = ?",
        [(frame, *key) for frame in going for key in giving],
    ).rowcount


def _last(db: sqlite3.Connection, among: set[int], count: int) -> list[int]:
    """A scene that was seen four times as often ends up with twice the frames."""
    rows = [
        row for row in db.execute("SELECT id, scene, lot FROM frames INDEXED BY by_look") if row[0] in among
    ]
    scenes = Counter(scene for _, scene, _ in rows)
    ids = np.array([id for id, _, _ in rows])
    ages = (ids.max() - ids) / (_AGEING * len(ids))
    ranks = np.array([lot * scenes[scene] for _, scene, lot in rows]) * (1 + ages)
    return [int(id) for id in ids[np.argsort(-ranks, kind="stable")[:count]]]
