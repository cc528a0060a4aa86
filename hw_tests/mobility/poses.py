"""The bench's flat map. Every source converts to it once, and cars get GNSS fixes back from it."""

import math
from collections.abc import Generator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fleetlink.protocol.geo import EARTH_RADIUS_M, Fix, moved

Floats = NDArray[np.float64]
Poses = Floats
"""A row per car: metres east and north of the origin, m/s, and degrees from north. Unknown is NaN."""
EAST, NORTH, SPEED, HEADING = range(4)
NOWHERE = Fix(45.0, 10.0)
"""The origin of roads that have no place on Earth."""


class Map(NamedTuple):
    origin: Fix = NOWHERE
    streets: tuple[Floats, ...] = ()
    """Lines of (east, north) points, only for drawing."""

    def metres(self, lat: float, lon: float) -> tuple[float, float]:
        """The inverse of `fix`."""
        east_deg = (lon - self.origin.lon + 180) % 360 - 180
        return (
            math.radians(east_deg) * EARTH_RADIUS_M * math.cos(math.radians(self.origin.lat)),
            math.radians(lat - self.origin.lat) * EARTH_RADIUS_M,
        )

    def fix(self, east: float, north: float, speed: float = math.nan, heading: float = math.nan) -> Fix:
        place = moved(self.origin, east, north)
        return Fix(
            place.lat,
            place.lon,
            None if math.isnan(speed) else speed,
            None if math.isnan(heading) else heading,
        )


Frames = Generator[tuple[float, Poses], None, None]
"""Endless (seconds, poses), starting at 0."""


class Drive(Protocol):
    """Small and picklable. Every `start` gives the same frames, which is how a run resumes."""

    def start(self) -> tuple[Map, Frames]: ...
