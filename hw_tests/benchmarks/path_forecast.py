"""Does a fleet forecast a car's path better than each car alone, and than dead reckoning?"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import takewhile
from pathlib import Path

import numpy as np

from agent.samples.batch import Array, Batch, Skipped
from agent.samples.path import PathWindows
from agent.samples.readers.drives import fixes_in
from fleetlink.config.sources import PATH_HORIZON_S
from fleetlink.errors import UserError
from fleetlink.protocol.geo import Fix, distance_m
from hw_tests.benchmarks.forecasts import earlier_and_later, served_after
from hw_tests.datasets import in_order, joined
from hw_tests.mobility.sumo_drive import SumoDrive

PARKED_S = 300  # a longer gap starts a new drive
OTHER_VEHICLE_M = 60  # in one step of SUMO. The bench's car has then gone on to follow another vehicle
METHODS = {
    "holding": "holding speed and heading",
    "ctra": "constant turn rate and acceleration",
    "alone": "training alone",
    "fleet": "the fleet",
}
_STEPS_A_SECOND = 20

Split = tuple[list[Batch], dict[str, Batch]]
"""Each car's training samples, and the test samples by where they come from."""


def recorded(files: Iterable[Path], cars: int, validate: bool) -> Split:
    """The earlier drives are dealt to the cars in equal runs."""
    drives = [
        (file.name, drive)
        for file in files
        for drive in _drives(fixes_in(file, Skipped()), lambda a, b: _time_s(b) - _time_s(a) > PARKED_S)
    ]
    earlier, later = earlier_and_later(drives, validate)
    if sum(len(drive.y) for _, drive in earlier) < cars:
        raise UserError(f"too few drives to train on and test: {len(drives)}. Name more files.")
    tests = {name: joined(drive for of, drive in later if of == name) for name, _ in later}
    return in_order(joined(drive for _, drive in earlier), cars), tests


def simulated(config: Path, cars: int, duration_s: float, seed: int, validate: bool) -> Split:
    """Each car trains on its own earlier trips. All are tested on all the later ones."""
    ground, frames = SumoDrive(config.absolute(), cars, seed).start()
    with closing(frames):
        moments = list(takewhile(lambda moment: moment[0] < duration_s, frames))
    train, test = [], list[Batch]()
    for car in range(cars):
        fixes = (ground.fix(*poses[car].tolist())._replace(time_s=time_s) for time_s, poses in moments)
        trips = list(_drives(fixes, lambda a, b: distance_m(a, b) > OTHER_VEHICLE_M))
        earlier, later = earlier_and_later(trips, validate)
        if not earlier:
            raise UserError(f"a car made too few trips in {duration_s:g} s. Raise --duration.")
        train.append(joined(earlier))
        test += later
    return train, {config.name: joined(test)}


def _time_s(fix: Fix) -> float:
    return fix.time_s or 0


def _drives(fixes: Iterable[Fix], is_break: Callable[[Fix, Fix], bool]) -> Iterator[Batch]:
    windows, samples, before = PathWindows(), list[Batch](), None
    for fix in fixes:
        if before and is_break(before, fix):
            yield from [joined(samples)] if samples else []
            windows, samples = PathWindows(), []
        samples += windows.feed(fix, 0)
        before = fix
    yield from [joined(samples)] if samples else []


def dead_reckoning(x: Array, turns_and_accelerates: bool) -> Array:
    """At the last second's rates, or with both at zero. A car that brakes to a stop stays there."""
    turn_rate, acceleration = ((x[:, -1, 2:] - x[:, -2, 2:]) * turns_and_accelerates).T[:, :, None]
    times_s = (np.arange(PATH_HORIZON_S * _STEPS_A_SECOND) + 0.5) / _STEPS_A_SECOND
    speeds = np.maximum(0, x[:, -1, 3:] + acceleration * times_s)
    places = np.cumsum(speeds * np.exp(1j * turn_rate * times_s), 1) / _STEPS_A_SECOND
    each_second = places[:, _STEPS_A_SECOND - 1 :: _STEPS_A_SECOND]
    return np.stack([each_second.real, each_second.imag], 2).reshape(len(x), -1)


def misses_m(forecasts: list[Array], y: Array) -> list[float]:
    """The mean distance from the true place after each second, over the cars and the samples."""
    misses = (np.array(forecasts) - y).reshape(-1, PATH_HORIZON_S, 2)
    return [float(mean) for mean in np.linalg.norm(misses, axis=2).mean(0)]


def compare(split: Split, model: str, rounds: int, seed: int) -> dict[str, dict[str, list[float]]]:
    """By test set, then by method."""
    served, figures = served_after(model, "path", split[0], rounds, seed), {}
    for name, (x, y, _) in split[1].items():
        forecasts = {"holding": [dead_reckoning(x, False)], "ctra": [dead_reckoning(x, True)]}
        forecasts |= {method: [car.predict(x) for car in cars] for method, cars in served.items()}
        figures[name] = {method: misses_m(forecasts[method], y) for method in METHODS}
    return figures
