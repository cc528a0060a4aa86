"""Scores what the cars serve on test data that none of them has, beside the same cars training alone."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from agent import Predictor
from agent.samples import Batch
from agent.trainer.inputs import JobInputs
from agent.trainer.jobs import CarState
from fleetlearn.samples import spread
from fleetlearn.tasks import kind_of
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.jobs import TrainJob
from fleetlink.protocol.policy import Policy
from hw_tests.datasets.frames import Frames
from hw_tests.datasets.splits import with_holdout
from hw_tests.demo.lessons import Lesson
from hw_tests.learning.methods import Alone
from hw_tests.learning.scoring import Figures, mean_of, run_over, score_cars, scored


@dataclass(frozen=True)
class Scores:
    round: int
    """The newest that a car serves."""
    tasks: dict[str, Figures]


class Judge:
    def __init__(self, policy: Policy, units: Mapping[str, UnitFolder], lesson: Lesson) -> None:
        self._policy = policy
        self._units = units
        self._cars = cars = lesson.cars
        self._live_samples = lesson.live_samples
        self._alone = Alone(policy.model)
        self._layout, self._first = self._alone.initial()
        self._tests = {task: self._frames(task, test) for task, test in lesson.tests.items()}
        self._kept_alone = dict.fromkeys(cars, CarState())
        self._rounds_alone = 0

    def fleet(self, whole: bool = False) -> Scores:
        """Cars that serve the same file share one pass."""
        rounds, tasks = [0], {}
        for task, all_tests in self._tests.items():
            test = all_tests if whole else spread(all_tests, self._live_samples)
            spec, passes, cars = self._policy.model.tasks[task], {}, []
            for name in self._owners(task):
                if (file := (self._units[name].models / f"{task}.onnx").read_bytes()) not in passes:
                    with Predictor(self._units[name].path, task) as predictor:
                        passes[file] = run_over(served := predictor.model, spec, test)
                    rounds.append(served.round)
                counts = kind_of(spec).class_counts(self._cars[name][task].y)
                cars.append(scored(spec, passes[file], test.y, counts).figures)
            tasks[task] = mean_of(cars)
        return Scores(max(rounds), tasks)

    def has_improved(self, task: str, first: Scores, last: Scores) -> bool:
        key = "all_class" if "all_class" in last.tasks[task] else next(iter(last.tasks[task]))
        gain = last.tasks[task][key] - first.tasks[task][key]
        return (
            gain > 0 if kind_of(self._policy.model.tasks[task]).chosen_metric.higher_is_better else gain < 0
        )

    def train_alone(self, rounds: int) -> None:
        """Each car by itself, up to the same number of rounds."""
        for step in range(self._rounds_alone, rounds):
            job = TrainJob(
                step, step, 0, self._policy.model, self._policy.settings.training, self._layout, self._first
            )
            for index, (name, hand) in enumerate(self._cars.items()):
                splits = {task: with_holdout(each) for task, each in hand.items()}
                samples, holdout = (
                    {task: self._frames(task, split[side]) for task, split in splits.items()}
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
            tasks[task] = mean_of([each.figures for each in score_cars(self._policy.model, task, cars, test)])
        return Scores(rounds, tasks)

    def _owners(self, task: str) -> list[str]:
        return [name for name, samples in self._cars.items() if task in samples]

    def _frames(self, task: str, samples: Batch) -> Frames:
        return Frames(samples.x, samples.y, self._policy.model.tasks[task])
