"""How good each car's cellular link is where it drives."""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from fleetlink.config.settings import NotNegative, Positive, Section
from hw_tests.links.propagation import friis_loss_db
from hw_tests.mobility.poses import Map, Poses

GHZ = 3.5
BANDWIDTH_HZ = 20e6
MODEM_DBM, MAST_DBM = 23.0, 40.0
NOISE_DBM = -94.0  # thermal noise over the bandwidth, with a 7 dB noise figure
MAST_M = 25.0
MIN_SNR_DB = -6.0
SHANNON_SHARE = 0.5  # what coding and signalling leave of the channel's capacity


class Hole(Section, frozen=True):
    """A circle without coverage, around `lat` and `lon` or around a point given from the map's centre."""

    radius_m: Positive
    lat: Annotated[float, msgspec.Meta(ge=-90, le=90)] | None = None
    lon: Annotated[float, msgspec.Meta(ge=-180, le=180)] | None = None
    east_m: float = 0.0
    north_m: float = 0.0

    def __post_init__(self) -> None:
        if (self.lat is None) != (self.lon is None):
            raise ValueError("a hole needs both lat and lon, or neither")


class CellularSettings(Section, frozen=True):
    up_mbps: Positive = 10.0
    """The most that one car can send."""
    down_mbps: Positive = 50.0
    """The most that one car can receive."""
    delay_s: NotNegative = 0.025
    """One way, between a car and the broker."""
    mast_spacing_m: Positive = 1000.0
    """Masts stand on a square grid, with one at the map's centre."""
    holes: tuple[Hole, ...] = ()


class Rates(NamedTuple):
    """Bytes a second. Both are 0 without coverage."""

    up: float
    down: float


class Coverage:
    def __init__(self, settings: CellularSettings, ground: Map) -> None:
        self._settings = settings
        self._holes = []
        for hole in settings.holes:
            east, north = (
                (0, 0) if hole.lat is None or hole.lon is None else ground.metres(hole.lat, hole.lon)
            )
            self._holes.append((np.array([east + hole.east_m, north + hole.north_m]), hole.radius_m))

    def rates(self, poses: Poses) -> list[Rates]:
        places, spacing_m = poses[:, :2], self._settings.mast_spacing_m
        from_mast = places - np.round(places / spacing_m) * spacing_m
        gain_db = -friis_loss_db(np.hypot(np.hypot(*from_mast.T), MAST_M), GHZ) - NOISE_DBM
        covered = MODEM_DBM + gain_db >= MIN_SNR_DB
        for centre, radius_m in self._holes:
            covered &= np.hypot(*(places - centre).T) > radius_m

        def rate(dbm: float, most_mbps: float) -> list[float]:
            capacity_bps = SHANNON_SHARE * BANDWIDTH_HZ * np.log2(1 + 10 ** ((dbm + gain_db) / 10))
            return list((np.minimum(capacity_bps, most_mbps * 1e6) / 8 * covered).tolist())

        return list(
            map(Rates, rate(MODEM_DBM, self._settings.up_mbps), rate(MAST_DBM, self._settings.down_mbps))
        )
