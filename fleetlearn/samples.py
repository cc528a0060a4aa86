"""What training and evaluation need of a task's data."""

from __future__ import annotations  # or naming np.random would load it, 2 MiB, into the daemon

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_Read = Callable[[NDArray[np.int64]], Array]


class Samples(Protocol):
    @property
    def y(self) -> Array:
        """All targets, as the task's kind stores them. Masks and boxes may be `on_demand`."""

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


@dataclass(frozen=True)
class _OnDemand:
    count: int
    read: _Read

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, indices: Any) -> Array:
        chosen = np.arange(self.count)[indices]
        return self.read(chosen) if chosen.ndim else np.asarray(self.read(chosen[None])[0])


def on_demand(count: int, read: _Read) -> Array:
    """Stands in for an array that is too large to hold. It has a length, and reads the rows asked for."""
    return cast(Array, _OnDemand(count, read))


class Joined:
    """Two sets of samples as one."""

    def __init__(self, first: Samples, second: Samples) -> None:
        self._first, self._second = first, second
        if isinstance(first.y, np.ndarray) and isinstance(second.y, np.ndarray):
            self.y = np.concatenate([first.y, second.y])
        else:
            read = partial(_from_both, len(first), first.y.__getitem__, second.y.__getitem__)
            self.y = on_demand(len(first) + len(second), read)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: NDArray[np.int64], /) -> Array:
        return _from_both(len(self._first), self._first.take, self._second.take, indices)


def _from_both(border: int, first: _Read, second: _Read, indices: NDArray[np.int64]) -> Array:
    later = indices >= border
    rows = [first(indices[~later]), second(indices[later] - border)]
    return np.concatenate(rows)[np.argsort(np.argsort(later, kind="stable"))]


def spread(samples: Samples, most: int) -> ArraySamples:
    """At most `most` samples, evenly from first to last. Their targets are held, but not their inputs."""
    count = min(most, len(samples))
    indices = np.arange(count) * len(samples) // count
    return ArraySamples(on_demand(count, lambda some: samples.take(indices[some])), samples.y[indices])


def shuffled_batches(count: int, size: int, random: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    """Endless full batches of indices. No sample comes again before all have come."""
    waiting = np.empty(0, np.int64)
    while True:
        while len(waiting) < size:
            waiting = np.concatenate([waiting, random.permutation(count)])
        yield waiting[:size]
        waiting = waiting[size:]


def drawn_batches(
    indices: NDArray[np.int64], chances: Array, size: int, random: np.random.Generator
) -> Iterator[NDArray[np.int64]]:
    """Endless batches, in which each index comes in proportion to its chance."""
    while True:
        yield random.choice(indices, size, p=chances / chances.sum())
