"""The tasks of the model `drive` from a data folder, with their test and validation sets."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from agent.samples import Batch, read_labelled
from agent.samples.readers.reading import read_batches
from agent.samples.readers.request import Hints, Request
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import UserError
from hw_tests.datasets.loading import TaskData
from hw_tests.datasets.splits import joined, subset

FOLDERS = {"road": "camvid", "signs": "road_signs", "steering": "udacity_steering"}
HOW_TO_GET = "Run `vehicle-hil fetch-data DIR --model drive`"
STEERING_ANGLES = "CH2_final_evaluation.csv"
_STEERING_SHAPE = (120, 160, 3)  # as the files have it: a quarter of the memory that `drive`'s frames take
_BLOCK, _BLOCK_EDGE = 200, 20  # ten seconds of the drive, and one second that parts it from its neighbour
_SCORED_EVERY = 3  # frames 50 ms apart show nearly the same


def load_driving(folder: Path, task: str, spec: TaskSpec, validation: bool = False) -> TaskData:
    """With `validation`, `test` is a validation set. Frames may be smaller than the task's: see `Frames`."""
    load, needed = _TASKS[task]
    for path in (folder / FOLDERS[task] / name for name in needed):
        if not path.exists():
            raise UserError(f"{path} is missing. Run: vehicle-hil fetch-data {folder} --only {FOLDERS[task]}")
    return load(folder / FOLDERS[task], spec, validation)


def _road(folder: Path, spec: TaskSpec, validation: bool) -> TaskData:
    """The official split."""
    lists = ("train.txt", "val.txt" if validation else "test.txt")
    return TaskData(*(read_labelled(folder / name, spec) for name in lists))


def _signs(folder: Path, spec: TaskSpec, validation: bool) -> TaskData:
    """By ranges of photo numbers, since neighbours can show the same place."""
    names = (re.fullmatch(r"road(\d+)\.xml", path.name) for path in (folder / "annotations").iterdir())
    place = np.array(sorted(int(name[1]) for name in names if name)) % 50
    photos = read_labelled(folder, spec)
    _check_whole(folder, photos, len(place))
    train, test = place < 40, place >= 40
    if validation:
        train, test = train & ((place < 14) | (place >= 26)), (place >= 16) & (place < 24)
    return _split(photos, train, test)


def _steering(folder: Path, spec: TaskSpec, validation: bool) -> TaskData:
    """By blocks of time, since a frame's angle is nearly that of the one before."""
    small = spec.shape[2:] == (3,) and spec.shape[0] >= _STEERING_SHAPE[0]
    request = Request(hints=Hints(target=("steering_angle",)))
    read_as = replace(spec, shape=_STEERING_SHAPE) if small else spec
    frames = joined(read_batches(folder / STEERING_ANGLES, read_as, request))
    _check_whole(folder, frames, len((folder / STEERING_ANGLES).read_bytes().split()) - 1)
    number = np.arange(len(frames.y))
    block, place = np.divmod(number, _BLOCK)
    scored = (place >= _BLOCK_EDGE) & (place < _BLOCK - _BLOCK_EDGE) & (number % _SCORED_EVERY == 0)
    train, test = block % 5 != 2, block % 5 == 2
    if validation:
        train, test = train & (block % 5 != 4), block % 5 == 4
    return _split(frames, train, test & scored)


def _check_whole(folder: Path, samples: Batch, labelled: int) -> None:
    """A frame that the reader skipped would move all later ones across the split."""
    if len(samples.y) != labelled:
        raise UserError(
            f"{folder} has labels for {labelled:,} frames, but {len(samples.y):,} could be read. "
            f"Remove it, and run: vehicle-hil fetch-data {folder.parent} --only {folder.name}"
        )


def _split(samples: Batch, train: NDArray[np.bool_], test: NDArray[np.bool_]) -> TaskData:
    return TaskData(subset(samples, np.flatnonzero(train)), subset(samples, np.flatnonzero(test)))


_TASKS: dict[str, tuple[Callable[[Path, TaskSpec, bool], TaskData], tuple[str, ...]]] = {
    "road": (_road, ("train.txt", "val.txt", "test.txt")),
    "signs": (_signs, ("annotations", "images")),
    "steering": (_steering, (STEERING_ANGLES, "center")),
}
