"""What the demo's cars learn, and from which samples."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from agent.samples import Batch
from fleetlearn.model_file import load_model
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from hw_tests import datasets
from hw_tests.datasets.driving import HOW_TO_GET, load_driving
from hw_tests.demo.drive import CARS

_MOST_FRAMES = (
    250  # of a task, for one car. It trains on fewer in the time, and storing more delays the start
)


@dataclass(frozen=True)
class Lesson:
    model: ModelSpec
    cars: dict[str, dict[str, Batch]]
    tests: dict[str, Batch]
    live_samples: int
    """Of each test set, while the fleet runs. The summary uses them all."""
    compares_alone: bool
    epc_settings: dict[str, object] = field(default_factory=dict)


def classifying(folder: Path | None) -> Lesson:
    data = datasets.load_folder(folder) if folder else datasets.load_digits()
    cars = {
        car.name: {task: datasets.subset(data[task].train, rows) for task, rows in hand.items()}
        for car, hand in zip(CARS, datasets.partition(data, len(CARS), seed=0), strict=True)
    }
    model = load_model("vision" if folder else str(datasets.DIGITS_MODEL), seed=0)
    tests = {task: each.test for task, each in data.items()}
    return Lesson(model, cars, tests, live_samples=500, compares_alone=True)


def driving(folder: Path | None) -> Lesson:
    """Dealt as in `streets`. No twins train alone, since the cars themselves fill two cores."""
    if folder is None:
        raise UserError(f"drive needs frames. {HOW_TO_GET}, then add --data DIR.")
    model = load_model("drive", seed=0)
    cars: dict[str, dict[str, Batch]] = {car.name: {} for car in CARS}
    tests = {}
    for task, spec in model.tasks.items():
        train, tests[task] = load_driving(folder.expanduser(), task, spec)
        for hand, share in zip(cars.values(), datasets.in_order(train, len(cars)), strict=True):
            rows = np.arange(0, len(share.y), -(-len(share.y) // _MOST_FRAMES))
            hand[task] = datasets.in_runs(datasets.subset(share, rows))
    # Cars that share two cores train for longer than a round lasts. Once late, they would all stay a round
    # late, and the EPC would take only small steps.
    in_step: dict[str, object] = {"rounds.max_age": 0, "rounds.deadline_s": 40}
    return Lesson(model, cars, tests, live_samples=24, compares_alone=False, epc_settings=in_step)
