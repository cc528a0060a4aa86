"""From the text of `position.source` to a source."""

import asyncio
from pathlib import Path
from urllib.parse import urlsplit

from agent.sensors.position.gpsd import GPSD_PORT, Gpsd
from agent.sensors.position.recording import Replay
from agent.sensors.position.serial_port import SerialReceiver
from agent.sensors.position.source import STALE_AFTER_S, NoFix, PositionSource, Reports, checked_fix
from fleetlink.config.settings import Positive, Section
from fleetlink.errors import UserError
from fleetlink.protocol.geo import Fix

FORMS = "gpsd://HOST:PORT, serial:DEVICE[,BAUD], replay:FILE, fixed:LAT,LON[,SPEED_MPS,HEADING] or off"


class PositionSettings(Section, frozen=True):
    source: str = "off"
    """`gpsd://HOST:PORT`, `serial:DEVICE[,BAUD]`, `replay:FILE` (NMEA or GPX),
    `fixed:LAT,LON[,SPEED_MPS,HEADING]` or `off`. Without a position a car learns, but joins no cluster."""
    stale_after_s: Positive = STALE_AFTER_S
    """After this long without a report the position is unknown, and the source is reopened."""


class Fixed(PositionSource):
    """Says the same for ever: one place, or that there is none."""

    def __init__(self, name: str, stale_after_s: float, report: Fix | NoFix) -> None:
        super().__init__(name, stale_after_s)
        self.report = report
        self.is_off = isinstance(report, NoFix)

    async def _reports(self) -> Reports:
        while True:
            yield self.report
            await asyncio.sleep(min(1.0, self.stale_after_s / 2))


def open_source(text: str, stale_after_s: float = STALE_AFTER_S) -> PositionSource:
    """Checks the text, and a replay's file. A receiver may still be absent: it is waited for."""
    text = text.strip()
    kind, _, rest = (part.strip() for part in text.partition(":"))
    try:
        match kind.lower():
            case "" | "off" | "none" if not rest:
                return Fixed("position.source", stale_after_s, NoFix("none is set"))
            case "fixed":
                return Fixed("fixed", stale_after_s, _fixed_point(rest))
            case "replay" if rest:
                return Replay("replay", stale_after_s, Path(rest).expanduser().absolute())
            case "gpsd":
                return Gpsd(text, stale_after_s, *_address(rest))
            case "serial" if rest:
                return SerialReceiver(text, stale_after_s, *_device(rest))
            case _:
                raise ValueError(f"expected {FORMS}")
    except ValueError as error:
        raise UserError(f"position.source = {text!r}: {error}") from None


def _fixed_point(text: str) -> Fix:
    try:
        numbers = [float(part) for part in text.replace("−", "-").split(",")]
    except ValueError:
        numbers = []
    if not 2 <= len(numbers) <= 4:
        raise ValueError("expected fixed:LAT,LON[,SPEED_MPS,HEADING], such as fixed:44.49,11.34,13.9,90")
    speed_mps, heading_deg = [*numbers[2:], None, None][:2]
    fix = checked_fix(numbers[0], numbers[1], speed_mps, heading_deg, None)
    if fix is None:
        raise ValueError("the latitude must be from -90 to 90, and the longitude from -180 to 180")
    if speed_mps is not None and fix.speed_mps is None:
        raise ValueError("the speed must be from 0 to 500 m/s")
    if heading_deg is not None and fix.heading_deg is None:
        raise ValueError("the heading must be from 0 to 360 degrees")
    return fix


def _address(text: str) -> tuple[str, int]:
    try:
        url = urlsplit("//" + text.removeprefix("//"))
        host, port = url.hostname or "127.0.0.1", url.port
        host.encode("idna")  # the resolver would raise this later, for a name such as "a..b"
        if port != 0 and not (url.path.strip("/") or url.query or url.username):
            return host, port or GPSD_PORT
    except ValueError:
        pass
    raise ValueError(f"expected gpsd://HOST:PORT, such as gpsd://127.0.0.1:{GPSD_PORT}")


def _device(text: str) -> tuple[Path, int | None]:
    device, comma, baud = (part.strip() for part in text.partition(","))
    if not device or (comma and not (baud.isdecimal() and 300 <= int(baud) <= 4_000_000)):
        raise ValueError("expected serial:DEVICE[,BAUD], such as serial:/dev/ttyACM0,9600")
    return Path(device).absolute(), int(baud) if comma else None
