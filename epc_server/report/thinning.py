"""Keeps a page's size from growing with the run."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")

MAX_POINTS = 400


def thinned(points: Sequence[T], most: int = MAX_POINTS) -> list[T]:
    """The first and the last stay."""
    if len(points) <= most:
        return list(points)
    return [points[round(index)] for index in np.linspace(0, len(points) - 1, most)]
