"""Recorded drives: one NMEA or GPX file a car."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agent.sensors.position import read_track
from fleetlink.protocol.geo import Fix
from hw_tests.mobility.poses import HEADING, SPEED, Floats, Frames, Map

LONGEST_GAP_S = 60.0  # after this the recorder was off, and nobody knows the way between the two fixes


@dataclass(frozen=True)
class TrackDrive:
    files: tuple[Path, ...]

    def start(self) -> tuple[Map, Frames]:
        """Drives that were recorded together keep their timing. Others all start at once."""
        recorded = [list(read_track(path, fill_s=1.0)) for path in self.files]
        ground = Map(Fix(recorded[0][0].lat, recorded[0][0].lon))
        tracks = [_Track(fixes, ground) for fixes in recorded]
        first_s = min(track.times[0] for track in tracks)
        together = max(track.times[0] for track in tracks) < min(track.times[-1] for track in tracks)
        for track in tracks:
            track.times -= first_s if together else track.times[0]
        return ground._replace(streets=tuple(track.poses[::5, :2] for track in tracks)), _frames(tracks)


class _Track:
    def __init__(self, fixes: list[Fix], ground: Map) -> None:
        times = [fixes[0].time_s or 0.0]
        for before, fix in itertools.pairwise(fixes):
            step_s = 0.0 if before.time_s is None or fix.time_s is None else fix.time_s - before.time_s
            times.append(times[-1] + (step_s if step_s > 0 else 1.0))
        self.times = np.array(times)
        rows = [(*ground.metres(fix.lat, fix.lon), fix.speed_mps, fix.heading_deg) for fix in fixes]
        self.poses = np.array(rows, dtype=float)

    def at(self, time_s: float) -> Floats:
        """Before, after and between its recordings the car is parked."""
        after = int(np.searchsorted(self.times, time_s, side="right"))
        before = max(after - 1, 0)
        pose: Floats = self.poses[before].copy()
        if 0 < after < len(self.times) and self.times[after] - self.times[before] <= LONGEST_GAP_S:
            share = (time_s - self.times[before]) / (self.times[after] - self.times[before])
            pose[:2] += share * (self.poses[after, :2] - pose[:2])
        elif time_s != self.times[before]:
            pose[SPEED], pose[HEADING] = 0, math.nan
        return pose


def _frames(tracks: list[_Track]) -> Frames:
    lap_s = math.floor(max(track.times[-1] for track in tracks)) + 1
    for second in itertools.count():
        yield second, np.array([track.at(second % lap_s) for track in tracks])
