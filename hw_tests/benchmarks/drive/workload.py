"""The frames that `drive` and its peers are given."""

from itertools import chain, islice
from pathlib import Path

import numpy as np

from agent.benchmark.rehearsal import noise
from agent.samples import Batch
from agent.samples.readers.reading import read_batches
from agent.samples.readers.request import Hints, Request
from fleetlink.config.model_spec import ModelSpec
from hw_tests.benchmarks.workload import CARS
from hw_tests.datasets import subset

FRAMES_PER_CAR = 120  # of each task: about a car's share of the signs in `streets`

Hand = dict[str, Batch]
"""One car's samples, by task."""


def hands(model: ModelSpec, data: Path | None) -> list[Hand]:
    """Without a data folder, noise stands in."""
    samples = {
        task: noise(spec) if data is None else _read(model, task, data) for task, spec in model.tasks.items()
    }
    return [
        {
            task: subset(batch, np.array_split(np.arange(len(batch.x)), CARS)[car])
            for task, batch in samples.items()
        }
        for car in range(CARS)
    ]


def _read(model: ModelSpec, task: str, data: Path) -> Batch:
    path, hints = {
        "road": ("camvid/train.txt", Hints(ignore=("11",))),
        "signs": ("road_signs", Hints()),
        "steering": ("udacity_steering/CH2_final_evaluation.csv", Hints(target=("steering_angle",))),
    }[task]
    batches = read_batches(data / path, model.tasks[task], Request(hints=hints))
    rows = chain.from_iterable(zip(*batch, strict=True) for batch in batches)
    return Batch(*map(np.stack, zip(*islice(rows, CARS * FRAMES_PER_CAR), strict=True)))
