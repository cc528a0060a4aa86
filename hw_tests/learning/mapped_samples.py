"""Samples as memory-mapped files, so that any number of workers share one copy."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent.samples import Batch
from fleetlink.config.model_spec import TaskSpec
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


class Stored(NamedTuple):
    """Files on this machine. On a cluster's worker, their contents."""

    x: Path | NDArray[Any]
    y: Path | NDArray[Any]

    @classmethod
    def at(cls, folder: Path, owner: str, task: str) -> "Stored":
        """`owner` is a car, TEST or CURVE."""
        return cls(folder / f"{owner}.{task}.x.npy", folder / f"{owner}.{task}.y.npy")

    def read(self, spec: TaskSpec) -> Frames:
        x, y = (np.asarray(np.load(each, mmap_mode="r") if isinstance(each, Path) else each) for each in self)
        return Frames(x, y, spec)
