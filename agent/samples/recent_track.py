"""A car's last few seconds, as seen from the car: the input of a `gnss_path` task. No I/O."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from agent.samples.batch import Array
from agent.samples.speed import MAX_GAP_S, MAX_SPEED_MPS, STANDING_MPS
from agent.sensors.position.source import MOVING_MPS, checked_fix
from fleetlink.config.sources import PATH_HISTORY_S, PATH_HORIZON_S
from fleetlink.protocol.geo import Fix, moved, offset_m

MAX_JUMP_M = 10.0  # from where its velocity led. Braking or turning hard between two fixes gives about half
SLACK_S = 0.05  # a clock's jitter must not cost a whole fix
_KEPT_S = PATH_HISTORY_S + PATH_HORIZON_S + 2 * MAX_GAP_S
_STEP_S = 0.9  # over a shorter step, the positions' rounding would swamp the velocity


class Pose(NamedTuple):
    time_s: float
    place: Fix
    speed_mps: float
    heading_rad: float
    """Clockwise from north. NaN until the car has moved."""


class RecentTrack:
    """Give it every fix. `window` is then what `Predictor.predict` takes for a `gnss_path` task."""

    def __init__(self) -> None:
        self.poses: deque[Pose] = deque()
        """Since the last gap or jump."""

    def add(
        self,
        time_s: float,
        lat: float,
        lon: float,
        speed_mps: float | None = None,
        heading_deg: float | None = None,
    ) -> None:
        """A speed or heading that is missing comes from the last second's step."""
        fix, poses = checked_fix(lat, lon, speed_mps, heading_deg, time_s), self.poses
        if fix is None or not math.isfinite(time_s):
            return
        if poses and time_s == poses[-1].time_s:  # gpsd reports a cycle again as each sentence adds to it
            poses.pop()
        if poses and not 0 < time_s - poses[-1].time_s <= MAX_GAP_S:
            poses.clear()
        pose = self._pose(time_s, fix)
        if poses and math.isnan(poses[-1].speed_mps):
            poses[-1] = poses[-1]._replace(speed_mps=pose.speed_mps, heading_rad=pose.heading_rad)
        if poses and _is_jump(poses[-1], pose):
            poses.clear()
            pose = self._pose(time_s, fix)
        poses.append(pose)
        while poses[0].time_s < time_s - _KEPT_S:
            poses.popleft()

    def window(self) -> Array | None:
        """A batch of one. None while the track is too short, or if the car has stood all through it."""
        return window_of(self.poses)

    def places(self, answer: ArrayLike) -> list[tuple[float, float]]:
        """The latitude and longitude of each point of a path that was forecast from the newest `window`."""
        now = self.poses[-1]
        offsets = np.reshape(answer, (-1, 2)) @ _axes(now.heading_rad).T
        return [moved(now.place, east_m, north_m)[:2] for east_m, north_m in offsets.tolist()]

    def _pose(self, time_s: float, fix: Fix) -> Pose:
        speed_mps, heading_rad = math.nan, math.nan
        if self.poses:
            earlier = (pose for pose in reversed(self.poses) if time_s - pose.time_s >= _STEP_S)
            start = next(earlier, self.poses[0])
            east_m, north_m = offset_m(start.place, fix)
            speed_mps = math.hypot(east_m, north_m) / (time_s - start.time_s)
            heading_rad = math.atan2(east_m, north_m)
        speed_mps = speed_mps if fix.speed_mps is None else fix.speed_mps
        heading_rad = heading_rad if fix.heading_deg is None else math.radians(fix.heading_deg)
        if speed_mps < MOVING_MPS:
            heading_rad = self.poses[-1].heading_rad if self.poses else math.nan
        return Pose(time_s, fix, speed_mps, heading_rad)


def window_of(poses: Sequence[Pose]) -> Array | None:
    """It ends with the last pose, so nothing later shapes it."""
    if not poses or poses[-1].time_s - poses[0].time_s < PATH_HISTORY_S - SLACK_S:
        return None
    if math.isnan(poses[-1].heading_rad):
        return None
    x = seen_from(poses[-1], poses, np.arange(-PATH_HISTORY_S, 1))
    stays_put = not x[:, :2].any()  # as a `fixed:` position does, whatever its speed
    return None if stays_put or x[:, -1].max() < STANDING_MPS else x[None]


def seen_from(now: Pose, poses: Sequence[Pose], seconds: Array) -> Array:
    """For each of `seconds` after `now`: metres ahead, metres to the left, radians to the left, and m/s."""
    times_s = np.array([pose.time_s - now.time_s for pose in poses])
    places = np.array([offset_m(now.place, pose.place) for pose in poses]) @ _axes(now.heading_rad)
    speeds = np.array([pose.speed_mps for pose in poses])
    turns = np.array([now.heading_rad - pose.heading_rad for pose in poses])
    known = ~np.isnan(turns)
    turns = np.interp(times_s, times_s[known], np.unwrap(turns[known]))
    turns -= np.interp(0, times_s, turns)
    velocities = speeds[:, None] * np.column_stack([np.cos(turns), np.sin(turns)])

    # A cubic Hermite spline. Straight lines between a slow receiver's fixes would cut the corners.
    end = np.searchsorted(times_s, seconds).clip(1, len(poses) - 1)
    step_s = (times_s[end] - times_s[end - 1])[:, None]
    share = (seconds - times_s[end - 1])[:, None] / step_s
    chord = places[end] - places[end - 1]
    bend = (1 - share) * (velocities[end - 1] * step_s - chord) - share * (velocities[end] * step_s - chord)
    between = places[end - 1] + share * chord + share * (1 - share) * bend
    motion = [np.interp(seconds, times_s, values) for values in (turns, speeds)]
    return np.column_stack([between, *motion]).astype("<f4")


def _axes(heading_rad: float) -> Array:
    """Its columns point ahead and to the left, in east and north."""
    sin, cos = math.sin(heading_rad), math.cos(heading_rad)
    return np.array([[sin, -cos], [cos, sin]])


def _is_jump(before: Pose, pose: Pose) -> bool:
    east_m, north_m = offset_m(before.place, pose.place)
    for each in (before, pose):
        if not math.isnan(each.heading_rad):
            half_m = each.speed_mps * (pose.time_s - before.time_s) / 2
            east_m -= half_m * math.sin(each.heading_rad)
            north_m -= half_m * math.cos(each.heading_rad)
    return math.hypot(east_m, north_m) > MAX_JUMP_M or max(before.speed_mps, pose.speed_mps) > MAX_SPEED_MPS
