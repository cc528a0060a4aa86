"""MNIST and GTSRB from a data folder, and the small digits that scikit-learn ships."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agent.samples import Batch, read_labelled
from agent.samples.batch import own_groups
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import UserError

DIGITS_MODEL = Path(__file__).with_name("digits.toml")
"""The model file for `load_digits`."""

MNIST = TaskSpec(shape=(28, 28), classes=tuple(map(str, range(10))))
GTSRB = TaskSpec(shape=(32, 32, 3), classes=tuple(map(str, range(43))))
_IN_FOLDER = {
    "mnist": (MNIST, "train-images-idx3-ubyte.gz", "t10k-images-idx3-ubyte.gz"),
    "gtsrb": (GTSRB, "train.npz", "test.npz"),
}


class TaskData(NamedTuple):
    train: Batch
    test: Batch


def load_folder(folder: Path | str, tasks: Iterable[str] = tuple(_IN_FOLDER)) -> dict[str, TaskData]:
    """The official training and test sets. GTSRB's groups are its tracks: 30 frames of one sign."""
    folder, tasks = Path(folder).expanduser(), list(tasks)
    for task in tasks:
        if task not in _IN_FOLDER:
            raise UserError(f"a data folder holds {' and '.join(_IN_FOLDER)}, but not the task {task}.")
        for name in _IN_FOLDER[task][1:]:
            if not (folder / task / name).is_file():
                raise UserError(f"{folder / task / name} is missing. Run: vehicle-hil fetch-data {folder}")
    return {
        task: TaskData(
            *(read_labelled(folder / task / name, _IN_FOLDER[task][0]) for name in _IN_FOLDER[task][1:])
        )
        for task in tasks
    }


def load_digits() -> dict[str, TaskData]:
    """1,797 handwritten 8×8 digits (Alpaydin and Kaynak, UCI), as two tasks: which digit, and even or odd.

    The tasks train on different images. Both are tested on the same quarter, which neither trains on.
    """
    from sklearn import datasets

    digits = datasets.load_digits()
    x = np.round(digits.images * (255 / 16)).astype(np.uint8)
    y = digits.target.astype(np.int64)
    order = np.random.default_rng(0).permutation(len(x))
    test, rest = order[: len(x) // 4], order[len(x) // 4 :]
    return {
        task: TaskData(*(Batch(x[rows], labels[rows], own_groups(x[rows])) for rows in (train, test)))
        for task, labels, train in [("digits", y, rest[::2]), ("parity", y % 2, rest[1::2])]
    }
