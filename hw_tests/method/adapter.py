"""Runs a `Method` as the trainer of the shipped cores, and words what goes wrong in it."""

import pickle
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from agent.trainer.inputs import JobInputs
from fleetlearn.models.modules import read, seeded
from fleetlearn.models.network import TaskState, TaskWeights, initial_encoder, network_for
from fleetlearn.tasks import kind_of
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from fleetlink.protocol.jobs import TrainJob, TrainResult
from fleetlink.weights.frozen import split_frozen
from fleetlink.weights.layout import Layout, Parts
from hw_tests.learning.methods import Serves
from hw_tests.method.base import Method
from hw_tests.method.car import Car, Fleet
from hw_tests.method.model import Diverged, Model
from hw_tests.method.parts import Misfit, flattened, layout_of, shaped
from hw_tests.method.tracing import graph_of


@dataclass(frozen=True)
class Kept:
    memory: bytes = pickle.dumps({})
    """As bytes, so that a job which is cut off has changed nothing."""
    counts: Mapping[str, NDArray[np.int64]] = field(default_factory=dict)


@dataclass(frozen=True)
class Adapter:
    """A `BenchMethod`. `adapted` makes one."""

    name: str
    method: Method
    fleet: Fleet
    own_specs: Mapping[str, ModelSpec]
    """By car, for those with an encoder of their own."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    layout: Layout = field(default_factory=lambda: Layout({}))
    car: str = "a car"

    @property
    def model(self) -> ModelSpec:
        return self.fleet.spec

    @property
    def epc_defaults(self) -> dict[str, Any]:
        weights = "evidence" if self.method.weighs_by_samples else "equal"
        return {"topology": "flat", "aggregation.weights": weights} | self.method.epc

    def on(self, car: str) -> "Adapter":
        return replace(self, car=car, own_specs={car: self.own_specs.get(car, self.model)})

    def initial(self) -> tuple[Layout, Parts]:
        with self._calling("start"), seeded(self.model.seed):
            first = self.method.start(self.fleet)
            layout = layout_of(first)
            values = flattened(first, layout)
        return Layout(layout.parts, split_frozen(*initial_encoder(self.model))[0].frozen), values

    def train(self, job: TrainJob, kept: Kept | None, inputs: JobInputs) -> tuple[TrainResult, Kept | None]:
        samples = {task: data for task, data in inputs.samples.items() if len(data)}
        if not samples:
            return TrainResult(), kept
        car = replace(
            self._car(kept), samples=samples, round=job.step, training=job.training, seed=inputs.seed
        )
        start = job.start()
        call, shared = "train" if job.trains else "adapt", shaped(start, self.layout)
        try:
            with self._calling(f"{call} on {self.car} in round {job.step + 1}"), seeded(inputs.seed, call):
                update = getattr(self.method, call)(car, shared)
                parts = job.moved(start, flattened(update, self.layout)) if job.trains else {}
        except Diverged as error:
            advice = "Lower training.learning_rate, or the weights in method_options"
            return TrainResult(problem=f"training diverged: {error}. {advice}"), kept
        with self._calling(f"pickling the memory of {self.car}"):
            memory = pickle.dumps(car.memory)
        counts = {
            task: kind_of(self.model.tasks[task]).class_counts(data.y) for task, data in samples.items()
        }
        evidence = {part: _samples_behind(part, car) for part in parts if self.method.weighs_by_samples}
        return TrainResult(parts, evidence=evidence), Kept(memory, {**(kept or Kept()).counts, **counts})

    def serves(self, task: str, shared: Parts, kept: Kept | None) -> Serves:
        counts = (kept or Kept()).counts.get(task, TaskState().counts)
        with self._calling(f"serve for {task} on {self.car}"), seeded(self.model.seed, task):
            module = self.method.serve(self._car(kept), task, shaped(shared, self.layout))
            if not isinstance(module, nn.Module):
                raise Misfit(f"a {type(module).__name__}, not a torch module")
            if isinstance(module, Model) and module.task != task:
                raise Misfit(f"the model of {module.task}")
            if type(module) is Model and (network := module.network).model == self.model:
                encoder = network.encoder(network.trained_by([task]))
                return Serves(TaskWeights(encoder, read(module.layers.ends)), counts)
            return Serves(graph_of(module, network_for(self.model).tasks[task]), counts)

    def _car(self, kept: Kept | None) -> Car:
        memory = pickle.loads((kept or Kept()).memory)
        return Car(self.fleet, self.own_specs.get(self.car, self.model), memory)

    @contextmanager
    def _calling(self, call: str) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:
            raise UserError(f"method {self.name}: {call} returned {misfit}.") from None
        except Exception as error:  # the user's own code may raise anything
            if isinstance(error, Diverged) and call.startswith(("train", "adapt")):
                raise
            raise UserError(f"method {self.name}: {call}: {self._described(error)}") from error

    def _described(self, error: Exception) -> str:
        """With the last line of the method's own file that led to it, unless a setting is at fault."""
        if isinstance(error, UserError):
            return str(error)
        file = getattr(sys.modules[type(self.method).__module__], "__file__", None)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f" ({file}, line {frames[-1].lineno})" if frames else ""
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}{place}"


def adapted(
    name: str, method: Method, model: ModelSpec, rounds: int, own_specs: Mapping[str, ModelSpec]
) -> Adapter:
    adapter = Adapter(name, method, Fleet(model, list(model.tasks), rounds), own_specs)
    models = {task: adapter.fleet.model(task) for task in model.tasks}
    with adapter._calling("refuses"):
        refusals = {task: why for task, each in models.items() if (why := method.refuses(each))}
    if not (tasks := [task for task in model.tasks if task not in refusals]):
        task, why = next(iter(refusals.items()))
        raise UserError(f"method {name} cannot learn {task}: {why}.")
    adapter = replace(adapter, fleet=Fleet(model, tasks, rounds), refusals=refusals)
    return replace(adapter, layout=adapter.initial()[0])


def _samples_behind(part: str, car: Car) -> int:
    """Those of the task whose name it starts with, or else all the car's."""
    named = part.replace(":", "/").partition("/")[0]
    return sum(len(data) for task, data in car.samples.items() if task == named or named not in car.samples)
