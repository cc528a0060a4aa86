"""What cameras, buses and recordings give. Times are seconds on the source's clock."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetlink.errors import UserError

Pixels = NDArray[np.uint8]
Note = Callable[[str, object], None]
"""Is told why something was left out, in words that follow a count, and where."""


class Frame(NamedTuple):
    time_s: float
    pixels: Callable[[], Pixels]
    """H×W×3, in RGB. Converting costs about as much as decoding, and most frames are not kept."""


class Reading(NamedTuple):
    """The wanted signals of one CAN frame or ROS message."""

    time_s: float
    values: dict[str, float]


Event = Frame | Reading


class SensorError(UserError):
    """`cause` has no path or address in it, so it may leave the car in a status."""

    def __init__(self, source: object, cause: str) -> None:
        super().__init__(f"{source}: {cause}.")
        self.source, self.cause = source, cause


def cause_of(error: Exception) -> str:
    """A library's own words. `strerror` leaves out the file's name, or a URL with its password."""
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(cause.split()).rstrip(".")[:200]
