"""The six cars' drives, written as the NMEA logs that their agents replay."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from pynmeagps import GET, NMEAMessage

from fleetlink.protocol.geo import Fix, moved

START = Fix(44.4949, 11.3426)
DRIVE_S = 900  # longer than the demo takes on a slow machine
KNOTS_PER_MPS = 3600 / 1852


@dataclass(frozen=True)
class DemoCar:
    name: str
    start_m: float
    """East of the start, along a straight road."""
    speed_mps: float
    """Negative goes west."""
    catches_up_m: float = 0
    """What it gains on the others in the first minute."""
    modem: bool = True

    def east_m(self, time_s: float) -> float:
        weave_m = 8 * math.sin(time_s / 15 + self.start_m)
        return self.start_m + self.speed_mps * time_s + weave_m + self.catches_up_m * min(time_s / 60, 1)


CARS = (
    DemoCar("car1", 0, 14),
    DemoCar("car2", 35, 14),
    DemoCar("car3", 70, 14),
    DemoCar("car4", 100, 14, modem=False),
    DemoCar("car5", -600, 14, catches_up_m=560),
    DemoCar("car6", 1500, -12),
)


def write_log(car: DemoCar, path: Path, from_s: int = 0) -> None:
    with path.open("wb") as log:
        for second in range(from_s, DRIVE_S):
            fix = moved(START, car.east_m(second), 0)
            moment = datetime(2026, 6, 1, 12) + timedelta(seconds=second)
            eastward_mps = car.east_m(second + 0.5) - car.east_m(second - 0.5)
            sentence = NMEAMessage(
                "GP",
                "RMC",
                GET,
                time=moment.time(),
                date=moment.date(),
                status="A",
                posMode="A",
                lat=fix.lat,
                lon=fix.lon,
                spd=round(abs(eastward_mps) * KNOTS_PER_MPS, 2),
                cog=90.0 if eastward_mps > 0 else 270.0,
            )
            log.write(sentence.serialize())
