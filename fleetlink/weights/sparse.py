"""A part of which only the non-zero values are held. In a compact update, seven of eight are zero."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetlink.weights.layout import Vector


class Sparse(NamedTuple):
    size: int
    values: Vector
    positions: NDArray[np.int64] | None = None
    """Rising. None if `values` has every value."""

    def dense(self) -> Vector:
        if self.positions is None:
            return self.values
        values = np.zeros(self.size, np.float32)
        values[self.positions] = self.values
        return values

    def times(self, factor: float) -> "Sparse":
        return self._replace(values=self.values * np.float32(factor))
