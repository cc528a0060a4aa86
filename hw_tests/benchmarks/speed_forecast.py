"""Does a fleet forecast speed better than each car alone, and than holding the present speed?"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

from agent.samples import Batch
from agent.samples.speed import SpeedWindows
from agent.serving.inference import ServedModel
from fleetlearn.samples import Array
from fleetlink.errors import UserError
from fleetlink.io.cli import json_option
from fleetlink.io.extras import naming_extra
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


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--rounds", type=click.IntRange(min=1), default=40, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=1, show_default=True)
@click.option("--windows", type=click.IntRange(min=1), help="Train on only each car's first windows.")
@click.option("--validate", is_flag=True, help="Leave the later trips unseen, for tuning.")
@json_option
@naming_extra("bench")
def command(file: Path, rounds: int, seed: int, windows: int | None, validate: bool, as_json: bool) -> None:
    """Forecast speed 5 s ahead, trained on each car's earlier trips and tested on its later ones.

    FILE is an .npz with a row per fix: vehicle, t (seconds) and speed (m/s).
    """
    cars = split_by_time(read_trips(file), validate, windows)
    if len(cars) < 2:
        raise UserError(
            f"{file} has fewer than two cars with {FEWEST_WINDOWS} windows on both sides of the split."
        )
    figures = compare(cars, rounds, seed)
    if as_json:
        click.echo(json.dumps(figures))
        return
    click.echo(f"Mean absolute error over {len(cars)} cars, after {rounds} rounds:")
    for method, label in [
        ("holding", "holding the speed"),
        ("alone", "training alone"),
        ("fleet", "the fleet"),
    ]:
        beaten = figures.get(f"cars_better_than_{method}")
        note = "" if beaten is None else f"  (the fleet is better on {beaten} cars)"
        click.echo(f"  {label:<18}{figures[f'{method}_mps']:.3f} m/s{note}")
