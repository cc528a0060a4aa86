"""Seeded splits of training data. None of them parts a group."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agent.samples import Batch
from agent.samples.batch import group_of, own_groups, run_length
from agent.samples.store.holdout import holdout_moves
from fleetlink.errors import UserError
from hw_tests.datasets.loading import TaskData

Rows = NDArray[np.intp]


def subset(samples: Batch, rows: Rows) -> Batch:
    return Batch(samples.x[rows], samples.y[rows], samples.groups[rows])


def joined(batches: Iterable[Batch]) -> Batch:
    return Batch(*map(np.concatenate, zip(*batches, strict=True)))


def in_order(samples: Batch, cars: int) -> list[Batch]:
    """Equal runs of neighbouring samples, as if each car had driven one stretch. They are not copied."""
    return [Batch(*each) for each in zip(*(np.array_split(values, cars) for values in samples), strict=True)]


def in_runs(frames: Batch) -> Batch:
    """Grouped as `add-data` groups so many frames. The longer runs of a whole data set fit in no holdout."""
    length = run_length(len(frames.y))
    return frames._replace(groups=own_groups(frames.x[::length]).repeat(length)[: len(frames.y)])


def with_holdout(samples: Batch) -> tuple[Batch, Batch]:
    """What a unit's store would train on, and what it would hold out."""
    hashes = {group: group_of(group) for group in set(samples.groups.tolist())}
    groups = [hashes[group] for group in samples.groups.tolist()]
    labels = samples.y.tolist() if samples.y.ndim == 1 else [0] * len(groups)
    rows = [(1, *key, count) for key, count in sorted(Counter(zip(groups, labels, strict=True)).items())]
    held = np.isin(groups, [group for group, *_ in holdout_moves(rows, len(groups), Counter(labels))])
    return subset(samples, np.flatnonzero(~held)), subset(samples, np.flatnonzero(held))


def save_npz(path: Path, samples: Batch) -> None:
    """As `vehicle-agent add-data` reads it."""
    np.savez(path, x=samples.x, y=samples.y, group=samples.groups)


def with_validation(data: Mapping[str, TaskData], seed: int, share: float = 0.15) -> dict[str, TaskData]:
    """For tuning: each task's `test` becomes `share` of every class of its training data."""
    rng = np.random.default_rng([seed, 1])
    split = {}
    for task, (train, _) in data.items():
        group_of_row, classes = _shuffled_groups(train, rng)
        chosen = [groups[: min(len(groups) - 1, max(1, round(share * len(groups))))] for groups in classes]
        held = np.isin(group_of_row, np.concatenate(chosen))
        split[task] = TaskData(subset(train, np.flatnonzero(~held)), subset(train, np.flatnonzero(held)))
    return split


def partition(
    data: Mapping[str, TaskData],
    cars: int,
    seed: int,
    alpha: float = 0.5,
    chosen: Sequence[Collection[str] | None] = (),
) -> list[dict[str, Rows]]:
    """For each car, its tasks and its rows of their training data.

    Tasks are dealt in turn: the first, the second, both. Each class is then shared among the cars that have
    its task in Dirichlet(`alpha`) proportions. Every such car gets at least one group.
    A single car gets everything. `chosen` has, by car, tasks that take the place of its turn's.
    """
    rng = np.random.default_rng([seed, 2])
    turns = [[task] for task in data if cars > 1] + [list(data)]
    hands = [own or turns[car % len(turns)] for car, own in enumerate(chosen or [None] * cars)]
    dealt: list[dict[str, Rows]] = [{} for _ in range(cars)]
    for task, (train, _) in data.items():
        owners = [car for car in range(cars) if task in hands[car]]
        if not owners:
            continue
        group_of_row, classes = _shuffled_groups(train, rng)
        owner_of_group = np.empty(sum(map(len, classes)), np.intp)
        if len(owner_of_group) < len(owners):
            raise UserError(
                f"{task} has data for at most {len(owner_of_group)} cars, not {len(owners)}. "
                'With deal = "in_order", cars can share a drive.'
            )
        for groups in classes:
            ends = np.cumsum(rng.dirichlet([alpha] * len(owners)))[:-1] * len(groups)
            owner_of_group[groups] = np.searchsorted(ends, np.arange(len(groups)) + 0.5)
        for empty in np.setdiff1d(np.arange(len(owners)), owner_of_group):
            richest = np.bincount(owner_of_group).argmax()
            owner_of_group[rng.choice(np.flatnonzero(owner_of_group == richest))] = empty
        owner_of_row = owner_of_group[group_of_row]
        for place, car in enumerate(owners):
            dealt[car][task] = np.flatnonzero(owner_of_row == place)
    return dealt


def _shuffled_groups(samples: Batch, rng: np.random.Generator) -> tuple[Rows, list[Rows]]:
    """Each row's group, counted from 0, and the groups of each class. Without classes, all are of one."""
    _, first_rows, group_of_row = np.unique(samples.groups, return_index=True, return_inverse=True)
    labels = samples.y[first_rows] if samples.y.ndim == 1 else np.zeros(len(first_rows))
    return group_of_row, [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
