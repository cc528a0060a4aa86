"""An NMEA receiver on a serial port."""

import asyncio
import itertools
import termios
from pathlib import Path

from agent.sensors.position.source import Compass, NoFix, PositionSource, Repeats, Reports

BAUD_RATES = (9600, 4800, 38400, 115200, 57600, 19200, 230400, 460800)  # the commonest first
STABLE_NAMES = Path("/dev/serial/by-id")


class SerialReceiver(PositionSource):
    def __init__(self, name: str, stale_after_s: float, device: Path, baud: int | None) -> None:
        super().__init__(name, stale_after_s)
        self._device = device
        self._stable_name: Path | None = None
        self._rates = itertools.cycle([baud] if baud else BAUD_RATES)
        self._baud = next(self._rates)
        self._compass = Compass()
        self._repeats = Repeats()

    async def _reports(self) -> Reports:
        import serial

        from agent.sensors.position.nmea import NmeaStream

        # A USB receiver that is plugged in again may get another ttyUSB number, but keeps udev's name.
        device = self._stable_name if self._stable_name and self._stable_name.exists() else self._device
        self.is_searching = False
        try:
            port = serial.Serial(str(device), self._baud, timeout=0)
        except (ValueError, termios.error) as error:
            raise OSError(f"cannot be set to {self._baud} baud: {error}") from None
        stream, loop, readable = NmeaStream(), asyncio.get_running_loop(), asyncio.Event()
        understood = False
        with port:
            loop.add_reader(port.fileno(), readable.set)
            try:
                while True:
                    await readable.wait()
                    readable.clear()
                    self.is_searching = not understood
                    for fix in stream.feed(port.read(4096)):
                        self.is_searching = False
                        if not understood:
                            understood, self._stable_name = True, _stable_name(device)
                        if fix is None:
                            yield NoFix("the receiver has no fix")
                        elif self._repeats.is_new(fix):
                            yield self._compass.steady(fix)
            except serial.SerialException:
                self.is_searching = False
                raise OSError("the receiver was unplugged, or another program reads it") from None
            finally:
                loop.remove_reader(port.fileno())
                if not understood:
                    self._baud = next(self._rates)


def _stable_name(device: Path) -> Path | None:
    return next((link for link in STABLE_NAMES.glob("*") if link.resolve() == device.resolve()), None)
