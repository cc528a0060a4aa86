"""Samples as memory-mapped files, so that any number of workers share one copy."""

from pathlib import Path

import numpy as np

from agent.samples import Batch
from fleetlink.config.model_spec import ModelSpec
from hw_tests.datasets.frames import Frames
from hw_tests.datasets.splits import subset, with_holdout
from hw_tests.learning.data import Dealt

TEST, CURVE = "_test", "_curve"
HOLDOUT = "+holdout"
"""After a car's name."""


def write(folder: Path, dealt: Dealt, curve_samples: int) -> None:
    def save(owner: str, task: str, samples: Batch) -> None:
        np.save(folder / f"{owner}.{task}.x.npy", samples.x)
        np.save(folder / f"{owner}.{task}.y.npy", samples.y)

    for task, test in dealt.test.items():
        rows = np.sort(np.random.default_rng(0).permutation(len(test.y))[:curve_samples])
        save(TEST, task, test)
        save(CURVE, task, subset(test, rows))
    for car, tasks in dealt.train.items():
        for task, samples in tasks.items():
            for owner, part in zip((car, car + HOLDOUT), with_holdout(samples), strict=True):
                save(owner, task, part)


def read(folder: Path, owner: str, model: ModelSpec, task: str) -> Frames:
    """`owner` is a car, TEST or CURVE."""
    x, y = (np.asarray(np.load(folder / f"{owner}.{task}.{each}.npy", mmap_mode="r")) for each in "xy")
    return Frames(x, y, model.tasks[task])
