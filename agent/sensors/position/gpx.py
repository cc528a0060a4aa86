"""GPX tracks. Most have no speed or heading, so those come from the step since the point before."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timezone
from itertools import groupby
from pathlib import Path

import gpxpy
import gpxpy.gpx

from agent.sensors.position.source import checked_fix
from fleetlink.errors import UserError
from fleetlink.protocol.geo import Fix, distance_m

MAX_GPX_BYTES = 32 << 20  # three days at a point a second; gpxpy holds the whole file in memory
MAX_STEP_S = 60.0  # loggers thin out their points, but a longer gap is a break in the drive
MAX_CAR_MPS = 100.0  # a faster step is a jump of the receiver


def read_gpx(path: Path, fill_s: float | None = None) -> Iterator[Fix]:
    """With `fill_s`, points are added along each step, so that none is much longer than that."""
    if path.stat().st_size > MAX_GPX_BYTES:
        raise UserError(f"{path} is larger than {MAX_GPX_BYTES >> 20} MiB. Split the track.")
    try:
        gpx = gpxpy.parse(_closed(path.read_text(encoding="utf-8-sig", errors="replace").lstrip()))
    except (gpxpy.gpx.GPXException, ValueError) as error:
        raise UserError(f"{path} is not valid GPX: {error}") from None
    for segment in (segment for track in gpx.tracks for segment in track.segments):
        before: Fix | None = None
        for fix in _within_seconds(filter(None, map(_fix, segment.points))):
            if before and (step_s := _step_s(before, fix)):
                fix = _with_motion(before, fix, step_s)
                if fill_s:
                    yield from _between(before, fix, step_s, round(step_s / fill_s))
            yield fix
            before = fix


def _closed(text: str) -> str:
    """A logger that loses its power leaves the track open, after half a point or NULs."""
    text = text.replace("\0", "")
    points, end, rest = text.rpartition("</trkpt>")
    return f"{points}{end}</trkseg></trk></gpx>" if end and "</gpx>" not in rest else text


def _fix(point: gpxpy.gpx.GPXTrackPoint) -> Fix | None:
    when = point.time
    time_s = when.replace(tzinfo=when.tzinfo or timezone.utc).timestamp() if when else None
    speed_mps = _extension(point, "speed") if point.speed is None else point.speed
    heading_deg = _extension(point, "course", "bearing", "heading") if point.course is None else point.course
    return checked_fix(point.latitude, point.longitude, speed_mps, heading_deg, time_s)


def _extension(point: gpxpy.gpx.GPXTrackPoint, *names: str) -> float | None:
    """GPX 1.1 has no speed or course, so each maker keeps them in a namespace of its own."""
    for element in (inner for extension in point.extensions for inner in extension.iter()):
        if str(element.tag).rpartition("}")[2].lower() in names:
            with suppress(ValueError):
                return float(element.text or "")
    return None


def _within_seconds(fixes: Iterable[Fix]) -> Iterator[Fix]:
    """Spreads the points that share a whole second over it. Exact repeats are dropped."""
    distinct = (fix for fix, _ in groupby(fixes))
    seconds = [list(same) for _, same in groupby(distinct, key=lambda fix: fix.time_s)]
    counts = {same[0].time_s: len(same) for same in seconds}
    for same in seconds:
        time_s = same[0].time_s
        if time_s is None or time_s % 1:
            yield from same
            continue
        before, after = counts.get(time_s - 1), counts.get(time_s + 1)
        # A recording starts and ends within a second, so there the neighbour gives the rate.
        rate = len(same) if before and after else max(len(same), before or after or 0)
        first = rate - len(same) if after and not before else 0
        yield from (fix._replace(time_s=time_s + place / rate) for place, fix in enumerate(same, first))


def _step_s(before: Fix, fix: Fix) -> float | None:
    """None unless a car drove from one to the other."""
    if before.time_s is None or fix.time_s is None:
        return None
    step_s = fix.time_s - before.time_s
    return step_s if 0 < step_s <= MAX_STEP_S and distance_m(before, fix) <= step_s * MAX_CAR_MPS else None


def _with_motion(before: Fix, fix: Fix, step_s: float) -> Fix:
    if fix.speed_mps is None:
        fix = fix._replace(speed_mps=distance_m(before, fix) / step_s)
    if fix.heading_deg is None and fix[:2] != before[:2]:
        east = _wrapped(fix.lon - before.lon) * math.cos(math.radians(fix.lat))
        fix = fix._replace(heading_deg=math.degrees(math.atan2(east, fix.lat - before.lat)) % 360)
    return fix


def _between(before: Fix, fix: Fix, step_s: float, parts: int) -> Iterator[Fix]:
    for share in (part / parts for part in range(1, parts)):
        yield fix._replace(
            lat=before.lat + share * (fix.lat - before.lat),
            lon=_wrapped(before.lon + share * _wrapped(fix.lon - before.lon)),
            time_s=(before.time_s or 0) + share * step_s,
        )


def _wrapped(lon: float) -> float:
    return (lon + 180) % 360 - 180
