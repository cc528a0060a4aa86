"""Whose turn it is, when `rounds.max_vehicles` caps the cars in a round.

A hash of its name gives each car a position on a ring, and each version invites the next stretch of the ring.
So no learning car is invited twice before every other has been, and an invitation takes ten bytes.
"""

import hashlib
from collections.abc import Collection
from functools import lru_cache

from fleetlink.wire import Number

Turn = tuple[Number, Number]
"""The positions after the first, up to and with the second."""

_POSITIONS = 2**32


@lru_cache(maxsize=1)  # a car asks for its own again and again
def _position(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4], "big")


def _steps(after: int, position: int) -> int:
    return (position - after - 1) % _POSITIONS


def is_invited(name: str, turn: Turn | None) -> bool:
    return turn is None or _steps(turn[0], _position(name)) <= _steps(*turn)


def next_turn(last: Turn | None, learning: Collection[str], most: int) -> Turn | None:
    """None invites every car."""
    if not 0 < most < len(learning):
        return None
    after = last[1] if last else 0
    return after, sorted(map(_position, learning), key=lambda position: _steps(after, position))[most - 1]
