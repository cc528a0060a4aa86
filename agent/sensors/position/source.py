"""What all position sources share: going stale, reopening, and distrust of a heading at a standstill."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fleetlink.protocol.geo import Fix

STALE_AFTER_S = 5.0  # the slowest receivers report every 2 s, and one report may be garbled
REOPEN_AFTER_S = 1.0
MOVING_MPS = 0.5  # a parked receiver reports up to about 0.3 m/s, in any direction


class NoFix(str):
    """Why a source that still answers has no position."""


Reports = AsyncGenerator[Fix | NoFix, None]


class PositionSource(ABC):
    is_off = False
    is_searching = False
    """It hears a receiver, and has not yet found its baud rate."""

    def __init__(self, name: str, stale_after_s: float) -> None:
        self.name = name
        """It starts `problem`, which reaches the EPC, so neither may hold a place."""
        self.stale_after_s = stale_after_s
        self.problem: str | None = f"{name}: no position yet"
        """Why there is no position, in plain words. None while there is one."""

    @abstractmethod
    def _reports(self) -> Reports:
        """Opens the source and reads it until it closes. May raise OSError."""

    async def fixes(self) -> AsyncGenerator[Fix | None, None]:
        """Each new fix, and None each time the reason for having none changes. Never ends."""
        while True:
            async with aclosing(self._until_closed()) as reports:
                async for report in reports:
                    if isinstance(report, Fix):
                        self.problem = None
                        yield report
                    elif self.problem != (problem := f"{self.name}: {report}"):
                        self.problem = problem
                        yield None
            await asyncio.sleep(min(REOPEN_AFTER_S, self.stale_after_s))

    async def _until_closed(self) -> Reports:
        cause = f"no new position for {self.stale_after_s:g} s"
        try:
            async with aclosing(self._reports()) as reports:
                while (report := await _next_within(reports, self.stale_after_s)) is not None:
                    yield report
        except StopAsyncIteration:
            cause = "it closed the connection"
        except OSError as error:
            # asyncio and pyserial bury the system's own words among their internals.
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        yield NoFix(cause)


async def _next_within(reports: Reports, timeout_s: float) -> Fix | NoFix | None:
    # Not asyncio.wait_for: before Python 3.12 it can swallow a cancellation, and the daemon would not stop.
    step = asyncio.ensure_future(anext(reports))
    try:
        in_time, _ = await asyncio.wait([step], timeout=timeout_s)
    finally:
        if step.cancel():
            await asyncio.wait([step])
    return step.result() if in_time else None


class Compass:
    """A receiver's heading is noise at a standstill, so the last one taken while moving stands in."""

    def __init__(self) -> None:
        self._heading_deg: float | None = None

    def steady(self, fix: Fix) -> Fix:
        if fix.speed_mps is not None and fix.speed_mps < MOVING_MPS:
            return fix._replace(heading_deg=self._heading_deg)
        if fix.speed_mps is not None:
            self._heading_deg = fix.heading_deg
        return fix


class Repeats:
    """A frozen receiver repeats its last fix, time included, also after the source has been reopened."""

    def __init__(self) -> None:
        self._recent: deque[Fix] = deque(maxlen=8)  # gpsd reports a cycle again as each sentence adds to it

    def is_new(self, fix: Fix) -> bool:
        if fix.time_s is not None and fix in self._recent:
            return False
        self._recent.append(fix)
        return True


def checked_fix(
    lat: float, lon: float, speed_mps: float | None, heading_deg: float | None, time_s: float | None
) -> Fix | None:
    """None for a place that is not on Earth. A speed or heading that cannot be becomes unknown."""
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        return None
    speed_known = speed_mps is not None and 0 <= speed_mps < 515  # civil receivers stop at 1,000 knots
    heading = heading_deg % 360 if heading_deg is not None and abs(heading_deg) <= 360 else None
    return Fix(lat, lon, speed_mps if speed_known else None, heading, time_s)


def track_line(fix: Fix) -> dict[str, float | None]:
    """A fix as `track --json` and `status --json` show it."""
    return {"lat": fix.lat, "lon": fix.lon, "speed_mps": fix.speed_mps, "heading_deg": fix.heading_deg}
