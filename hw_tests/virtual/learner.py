"""What stands in for a unit's trainer process, and one that needs neither data nor torch."""

import zlib
from functools import cache
from typing import Protocol

import numpy as np

from fleetlink.protocol.jobs import TrainJob, TrainResult
from fleetlink.weights.layout import Vector

STEP = 1e-3


class VirtualLearner(Protocol):
    """A car has one job at a time. After a power cut, the next `start` replaces it."""

    def start(self, car: str, job: TrainJob) -> float:
        """How many virtual seconds the job takes."""

    def finish(self, car: str) -> TrainResult | None:
        """None asks to be called again soon. Only a run in real time may answer so."""


class SyntheticLearner:
    """Updates of the model's real size, which the codec shrinks about as much as real ones."""

    def __init__(self, seed: int = 0, train_s: dict[str, float] | None = None) -> None:
        self._seed = seed
        self._train_s = train_s or {}
        self._jobs: dict[str, TrainJob] = {}

    def start(self, car: str, job: TrainJob) -> float:
        self._jobs[car] = job
        return self._train_s.get(car, 2.0) if job.trains else 0.0

    def finish(self, car: str) -> TrainResult:
        job = self._jobs.pop(car)
        if not job.trains:
            return TrainResult()
        rng = np.random.default_rng([self._seed, zlib.crc32(car.encode()), job.round])
        parts = {}
        for name, part in job.layout.travelling.items():
            start = rng.integers(part.size)
            parts[name] = job.encoder[name] + _noise(part.size)[start : start + part.size]
        return TrainResult(parts)


@cache
def _noise(size: int) -> Vector:
    """Windows into this are as good as new draws, which would cost more than coding them."""
    return np.random.default_rng(size).standard_normal(2 * size, np.float32) * np.float32(STEP)
