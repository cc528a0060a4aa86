"""A client of gpsd's JSON protocol (gpsd_json(5))."""

import asyncio
from datetime import datetime

import msgspec

from agent.sensors.position.source import Compass, NoFix, PositionSource, Repeats, Reports, checked_fix
from fleetlink.protocol.geo import Fix

GPSD_PORT = 2947
_WATCH = b'?WATCH={"enable":true,"json":true};\n'
_MODE_2D = 2


class _Report(msgspec.Struct):
    kind: str = msgspec.field(name="class")
    device: str = ""
    mode: int = 0
    time: datetime | None = None
    lat: float | None = None
    lon: float | None = None
    speed: float | None = None
    track: float | None = None

    def fix(self) -> Fix | None:
        if self.mode < _MODE_2D or self.lat is None or self.lon is None:
            return None
        time_s = self.time.timestamp() if self.time else None
        return checked_fix(self.lat, self.lon, self.speed, self.track, time_s)


class Gpsd(PositionSource):
    def __init__(self, name: str, stale_after_s: float, host: str, port: int) -> None:
        super().__init__(name, stale_after_s)
        self._address = host, port
        self._compass = Compass()
        self._repeats = Repeats()

    async def _reports(self) -> Reports:
        reader, writer = await asyncio.open_connection(*self._address)
        followed: str | None = None  # gpsd may have several receivers; they must not take turns
        try:
            writer.write(_WATCH)
            while not reader.at_eof():
                try:
                    report = msgspec.json.decode(await reader.readline(), type=_Report)
                except (ValueError, msgspec.DecodeError, RecursionError):  # too long, or not a report
                    continue
                if report.kind != "TPV" or followed not in (None, report.device):
                    continue
                if report.mode >= _MODE_2D and report.lat is None:
                    continue  # one sentence of a cycle, which says nothing of the place
                fix = report.fix()
                followed = report.device if fix else None
                if fix is None:
                    yield NoFix("the receiver has no fix")
                elif self._repeats.is_new(fix):
                    yield self._compass.steady(fix)
        finally:
            writer.close()
