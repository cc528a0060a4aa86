"""The child process of `SumoDrive`. It runs ahead until the pipe is full, and ends when the pipe closes."""

import math
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path

import libsumo
import numpy as np

from fleetlink.errors import UserError
from fleetlink.protocol.geo import Fix
from hw_tests.mobility import roads
from hw_tests.mobility.following import Moment, follow
from hw_tests.mobility.poses import NOWHERE, Map
from hw_tests.mobility.sumo_drive import SumoDrive

WARM_UP_S = 120.0  # a city's vehicles start at its edges; by now they have crossed it
MAX_STREETS = 20_000  # keeps the report's map to a few megabytes
_UP_TO_ROOT = "../" * 64


class SumoSimulation:
    def __init__(self, drive: SumoDrive, scratch: Path) -> None:
        self._drive = drive
        config = drive.road
        if isinstance(config, str):
            config = roads.generate(config, drive.cars, drive.grid_m, drive.seed, scratch)
        # SUMO puts the prefix between an output's folder and its name, so this keeps the user's folder clean.
        prefix = f"{_UP_TO_ROOT}{scratch}/out-"
        self._options = ["-c", str(config), "--output-prefix", prefix, "--no-warnings", "--no-step-log"]
        self._options += ["--remote-port", "0"]  # a configuration made for TraCI would wait for a client
        libsumo.start(["sumo", *self._seeded(0)])
        self._fresh = True

        self._centre = np.mean(libsumo.simulation.getNetBoundary(), axis=0)
        lon, lat = libsumo.simulation.convertGeo(*self._centre)
        # Without a projection SUMO hands the metres back.
        shifted = libsumo.simulation.convertGeo(*(self._centre + 100))
        on_earth = math.dist(shifted, (lon, lat)) < 1
        ground = Map(Fix(lat, lon) if on_earth else NOWHERE)
        self._axes = np.eye(2)
        if on_earth:  # a projection's grid is turned against true north, and stretched
            ends = [libsumo.simulation.convertGeo(*(self._centre + 100 * axis)) for axis in np.eye(2)]
            self._axes = np.array([ground.metres(lat, lon) for lon, lat in ends]) / 100
        self._turn_deg = math.degrees(math.atan2(*self._axes[1]))
        lanes = [lane for lane in libsumo.lane.getIDList() if lane.endswith("_0") and lane[0] != ":"]
        streets = (self._to_map(np.array(libsumo.lane.getShape(lane))) for lane in lanes[:MAX_STREETS])
        self.map = ground._replace(streets=tuple(streets))

    def frames(self) -> Iterator[tuple[float, np.ndarray]]:
        drive = self._drive
        for time_s, poses in follow(self._lap, drive.cars, drive.seed, WARM_UP_S, str(drive.road)):
            poses[:, :2] = self._to_map(poses[:, :2])
            poses[:, 3] = (poses[:, 3] + self._turn_deg) % 360
            yield time_s, poses

    def _to_map(self, points: np.ndarray) -> np.ndarray:
        return np.asarray((points - self._centre) @ self._axes)

    def _seeded(self, lap: int) -> list[str]:
        return [*self._options, "--random", "false", "--seed", str((self._drive.seed + lap) % 2**31)]

    def _lap(self, number: int) -> Iterator[Moment]:
        if not self._fresh:
            libsumo.load(self._seeded(number))
        self._fresh = False
        simulation, vehicle = libsumo.simulation, libsumo.vehicle
        end_s = simulation.getEndTime() if simulation.getEndTime() >= 0 else math.inf

        def pose(name: str) -> tuple[float, float, float, float]:
            x, y = vehicle.getPosition(name)
            return x, y, vehicle.getSpeed(name), vehicle.getAngle(name)

        while simulation.getMinExpectedNumber() > 0 and simulation.getTime() < end_s:
            libsumo.simulationStep(simulation.getTime() + 1)
            yield Moment(simulation.getTime(), vehicle.getIDList(), pose)


def main() -> None:
    os.setpgrp()  # Ctrl-C is for the bench, which still needs traffic to stop cleanly
    with os.fdopen(int(sys.argv[1]), "wb") as pipe:
        try:
            simulation = SumoSimulation(pickle.load(sys.stdin.buffer), Path(sys.argv[2]))
            pickle.dump(simulation.map, pipe)
            for frame in simulation.frames():
                pickle.dump(frame, pipe)
        except UserError as error:
            pickle.dump(error, pipe)


if __name__ == "__main__":
    main()
