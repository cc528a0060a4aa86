"""Where a car is, and how two cars move relative to each other."""

import math
from typing import NamedTuple

EARTH_RADIUS_M = 6_371_008.8


class Fix(NamedTuple):
    """Degrees of WGS 84; the heading runs clockwise from true north. What is unknown is None."""

    lat: float
    lon: float
    speed_mps: float | None = None
    heading_deg: float | None = None
    time_s: float | None = None
    """GNSS time, in seconds since 1970 UTC."""


def distance_m(a: Fix, b: Fix) -> float:
    north = math.sin(math.radians(b.lat - a.lat) / 2)
    east = math.sin(math.radians(b.lon - a.lon) / 2)
    haversine = north**2 + math.cos(math.radians(a.lat)) * math.cos(math.radians(b.lat)) * east**2
    return 2 * EARTH_RADIUS_M * math.asin(min(1.0, math.sqrt(haversine)))


def moved(fix: Fix, east_m: float, north_m: float) -> Fix:
    """For offsets of a few kilometres, over which the ground is as good as flat."""
    lon = fix.lon + math.degrees(east_m / (EARTH_RADIUS_M * math.cos(math.radians(fix.lat))))
    return fix._replace(lat=fix.lat + math.degrees(north_m / EARTH_RADIUS_M), lon=(lon + 180) % 360 - 180)


def offset_m(origin: Fix, fix: Fix) -> tuple[float, float]:
    """East and north. The inverse of `moved`."""
    east = math.radians((fix.lon - origin.lon + 180) % 360 - 180) * math.cos(math.radians(origin.lat))
    return east * EARTH_RADIUS_M, math.radians(fix.lat - origin.lat) * EARTH_RADIUS_M


def heading_gap_deg(a: Fix, b: Fix) -> float | None:
    if a.heading_deg is None or b.heading_deg is None:
        return None
    return abs((a.heading_deg - b.heading_deg + 180) % 360 - 180)


def relative_speed_mps(a: Fix, b: Fix) -> float | None:
    """The length of the difference in velocity. Without both headings, the difference in speed."""
    if a.speed_mps is None or b.speed_mps is None:
        return None
    half_gap = math.radians(heading_gap_deg(a, b) or 0) / 2
    return math.sqrt(
        (a.speed_mps - b.speed_mps) ** 2 + 4 * a.speed_mps * b.speed_mps * math.sin(half_gap) ** 2
    )
