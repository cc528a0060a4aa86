"""Scores versions while the run goes on, and logs the figures."""

from collections.abc import Callable
from pathlib import Path

from fleetlink.weights.layout import Parts
from hw_tests.learning import mapped_samples
from hw_tests.learning.scoring import Scored, mean_of
from hw_tests.learning.trainers import Trainers
from hw_tests.learning.workers import Pending


class Scoreboard:
    def __init__(
        self, trainers: Trainers, record: Callable[..., None], every: int, first: int, alone: bool = False
    ) -> None:
        """`every` is the rounds between two points of the curves after the `first` rounds; 0 draws none."""
        self._trainers = trainers
        self._record = record
        self._every = every
        self._first = first
        self._event = "test_alone" if alone else "test"
        self._round = 0
        self._pending: dict[str, Pending[dict[str, Scored]]] = {}

    def new_version(self, round: int, shared: Parts) -> None:
        """Its figures are logged a version later, so that no worker waits for them."""
        if self._every and (round <= self._first or round % self._every == 0):
            self._collect(final=False)
            self._round, self._pending = round, self._trainers.start_scoring(shared, mapped_samples.CURVE)

    def finish(self, round: int, shared: Parts, served: Path | None = None) -> None:
        """`served` gets the models."""
        self._collect(final=False)
        self._round, self._pending = round, self._trainers.start_scoring(shared, mapped_samples.TEST)
        self._collect(final=True)
        for task, cars in self._trainers.save_served(served, round, shared).items() if served else ():
            self._record("model_saved", task=task, cars=cars)

    def at_fault_end(self, round: int, shared: Parts) -> None:
        self._log("test_fault_end", self._trainers.start_scoring(shared, mapped_samples.TEST), round=round)

    def _collect(self, final: bool) -> None:
        self._log(self._event, self._pending, round=self._round, final=final)
        self._pending = {}

    def _log(self, event: str, scoring: dict[str, Pending[dict[str, Scored]]], **fields: object) -> None:
        for task, pending in scoring.items():
            cars = pending.result()
            learners = [each for each in cars.values() if each.has_samples]
            others = [each.figures for each in cars.values() if not each.has_samples]
            more = {
                "by_class": mean_of([each.by_class for each in learners]),
                "without_data": mean_of(others) if others else {},
                "cars_in_mean": len(learners) if others else None,
            }
            self._record(
                event,
                task=task,
                **fields,
                **mean_of([each.figures for each in learners]),
                cars={car: each.figures for car, each in cars.items()},
                **{key: mean for key, mean in more.items() if mean},
            )
