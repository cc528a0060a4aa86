"""Does a fleet forecast speed better than each car alone, and than holding the present speed?"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agent.samples import Batch
from agent.samples.speed import SpeedWindows
from agent.serving.inference import ServedModel
from fleetlearn.samples import Array
from fleetlink.errors import UserError
from hw_tests.benchmarks.forecasts import earlier_and_later, served_after
from hw_tests.datasets import joined

PARKED_S = 300  # a longer gap in the log starts a new trip
FEWEST_WINDOWS = 100


@dataclass(frozen=True)
class CarTrips:
    earlier: Batch
    later: Batch


def read_trips(file: Path) -> list[list[Batch]]:
    """Per car, in time order: the samples that its agent would have made on each trip."""
    if not file.is_file():
        raise UserError(f"there is no file {file}.")
    try:
        with np.load(file) as stored:
            vehicles, times_s, speeds = stored["vehicle"], stored["t"], stored["speed"]
    except (KeyError, ValueError, TypeError, EOFError):
        raise UserError(f"{file} is not an .npz file with vehicle, t and speed (in m/s).") from None
    cars = []
    for vehicle in np.unique(vehicles):
        rows = np.flatnonzero(vehicles == vehicle)
        rows = rows[np.argsort(times_s[rows], kind="stable")]
        trips = np.split(rows, np.flatnonzero(np.diff(times_s[rows]) > PARKED_S) + 1)
        cars.append([windows for trip in trips if (windows := _windows(times_s[trip], speeds[trip]))])
    return cars


def _windows(times_s: Array, speeds: Array) -> Batch | None:
    cutter = SpeedWindows()
    fixes = zip(times_s.tolist(), speeds.tolist(), strict=True)
    return _joined([made for fix in fixes for made in cutter.feed_speed(*fix)])


def _joined(pieces: Sequence[Batch]) -> Batch | None:
    return joined(pieces) if pieces else None


def split_by_time(fleet: list[list[Batch]], validate: bool, most: int | None) -> list[CarTrips]:
    """Leaves out cars with too little on either side."""
    cars = []
    for trips in fleet:
        earlier, later = map(_joined, earlier_and_later(trips, validate))
        if earlier and later and min(len(earlier.y), len(later.y)) >= FEWEST_WINDOWS:
            cars.append(CarTrips(Batch(*(each[:most] for each in earlier)), later))
    return cars


def _error_mps(served: ServedModel, car: CarTrips) -> float:
    return float(np.abs(served.predict(car.later.x) - car.later.y).mean())


def compare(cars: list[CarTrips], rounds: int, seed: int) -> dict[str, float]:
    holding = np.array([np.abs(car.later.y - car.later.x[:, -1:]).mean() for car in cars])
    served = served_after("vision", "speed", [car.earlier for car in cars], rounds, seed)
    alone, fleet = (np.array(list(map(_error_mps, served[method], cars))) for method in ("alone", "fleet"))
    return {
        "cars": len(cars),
        "rounds": rounds,
        "holding_mps": float(holding.mean()),
        "alone_mps": float(alone.mean()),
        "fleet_mps": float(fleet.mean()),
        "cars_better_than_holding": int((fleet < holding).sum()),
        "cars_better_than_alone": int((fleet < alone).sum()),
    }
