"""Where the cars were, thinned as the log is read, so that any drive fits in a page."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from epc_server.report.clusters import Roles, Stint
from epc_server.report.events import Entry
from fleetlink.protocol.geo import EARTH_RADIUS_M

MAX_POINTS = 300_000  # about 3 MB of the page
MAX_STREET_POINTS = 150_000
FINEST_S = 1.0

Point = tuple[float, float, float]
"""Time, latitude, longitude."""


class DriveMap:
    def __init__(self) -> None:
        self.tracks: defaultdict[str, list[Point]] = defaultdict(list)
        self.step_s = FINEST_S
        """A car keeps one position in each step."""
        self._streets: list[list[list[float]]] = []
        self._points = 0

    def on_streets(self, entry: Entry) -> None:
        self._streets = [line for line in entry["lines"] if len(line) > 1]

    def on_position(self, entry: Entry) -> None:
        point = float(entry["t"]), float(entry["lat"]), float(entry["lon"])
        self._points += self._extend(self.tracks[entry["node"]], point)
        if self._points > max(MAX_POINTS, 2 * len(self.tracks)):
            self.step_s *= 2
            tracks, self.tracks = self.tracks, defaultdict(list)
            self._points = sum(self._extend(self.tracks[name], p) for name in tracks for p in tracks[name])

    def for_map(self, roles: dict[str, Roles], start_s: float) -> dict[str, Any] | None:
        """Tenths of a second and whole metres, each as the difference from the one before."""
        if not self.tracks:
            return None
        _, lat, lon = next(iter(self.tracks.values()))[0]
        origin = round(lat, 2), round(lon, 2)
        cars = []
        for name, track in sorted(self.tracks.items()):
            points = np.array(track)
            stints = self._thinned(roles[name].stints) if name in roles else []
            cars.append(
                {
                    "name": name,
                    "track": _differences(
                        np.c_[(points[:, 0] - start_s) * 10, _metres(points[:, 1:], origin)]
                    ),
                    "roles": [[round(t - start_s, 1), role, head] for t, role, head in stints],
                }
            )
        longest_first = sorted(
            (_metres(np.array(line), origin) for line in self._streets),
            key=lambda line: -float(np.ptp(line, axis=0).sum()),
        )
        fitting = np.searchsorted(np.cumsum([len(line) for line in longest_first]), MAX_STREET_POINTS)
        streets = [_differences(line) for line in longest_first[:fitting]]
        return {"step_s": self.step_s, "origin": origin, "cars": cars, "streets": streets}

    def _extend(self, track: list[Point], point: Point) -> bool:
        due = not track or point[0] // self.step_s > track[-1][0] // self.step_s
        if due:
            track.append(point)
        return due

    def _thinned(self, stints: Sequence[Stint]) -> list[Stint]:
        """The last in each step, but never the end of the log in place of a role."""
        return [*{stint.t // self.step_s: stint for stint in stints[:-1]}.values(), *stints[-1:]]


def _metres(lat_lon: Any, origin: tuple[float, float]) -> Any:
    east_deg = ((lat_lon[:, 1] - origin[1] + 180) % 360 - 180) * math.cos(math.radians(origin[0]))
    return np.radians(np.c_[east_deg, lat_lon[:, 0] - origin[0]]) * EARTH_RADIUS_M


def _differences(rows: Any) -> list[int]:
    return list(np.diff(np.rint(rows).astype(int), axis=0, prepend=0).ravel().tolist())
