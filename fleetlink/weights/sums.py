"""Clipping, and sums in which the order changes no bit."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from fleetlink.weights.codec import norm
from fleetlink.weights.layout import Parts, Vector
from fleetlink.weights.sparse import Sparse

_ONE = 2.0**28  # finer than float32 near 0.1, yet half a million of the largest values fit in int64
_BLOCK = 8192  # values; their temporary copies stay in the processor's cache


def norms_of(parts: Parts) -> dict[str, float]:
    return {name: norm(values) for name, values in parts.items()}


def clipped(parts: Parts, limits: Mapping[str, float]) -> Parts:
    """Each part is cut to its limit, if it has one."""
    norms = norms_of(parts)
    long = (name for name in parts if norms[name] > limits.get(name, math.inf))
    return parts | {name: parts[name] * np.float32(limits[name] / norms[name]) for name in long}


def _fixed_point(values: Vector, weight: float) -> NDArray[np.int64]:
    scaled = values.astype(np.float64)
    scaled *= weight * _ONE
    return np.rint(scaled, out=scaled).astype(np.int64)


class FixedPointSum:
    """Integers, so the order in which cars arrive changes no bit."""

    def __init__(self, size: int) -> None:
        self._total = np.zeros(size, np.int64)

    def add(self, values: Vector, weight: float = 1.0) -> None:
        for start in range(0, values.size, _BLOCK):
            self._total[start : start + _BLOCK] += _fixed_point(values[start : start + _BLOCK], weight)

    def add_sparse(self, part: Sparse, weight: float = 1.0) -> None:
        if part.positions is None:
            self.add(part.values, weight)
        else:
            np.add.at(self._total, part.positions, _fixed_point(part.values, weight))

    def merge(self, other: "FixedPointSum") -> None:
        self._total += other._total

    def divided_by(self, divisor: float) -> Vector:
        return (self._total / (divisor * _ONE)).astype(np.float32)


def weighted_means(terms: Iterable[tuple[str, Vector, float]]) -> Parts:
    """By part. A term is a part's name, its values and their weight."""
    sums: dict[str, FixedPointSum] = {}
    weights: defaultdict[str, float] = defaultdict(float)
    for name, values, weight in terms:
        if name not in sums:
            sums[name] = FixedPointSum(values.size)
        sums[name].add(values, weight)
        weights[name] += weight
    return {name: sums[name].divided_by(weights[name]) for name in sorted(sums)}
