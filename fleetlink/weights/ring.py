"""Whole numbers modulo 2^bits, in which masked updates are sent and added."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleetlink.errors import Refused
from fleetlink.weights.codec import Exact, Masked, Quantised

Residues = NDArray[np.unsignedinteger[Any]]
"""numpy's sums wrap at a multiple of the modulus, so the bits above `bits` mean nothing."""
Integers = NDArray[np.signedinteger[Any]]


def bits_for(updates: int) -> int:
    """The fewest that hold any sum of so many values of -1, 0 or 1."""
    return updates.bit_length() + 1


def most_updates(bits: int) -> int:
    return (1 << bits - 1) - 1


@dataclass(frozen=True)
class Ring:
    bits: int
    size: int
    """In values."""

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger[Any]]:
        return np.dtype(f"<u{next(width for width in (1, 2, 4, 8) if 8 * width >= self.bits)}")

    def pack(self, values: Residues) -> Masked:
        """First every value's lowest bit, then the next, and so on."""
        planes = (np.packbits((values & self.dtype.type(1 << bit)) != 0) for bit in range(self.bits))
        return Masked(b"".join(plane.tobytes() for plane in planes))

    def unpack(self, coded: Exact | Quantised | Masked) -> Residues:
        if not isinstance(coded, Masked):
            raise Refused("it is not masked")
        if len(coded.planes) != self.bits * -(-self.size // 8):
            raise Refused("wrong shape")
        values = np.zeros(self.size, self.dtype)
        for plane in np.frombuffer(coded.planes, np.uint8).reshape(self.bits, -1)[::-1]:
            values += values
            values += np.unpackbits(plane, count=self.size)
        return values

    def signed(self, values: Residues) -> Integers:
        half = 1 << self.bits - 1
        shifted = (values + self.dtype.type(half)) & self.dtype.type(2 * half - 1)
        integers: Integers = shifted.astype(np.int64) - half
        return integers
