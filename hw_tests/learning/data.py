"""A scenario's model, and which car has which samples."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from agent.samples import Batch, read_labelled
from agent.samples.batch import find_task
from fleetlearn.model_file import BUILT_IN, load_model
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from hw_tests import datasets
from hw_tests.datasets import TaskData
from hw_tests.scenario import Scenario


@dataclass(frozen=True)
class Dealt:
    train: dict[str, dict[str, Batch]]
    """By car, then by task."""
    test: dict[str, Batch]
    """By task, for the tasks that some car has."""


def uses_digits(scenario: Scenario) -> bool:
    has_data = scenario.data or scenario.tasks or any(car.data for car in scenario.cars.values())
    return scenario.train and scenario.model in BUILT_IN and not has_data


def model_for(scenario: Scenario) -> ModelSpec:
    model = load_model(scenario.model, scenario.seed)
    if not uses_digits(scenario):
        return model
    like = model.tasks["mnist"]
    digits = load_model(str(datasets.DIGITS_MODEL), scenario.seed).tasks
    tasks = {name: replace(like, shape=task.shape, classes=task.classes) for name, task in digits.items()}
    return replace(model, tasks=tasks, encoder={like.part: model.encoder[like.part]})


def deal(scenario: Scenario, model: ModelSpec) -> Dealt:
    pools, tests = _pools_and_tests(scenario, model)
    if scenario.score_on == "validation":
        tests = {}
    held: dict[str, list[Batch]] = {}

    def for_training(task: str, samples: Batch) -> Batch:
        if task in tests:
            return samples
        split = datasets.with_validation({task: TaskData(samples, samples)}, scenario.seed)[task]
        held.setdefault(task, []).append(split.test)
        return split.train

    shared = {task: TaskData(for_training(task, pool), pool) for task, pool in pools.items()}
    takers = [name for name in scenario.names if scenario.car(name).data is None]
    train: dict[str, dict[str, Batch]] = {name: {} for name in scenario.names}
    hands = datasets.partition(shared, len(takers), scenario.seed, scenario.dirichlet)
    for name, hand in zip(takers, hands, strict=True):
        train[name] = {task: datasets.subset(shared[task].train, rows) for task, rows in hand.items()}
    for name, car in scenario.cars.items():
        for written, path in (car.data or {}).items():
            task = find_task(model, written)
            train[name][task] = for_training(task, read_labelled(Path(path), model.tasks[task]))

    tests |= {task: Batch(*map(np.concatenate, zip(*parts, strict=True))) for task, parts in held.items()}
    tasks = [task for task in model.tasks if any(task in hand for hand in train.values())]
    if not tasks:
        raise UserError("no car has samples. Set tasks.TASK.train or cars.NAME.data, or train = false.")
    for task in tasks:
        if not len(tests[task].y):
            raise UserError(f"{task} has too few samples to keep some for a test. Set tasks.{task}.test.")
    return Dealt(train, {task: tests[task] for task in tasks})


def _pools_and_tests(scenario: Scenario, model: ModelSpec) -> tuple[dict[str, Batch], dict[str, Batch]]:
    known = {}
    if uses_digits(scenario):
        known = datasets.load_digits()
    elif scenario.data:
        tasks = [task for task in ("mnist", "gtsrb") if task in model.tasks]
        if not tasks:
            raise UserError(f"data is for the tasks mnist and gtsrb. For {model.name}, set tasks.TASK.train.")
        known = datasets.load_folder(scenario.data, tasks)
    pools = {task: data.train for task, data in known.items()}
    tests = {task: data.test for task, data in known.items()}
    for written, files in scenario.tasks.items():
        task = find_task(model, written)
        for path, found in ((files.train, pools), (files.test, tests)):
            if path:
                found[task] = read_labelled(Path(path), model.tasks[task])
    return pools, tests
