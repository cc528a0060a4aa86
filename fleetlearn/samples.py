"""What training and evaluation need of a task's data."""

from __future__ import annotations  # or naming np.random would load it, 2 MiB, into the daemon

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Samples(Protocol):
    @property
    def y(self) -> Array:
        """All targets, as the task's kind stores them."""

    def __len__(self) -> int: ...

    def take(self, indices: NDArray[np.int64], /) -> Array: ...


@dataclass(frozen=True)
class ArraySamples:
    x: Array
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: NDArray[np.int64], /) -> Array:
        return self.x[indices]


class Joined:
    """Two sets of samples as one."""

    def __init__(self, first: Samples, second: Samples) -> None:
        self._first, self._second = first, second
        self.y = np.concatenate([first.y, second.y])

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: NDArray[np.int64], /) -> Array:
        later = indices >= len(self._first)
        rows = [self._first.take(indices[~later]), self._second.take(indices[later] - len(self._first))]
        return np.concatenate(rows)[np.argsort(np.argsort(later, kind="stable"))]


def spread(samples: Samples, most: int) -> ArraySamples:
    """At most `most` samples, evenly from first to last."""
    count = min(most, len(samples))
    indices = np.arange(count) * len(samples) // count
    return ArraySamples(samples.take(indices), samples.y[indices])


def shuffled_batches(count: int, size: int, random: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    """Endless full batches of indices. No sample comes again before all have come."""
    waiting = np.empty(0, np.int64)
    while True:
        while len(waiting) < size:
            waiting = np.concatenate([waiting, random.permutation(count)])
        yield waiting[:size]
        waiting = waiting[size:]
