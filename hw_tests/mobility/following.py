"""A fleet of constant size on a road whose vehicles come and go."""

import itertools
import random
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from fleetlink.errors import UserError
from hw_tests.mobility.poses import SPEED, Frames


class Moment(NamedTuple):
    time_s: float
    vehicles: Collection[str]
    pose: Callable[[str], tuple[float, float, float, float]]
    """Valid until the next moment."""


Lap = Callable[[int], Iterator[Moment]]
"""The road's whole demand, for the nth time."""


def follow(lap: Lap, cars: int, seed: int, warm_up_s: float, source: str) -> Frames:
    """Each car follows one vehicle at a time. When the demand runs out, it starts again."""
    rng = random.Random(seed)
    elapsed_s = 0.0
    for number in itertools.count():
        followers = _Followers(cars, rng)
        begin_s = time_s = None
        for moment in _once_filled(lambda: lap(number), cars, warm_up_s, source):  # noqa: B023
            begin_s = moment.time_s if begin_s is None else begin_s
            time_s = moment.time_s - begin_s
            yield elapsed_s + time_s, followers.poses(moment)
        elapsed_s += (time_s or 0) + 1


def _once_filled(
    lap: Callable[[], Iterator[Moment]], cars: int, warm_up_s: float, source: str
) -> Iterator[Moment]:
    most, begin_s = 0, None
    moments = lap()
    for moment in moments:
        begin_s = moment.time_s if begin_s is None else begin_s
        most = max(most, len(moment.vehicles))
        if len(moment.vehicles) >= cars and moment.time_s - begin_s >= warm_up_s:
            yield moment
            yield from moments
            return
    if most < cars:
        advice = f"Set vehicles to {most} or fewer." if most else "Add some traffic."
        raise UserError(f"{source} has at most {most} vehicles on the road at once, not {cars}. {advice}")
    yield from _once_filled(lap, cars, 0, source)  # the demand is shorter than the warm-up


class _Followers:
    def __init__(self, cars: int, rng: random.Random) -> None:
        self._rng = rng
        self._followed: list[str | None] = [None] * cars
        self._poses = np.zeros((cars, 4))
        self._by_age: dict[str, None] = {}

    def poses(self, moment: Moment) -> np.ndarray:
        present = set(moment.vehicles)
        for gone in self._by_age.keys() - present:
            del self._by_age[gone]
        entered = sorted(present - self._by_age.keys())
        self._rng.shuffle(entered)
        self._by_age.update(dict.fromkeys(entered))

        # The newest vehicle has most of its trip ahead, so the fleet spreads as all traffic does.
        taken = set(self._followed)
        free = (vehicle for vehicle in reversed(self._by_age) if vehicle not in taken)
        for car, vehicle in enumerate(self._followed):
            if vehicle not in present:
                vehicle = self._followed[car] = next(free, None)
            if vehicle is None:
                self._poses[car, SPEED] = 0  # parked until a vehicle is free
            else:
                self._poses[car] = moment.pose(vehicle)
        return self._poses.copy()
