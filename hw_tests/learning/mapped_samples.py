"""Samples as memory-mapped files, so that any number of workers share one copy."""

from pathlib import Path

import numpy as np

from agent.samples import Batch
from fleetlearn.samples import ArraySamples
from hw_tests.datasets.splits import with_holdout
from hw_tests.learning.data import Dealt

TEST, CURVE = "_test", "_curve"
HOLDOUT = "+holdout"
"""After a car's name."""


def write(folder: Path, dealt: Dealt, curve_samples: int) -> None:
    curves = {}
    for task, (x, y, groups) in dealt.test.items():
        rows = np.sort(np.random.default_rng(0).permutation(len(y))[:curve_samples])
        curves[task] = Batch(x[rows], y[rows], groups[rows])
    owners = {TEST: dealt.test, CURVE: curves}
    for car, tasks in dealt.train.items():
        splits = {task: with_holdout(samples) for task, samples in tasks.items()}
        for index, owner in enumerate((car, car + HOLDOUT)):
            owners[owner] = {task: split[index] for task, split in splits.items()}
    for owner, tasks in owners.items():
        for task, samples in tasks.items():
            np.save(folder / f"{owner}.{task}.x.npy", samples.x)
            np.save(folder / f"{owner}.{task}.y.npy", samples.y)


def read(folder: Path, owner: str, task: str) -> ArraySamples:
    """`owner` is a car, TEST or CURVE."""
    x = np.load(folder / f"{owner}.{task}.x.npy", mmap_mode="r")
    return ArraySamples(np.asarray(x), np.load(folder / f"{owner}.{task}.y.npy"))
