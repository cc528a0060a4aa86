"""The frames that a task's teacher has yet to label: those that wait, and those stored for other tasks."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agent.samples.batch import Array, Batch
from agent.samples.store.form import Form
from agent.samples.store.packing import Packed, decoded, pack
from agent.samples.store.sample_store import SampleStore
from agent.samples.store.waiting import WaitingFrame, WaitingFrames
from fleetlink.config.model_spec import TaskSpec


class StoredFrame(NamedTuple):
    """It has the methods of a `WaitingFrame`."""

    id: int
    group: int
    jpeg: bytes
    shape: tuple[int, ...]
    waiting: WaitingFrames

    def pixels(self) -> Array:
        return np.frombuffer(decoded(self.jpeg), np.uint8).reshape(self.shape)

    def labelled(self, pixels: Array, target: Array, spec: TaskSpec) -> list[Packed]:
        return pack(Batch(pixels[None], target[None], np.array([self.group])), Form.of(spec))

    def remove(self) -> None:
        self.waiting.set_bookmark(self.id)


def backlog(samples: Path, task: str, spec: TaskSpec) -> Iterator[WaitingFrame | StoredFrame]:
    """Those that wait come first, since they are lost when their folder is full."""
    waiting = WaitingFrames(samples, task)
    yield from waiting.frames()
    after = waiting.bookmark()
    with closing(SampleStore(samples)) as store:
        while found := store.frame_without(task, spec, after):
            frame = StoredFrame(*found, spec.shape, waiting)
            yield frame
            after = frame.id


def has_backlog(samples: Path, task: str, spec: TaskSpec) -> bool:
    return bool(len(WaitingFrames(samples, task))) or next(backlog(samples, task, spec), None) is not None
