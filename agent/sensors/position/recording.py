"""Recorded drives: read at once, or replayed in real time."""

import asyncio
import codecs
from collections.abc import Iterator
from pathlib import Path

from agent.sensors.position.source import Compass, NoFix, PositionSource, Reports
from fleetlink.errors import UserError
from fleetlink.protocol.geo import Fix

_CHUNK_BYTES = 1 << 16
UNTIMED_STEP_S = 1.0
MAX_GAP_S = 6 * 3600  # a longer one is a receiver that corrected its date


def read_track(path: Path | str, fill_s: float | None = None) -> Iterator[Fix]:
    """The fixes of an NMEA or GPX file. `fill_s` fills in a thinned-out GPX track to that interval.

    Raises UserError if there are none. `time_s` is None only where the file gives no time.
    """
    path, compass, found = Path(path), Compass(), False
    try:
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is not a file. Name an NMEA or GPX file, or use serial: for a receiver.")
        for fix in _read_gpx(path, fill_s) if _is_xml(path) else _read_nmea(path):
            found = True
            yield compass.steady(fix)
    except OSError as error:
        raise UserError(f"cannot read the recorded drive {path}: {error.strerror}") from None
    if not found:
        raise UserError(
            f"{path} holds no position. Expected NMEA sentences with a fix (RMC, GGA, GNS or GLL) "
            "or GPX track points, as ASCII or UTF-8 text."
        )


def _is_xml(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1024).removeprefix(codecs.BOM_UTF8).lstrip()
    return start.startswith((b"<?xml", b"<gpx", b"<!--"))


def _read_gpx(path: Path, fill_s: float | None) -> Iterator[Fix]:
    from agent.sensors.position.gpx import read_gpx

    return read_gpx(path, fill_s)


def _read_nmea(path: Path) -> Iterator[Fix]:
    from agent.sensors.position.nmea import NmeaStream, first_midnight_s

    with path.open("rb") as file:
        stream = NmeaStream(first_midnight_s(file.read(_CHUNK_BYTES)))
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            yield from filter(None, stream.feed(chunk))
    yield from filter(None, stream.finish())


class Replay(PositionSource):
    """Keeps the recording's own pace, gaps included, and starts again at its end."""

    def __init__(self, name: str, stale_after_s: float, path: Path) -> None:
        super().__init__(name, stale_after_s)
        self.path = path
        next(read_track(path))

    async def _reports(self) -> Reports:
        clock = asyncio.get_running_loop().time
        due_s = clock()  # absolute, so that delays do not add up
        before: Fix | None = None
        try:
            while True:
                for fix in read_track(self.path, fill_s=1.0):
                    due_s += _pause_s(before, fix) if before else 0
                    stale_at_s = clock() + self.stale_after_s * 0.9
                    while due_s > stale_at_s:
                        await asyncio.sleep(stale_at_s - clock())
                        yield NoFix("the recording has a gap here")
                        stale_at_s = clock() + self.stale_after_s * 0.9
                    await asyncio.sleep(due_s - clock())
                    yield fix
                    before = fix
        except UserError:  # its text may quote a place, from the file's name or content
            raise OSError("the recording is gone or damaged") from None


def _pause_s(before: Fix, fix: Fix) -> float:
    if before.time_s is None or fix.time_s is None or not 0 < fix.time_s - before.time_s <= MAX_GAP_S:
        return UNTIMED_STEP_S
    return fix.time_s - before.time_s
