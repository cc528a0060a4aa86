"""Reads frames together with their targets, and groups those that follow each other."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agent.samples.batch import Array, Batch, batch_size, digest, group_of, run_length, same_proportions
from agent.samples.readers.images import Picture, natural_order, read_picture
from agent.samples.readers.request import Request
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit


class LeftOut(Exception):
    """This frame cannot be used, but the others can. It says why, in words that follow a count."""


class Annotated(NamedTuple):
    file: Path
    target: Callable[[Picture], Array]
    """As the task's kind stores it."""
    drive: str = ""
    group: str | None = None
    """One that the user has named."""


def frame_batches(frames: Iterable[Annotated], spec: TaskSpec, request: Request) -> Iterator[Batch]:
    samples = _samples(sorted(frames, key=lambda frame: natural_order(frame.file)), spec, request)
    while some := list(islice(samples, batch_size(spec))):
        x, y, groups = zip(*some, strict=True)
        yield Batch(np.stack(x), np.stack(y), np.array(groups, np.int64))


def is_sideways(size: tuple[float, float], picture: Picture, what: str) -> bool:
    """Whether labels of this width and height were drawn before the frame's EXIF tag turned it."""
    if same_proportions(size, picture.size):
        return False
    if picture.is_turned and same_proportions(size[::-1], picture.size):
        return True
    raise LeftOut(f"whose {what} has other proportions than the frame")


def _samples(frames: list[Annotated], spec: TaskSpec, request: Request) -> Iterator[tuple[Array, Array, int]]:
    length = run_length(len(frames))
    for _, drive in groupby(frames, key=lambda frame: (frame.file.parent, frame.drive)):
        run = 0
        for place, (frame, x, y) in enumerate(_readable(drive, spec, request)):
            if place % length == 0:
                run = digest(x.tobytes())  # not its name, which other drives may have too
            yield x, y, run if frame.group is None else group_of(frame.group)


def _readable(
    frames: Iterable[Annotated], spec: TaskSpec, request: Request
) -> Iterator[tuple[Annotated, Array, Array]]:
    for frame in frames:
        try:
            picture = read_picture(frame.file, spec, request.hints.bits)
        except Unfit as error:
            request.skipped.note(str(error), frame.file)
            continue
        try:
            yield frame, picture.pixels, frame.target(picture)
        except LeftOut as reason:
            request.skipped.note(str(reason), frame.file)
