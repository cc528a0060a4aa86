"""Moves the cars, and with them their GNSS fixes, their radio neighbours and their coverage."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from fleetlink.protocol.events import Moved
from fleetlink.protocol.geo import Fix
from hw_tests.links.cellular import NO_COVERAGE
from hw_tests.links.coverage import Coverage
from hw_tests.links.radio import SharedChannel
from hw_tests.mobility.traffic import Traffic
from hw_tests.virtual.world import BENCH, World

STEP_S = 0.5  # about one shadowing length for two cars in town
STEPS_PER_FIX = 2  # most receivers give a fix a second
STEPS_PER_RECORD = 4

Service = Literal["gnss", "cellular", "radio"]


class Surroundings:
    def __init__(
        self, world: World, names: Sequence[str], traffic: Traffic, radio: SharedChannel, coverage: Coverage
    ) -> None:
        self.fixes: dict[str, Fix | None] = dict.fromkeys(names)
        """What each car's receiver says now."""
        self.traffic = traffic
        self._world = world
        self._names = names
        self._radio = radio
        self._coverage = coverage
        self._blocked = Counter[tuple[str, Service]]()
        self._steps = 0
        streets = [[traffic.map.fix(*point) for point in street.tolist()] for street in traffic.map.streets]
        world.record(BENCH, "streets", lines=[[_lat_lon(fix) for fix in street] for street in streets])
        world.clock.after(0, self._step)

    def block(self, name: str, service: Service, blocked: bool) -> None:
        """Blocks nest: the service is back when each has been lifted."""
        self._blocked[name, service] += 1 if blocked else -1
        self._update_links()

    def _step(self) -> None:
        self._update_links()
        if self._steps % STEPS_PER_FIX == 0:
            self._update_fixes()
        self._steps += 1
        self._world.clock.after(STEP_S, self._step)

    def _update_links(self) -> None:
        poses = self.traffic.at(self._world.clock.now_s)
        self._radio.move(poses, [name for (name, service) in +self._blocked if service == "radio"])
        for name, rates in zip(self._names, self._coverage.rates(poses), strict=True):
            self._world.cellular.modems[name].set_rates(
                NO_COVERAGE if self._blocked[name, "cellular"] else rates
            )

    def _update_fixes(self) -> None:
        world = self._world
        for name, pose in zip(self._names, self.traffic.at(world.clock.now_s).tolist(), strict=True):
            fix = self.traffic.map.fix(*pose)
            self.fixes[name] = None if self._blocked[name, "gnss"] else fix
            if name in world.cars:
                world.cars[name].set(Moved(self.fixes[name]))
            if self._steps % STEPS_PER_RECORD == 0:
                lat, lon = _lat_lon(fix)
                speed, heading = (None if value is None else round(value, 1) for value in fix[2:4])
                world.record(name, "position", lat=lat, lon=lon, speed_mps=speed, heading_deg=heading)


def _lat_lon(fix: Fix) -> tuple[float, float]:
    return round(fix.lat, 6), round(fix.lon, 6)
