"""Updates that can be told apart in the encoder, so that the audit need not take the EPC's word."""

from collections.abc import Callable
from dataclasses import replace
from random import Random

import numpy as np

from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.protocol.jobs import TrainJob, TrainResult
from fleetlink.weights.layout import Layout, Part

CARS = ("car1", "car2", "car3", "car4", "car5")
PART, TASK = "marks", "signs"
MARK = 0.5
_BASES = 64  # far more than can meet in one round; in float32 an update then takes two frames
LAYOUT = Layout({PART: Part("weights", {"weight": (len(CARS), _BASES)})})
MODEL = ModelSpec(name="marks", tasks={TASK: TaskSpec(classes=("stop", "yield"))})


def place(car: str, base: int) -> int:
    return CARS.index(car) * _BASES + base % _BASES


class MarkingLearner:
    """Each update changes one value, which belongs to its car and base alone."""

    def __init__(self, random: Random, publish: Callable[[str, TrainJob], TrainResult]) -> None:
        self._publish = publish
        self.failures = 0.0
        """The share of jobs that crash or diverge."""
        self._random = random
        self._jobs: dict[str, TrainJob] = {}

    def start(self, car: str, job: TrainJob) -> float:
        self._jobs[car] = job
        return self._random.uniform(0.1, 2.0)

    def finish(self, car: str) -> TrainResult:
        job = self._jobs.pop(car)
        if not job.trains:
            return self._publish(car, job)
        values = job.encoder[PART].copy()
        values[place(car, job.round)] += MARK
        if self._random.random() >= self.failures:
            return replace(self._publish(car, job), parts={PART: values})
        return self._random.choice([TrainResult(problem="killed"), TrainResult({PART: values * np.nan})])
