"""Small frames are kept small, and brought to the task's size only when they are used."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agent.samples import Batch
from fleetlearn.samples import Array
from fleetlearn.tasks.frames import resized_frame
from fleetlink.config.model_spec import TaskSpec


@dataclass(frozen=True)
class Frames:
    """`Samples` of any task. Those that already have its shape pass as they are."""

    x: Array
    y: Array
    spec: TaskSpec

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: NDArray[np.int64], /) -> Array:
        if self.x.shape[1:] == self.spec.shape:
            return self.x[indices]
        frames = np.empty((len(indices), *self.spec.shape), self.x.dtype)
        for frame, index in zip(frames, indices, strict=True):
            frame[:] = resized_frame(self.x[index], *self.spec.shape[:2])
        return frames


def at_task_size(samples: Batch, spec: TaskSpec) -> Batch:
    return samples._replace(x=Frames(samples.x, samples.y, spec).take(np.arange(len(samples.y))))
