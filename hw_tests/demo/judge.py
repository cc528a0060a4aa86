"""Scores what the cars serve on test data that none of them has, beside the same cars training alone."""

import os
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from agent import Predictor
from agent.samples import Batch
from agent.trainer.inputs import JobInputs
from agent.trainer.jobs import CarState
from fleetlearn.samples import ArraySamples, spread
from fleetlearn.tasks import kind_of
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.jobs import TrainJob
from fleetlink.protocol.policy import Policy
from hw_tests.datasets.splits import with_holdout
from hw_tests.learning.methods import Alone
from hw_tests.learning.scoring import Figures, accuracies, score_cars

LIVE_SAMPLES = 500  # while the fleet runs; the summary uses the whole test set
_BATCH = 100


@dataclass(frozen=True)
class Scores:
    round: int
    """The newest that a car serves."""
    tasks: dict[str, Figures]


class Judge:
    def __init__(
        self,
        policy: Policy,
        units: Mapping[str, UnitFolder],
        cars: Mapping[str, Mapping[str, Batch]],
        tests: Mapping[str, Batch],
    ) -> None:
        self._policy = policy
        self._units = units
        self._cars = cars
        self._alone = Alone(policy.model)
        self._layout, self._first = self._alone.initial()
        self._splits = {
            name: {task: with_holdout(each) for task, each in car.items()} for name, car in cars.items()
        }
        self._tests = {task: ArraySamples(test.x, test.y) for task, test in tests.items()}
        self._kept_alone = dict.fromkeys(cars, CarState())
        self._rounds_alone = 0

    def fleet(self, whole: bool = False) -> Scores:
        rounds, tasks = [0], {}
        for task, test in self._tests.items():
            test, cars = test if whole else spread(test, LIVE_SAMPLES), []
            for name in self._owners(task):
                with Predictor(self._units[name].path, task) as predictor:
                    served = predictor.model
                batches = (test.x[start : start + _BATCH] for start in range(0, len(test), _BATCH))
                answers = np.concatenate([served.predict(batch).argmax(1) for batch in batches])
                counts = kind_of(self._policy.model.tasks[task]).class_counts(self._cars[name][task].y)
                cars.append(accuracies(answers, test.y, counts))
                rounds.append(served.round)
            tasks[task] = _mean(cars)
        return Scores(max(rounds), tasks)

    def train_alone(self, rounds: int) -> None:
        """Each car by itself, up to the same number of rounds."""
        for step in range(self._rounds_alone, rounds):
            job = TrainJob(
                step, step, 0, self._policy.model, self._policy.settings.training, self._layout, self._first
            )
            for index, (name, splits) in enumerate(self._splits.items()):
                samples, holdout = (
                    {task: ArraySamples(*split[side][:2]) for task, split in splits.items()}
                    for side in (0, 1)
                )
                inputs = JobInputs(samples, holdout, step * len(self._cars) + index, os.urandom)
                self._kept_alone[name] = self._alone.train(job, self._kept_alone[name], inputs)[1]
            self._rounds_alone = step + 1

    def alone(self, rounds: int) -> Scores:
        self.train_alone(rounds)
        tasks = {}
        for task, test in self._tests.items():
            cars = [
                self._alone.serves(task, self._first, self._kept_alone[name]) for name in self._owners(task)
            ]
            tasks[task] = _mean([each.figures for each in score_cars(self._policy.model, task, cars, test)])
        return Scores(rounds, tasks)

    def _owners(self, task: str) -> list[str]:
        return [name for name, samples in self._cars.items() if task in samples]


def _mean(cars: list[Figures]) -> Figures:
    return {kind: statistics.mean(car[kind] for car in cars) for kind in cars[0]}
