"""Who can hear whom, for all the cars at once."""

import numpy as np
from scipy.spatial import KDTree

from fleetlink.config.settings import Positive, Section, Share
from hw_tests.links.profiles import Profile
from hw_tests.links.propagation import blocked_loss_db, frame_error_rate, line_of_sight_loss_db
from hw_tests.mobility.poses import HEADING, Floats, Poses

SHADOWING_DB, BLOCKED_SHADOWING_DB = 3.0, 4.0
HORIZON_DB = 4 * SHADOWING_DB  # shadowing lifts one link in 30,000 by more than this
STREET_WIDTH_M = 20.0

Hearer = tuple[int, float, float]
"""A car that senses the sender, the chance that it decodes a frame, and the power in dBm."""


class RadioSettings(Section, frozen=True):
    power_dbm: float | None = None
    """Transmit power. By default, the power at which half the frames cross `range_m`."""
    buildings: bool = False
    """Buildings block the line of sight between cars that are not on one street."""
    decorrelation_m: Positive = 10.0
    """How far cars move until their shadowing has changed: 10 in town, 25 on highways."""
    extra_loss: Share = 0.0
    """A share of frames that is lost on top of what the model loses."""


class Reach:
    def __init__(self, profile: Profile, settings: RadioSettings, range_m: float, seed: int) -> None:
        self._profile = profile
        self._settings = settings
        self._power_dbm = profile.power_dbm(range_m) if settings.power_dbm is None else settings.power_dbm
        distances = np.geomspace(1, 1e5, 2000)
        budget_db = self._power_dbm - profile.sensing_dbm + HORIZON_DB
        self._horizon_m = np.interp(budget_db, line_of_sight_loss_db(distances, profile.ghz), distances)
        self._rng = np.random.default_rng([seed, 1])
        self._places: Floats | None = None
        self._pairs = np.empty(0, dtype=np.int64)
        self._shadows = np.empty(0)

    def hearers(self, poses: Poses) -> list[list[Hearer]]:
        """For each car. Links are the same both ways, and a link's shadowing changes as its cars move."""
        profile, cars, places = self._profile, len(poses), poses[:, :2]
        close = KDTree(places).query_pairs(self._horizon_m, output_type="ndarray")
        pairs = np.sort(close[:, 0] * cars + close[:, 1])
        a, b = np.divmod(pairs, cars)
        offset = places[b] - places[a]
        distance_m = np.hypot(*offset.T)
        shadows = self._shadow(pairs, a, b, places)

        loss_db = line_of_sight_loss_db(distance_m, profile.ghz) + SHADOWING_DB * shadows
        if self._settings.buildings:
            blocked_db = blocked_loss_db(distance_m, profile.ghz) + BLOCKED_SHADOWING_DB * shadows
            blocked = _off_axis(offset, poses[a, HEADING]) & _off_axis(offset, poses[b, HEADING])
            loss_db = np.where(blocked, np.maximum(blocked_db, loss_db), loss_db)
        power_dbm = self._power_dbm - loss_db
        errors = frame_error_rate(power_dbm - profile.noise_dbm + profile.eb_n0_gain_db)
        chance = (1 - errors) * (1 - self._settings.extra_loss)

        sensed = power_dbm >= profile.sensing_dbm
        hearers: list[list[Hearer]] = [[] for _ in range(cars)]
        links = zip(*(column[sensed].tolist() for column in (a, b, chance, power_dbm)), strict=True)
        for one, other, decodes, dbm in links:
            hearers[one].append((other, decodes, dbm))
            hearers[other].append((one, decodes, dbm))
        return hearers

    def _shadow(self, pairs: np.ndarray, a: np.ndarray, b: np.ndarray, places: Floats) -> Floats:
        """Gudmundson's model: unit normals whose correlation decays with the distance both cars drive."""
        shadows = self._rng.standard_normal(len(pairs))
        if self._places is not None and len(self._pairs):
            driven_m = np.hypot(*(places - self._places).T)
            earlier = np.searchsorted(self._pairs, pairs).clip(max=len(self._pairs) - 1)
            kept = np.exp(-(driven_m[a] + driven_m[b]) / self._settings.decorrelation_m)
            kept[self._pairs[earlier] != pairs] = 0
            shadows = kept * self._shadows[earlier] + np.sqrt(1 - kept**2) * shadows
        self._places, self._pairs, self._shadows = places.copy(), pairs, shadows
        return shadows


def _off_axis(offset: Floats, heading_deg: Floats) -> np.ndarray:
    """Whether the other car is off the street along which this one points."""
    heading = np.radians(heading_deg)
    return np.asarray(
        np.abs(offset[:, 0] * np.cos(heading) - offset[:, 1] * np.sin(heading)) > STREET_WIDTH_M
    )
