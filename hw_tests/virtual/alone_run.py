"""The same cars with the same data and steps, each learning by itself, or one with all the data."""

from collections.abc import Callable
from pathlib import Path

from fleetlink.protocol.jobs import TrainJob
from hw_tests.learning.methods import Alone
from hw_tests.learning.scoreboard import Scoreboard
from hw_tests.learning.trainers import Trainers
from hw_tests.learning.workers import Workers
from hw_tests.virtual.plan import Plan


class AloneRun:
    def __init__(self, plan: Plan, rounds: int, workers: Workers, record: Callable[..., None]) -> None:
        """As the scenario's method it draws curves. Beside another method, only its final figures count."""
        scenario, method = plan.scenario, Alone(plan.model)
        self.round = 0
        self._plan = plan
        self._rounds = rounds
        self._record = record
        self._layout, self._encoder = method.initial()
        self._cars = [car for car, tasks in plan.tasks.items() if tasks]
        self.trainers = Trainers(method, workers, plan.tasks, self._cars, plan.train_s, scenario.seed)
        beside = scenario.has_fleet
        every = 0 if beside else scenario.curve_every
        self._scoreboard = Scoreboard(self.trainers, record, every, scenario.curve_first, beside)
        self._scoreboard.new_version(0, self._encoder)

    @property
    def done(self) -> bool:
        return self.round >= self._rounds

    def advance(self) -> None:
        plan = self._plan
        job = TrainJob(
            self.round, self.round, 0, plan.model, plan.settings.training, self._layout, self._encoder
        )
        for car in self._cars:
            self.trainers.start(car, job)
        for car in self._cars:
            result = self.trainers.finish(car)
            if result and result.problem:
                self._record("training_failed", base=self.round, vehicle=car, reason=result.problem)
        self.round += 1
        self._scoreboard.new_version(self.round, self._encoder)

    def finish(self, served: Path | None = None) -> None:
        self._scoreboard.finish(self.round, self._encoder, served)
