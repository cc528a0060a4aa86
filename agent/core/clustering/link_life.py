"""How long two cars will stay in range, if each holds its speed and heading (Su, Lee and Gerla, 2001)."""

import math

from fleetlink.protocol.geo import EARTH_RADIUS_M, Fix


def link_life_s(a: Fix, b: Fix, range_m: float) -> float:
    """Endless when a velocity is unknown, so that such a link is never held against a car."""
    mine, theirs = _velocity(a), _velocity(b)
    if mine is None or theirs is None or mine == theirs:
        return math.inf
    east_deg = (b.lon - a.lon + 180) % 360 - 180
    offset = (
        EARTH_RADIUS_M * math.radians(1) * complex(east_deg * math.cos(math.radians(a.lat)), b.lat - a.lat)
    )
    if abs(offset) > range_m:
        return 0.0
    speed_mps = abs(theirs - mine)
    ahead = offset * (theirs - mine).conjugate() / speed_mps  # along the relative motion, and across it
    return (math.sqrt(max(0.0, range_m**2 - ahead.imag**2)) - ahead.real) / speed_mps


def _velocity(fix: Fix) -> complex | None:
    """East and north."""
    if fix.speed_mps == 0:
        return 0j
    if fix.speed_mps is None or fix.heading_deg is None:
        return None
    heading = math.radians(fix.heading_deg)
    return fix.speed_mps * complex(math.sin(heading), math.cos(heading))
