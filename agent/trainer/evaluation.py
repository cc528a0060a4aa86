"""Scores on the unit's test samples: the served model, the newest version, and a twin trained alone."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from agent.core.gate import Model
from agent.serving.inference import ServedModel
from agent.trainer.decoders import load_decoders
from agent.trainer.inputs import JobInputs
from agent.trainer.jobs import CarState, run_job
from agent.trainer.publisher import first_model_file, model_in, read_graph
from agent.trainer.snapshots import open_samples
from fleetlearn.models.network import Network, TaskState, network_for
from fleetlearn.onnx import served_file
from fleetlearn.onnx.export import export_task
from fleetlearn.samples import Samples
from fleetlearn.tasks import TaskKind, kind_of
from fleetlearn.tasks.metric import Errors
from fleetlearn.training.evaluate import evaluate
from fleetlearn.training.process import prepare_for_training
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from fleetlink.io.frozen import read_frozen
from fleetlink.io.store import StateStore
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.jobs import PublishOnly, ServingOrders, TrainJob
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.serving import Score
from fleetlink.weights.layout import Parts

_BATCH = 32


@dataclass(frozen=True)
class Evaluation:
    model: Model
    score: Score
    by_class: dict[str, float | None]
    """Empty if the metric has no such scores. None for a class that the test samples lack."""


def evaluate_served(unit: UnitFolder, model: ModelSpec, task: str) -> Evaluation:
    served, frozen = _load_served(unit, model, task)
    return _evaluate(unit, model, task, served, frozen, ServedModel(unit.models / f"{task}.onnx"))


def evaluate_newest(unit: UnitFolder, model: ModelSpec, task: str) -> Evaluation:
    """The newest version that the unit holds, whether it serves that one or not."""
    frozen, replica = _load_served(unit, model, task)[1], _replica(unit)
    if replica.damaged:
        raise UserError(f"the encoder in {unit.state_file} is damaged. A running agent fetches it anew.")
    version, training = replica.version, replica.policy.settings.training
    job = TrainJob(
        version.number,
        version.step,
        version.trial,
        msgspec.structs.replace(model, seed=replica.policy.model_for(version).seed),
        training,
        replica.layout,
        replica.encoder,
        PublishOnly(),
        serving=ServingOrders(unlearnt=frozenset() if version.has_learnt(task) else frozenset([task])),
    )
    with ExitStack() as stack:
        inputs = JobInputs(open_samples(unit, model, "train", stack), {}, 0, os.urandom, frozen=frozen)
        state = _run(job, CarState(load_decoders(unit)[0]), inputs)
    return _evaluate(unit, model, task, state.served(task), frozen)


def evaluate_twin(unit: UnitFolder, model: ModelSpec, task: str, twin: CarState) -> Evaluation:
    return _evaluate(unit, model, task, twin.served(task), _load_served(unit, model, task)[1])


def train_twin(
    unit: UnitFolder, model: ModelSpec, task: str, rounds: int, on_round: Callable[[], None]
) -> CarState:
    """It has the fleet's first encoder and training settings, and this car's samples.

    It learns all the tasks that share `task`'s part of the encoder.
    """
    frozen = _load_served(unit, model, task)[1]
    network, part = Network(model), model.tasks[task].part
    related = [name for name, spec in model.tasks.items() if spec.part == part]
    encoder = network.encoder(list(network.layout.travelling))
    encoder |= _pretrained(unit, network, related) if model.encoder[part].weights else {}
    has_state = unit.state_file.exists()
    training = _replica(unit).policy.settings.training if has_state else load_decoders(unit)[1]
    job, state = TrainJob(0, 0, 0, model, training, network.layout, encoder, solo=True), CarState()
    with ExitStack() as stack:
        samples, holdout = (
            {name: data for name, data in open_samples(unit, model, split, stack).items() if name in related}
            for split in ("train", "holdout")
        )
        for step in range(rounds):
            inputs = JobInputs(samples, holdout, step, os.urandom, frozen=frozen)
            state = _run(replace(job, round=step + 1, step=step), state, inputs)
            on_round()
    return state


def _replica(unit: UnitFolder) -> Replica:
    with StateStore(unit.state_file) as store, store.snapshot():
        return Replica.read(store)


def _load_served(unit: UnitFolder, model: ModelSpec, task: str) -> tuple[Model, Parts]:
    """And the frozen weights. The served file has a copy of all but a pyramid's backbone."""
    prepare_for_training()
    path, network = unit.models / f"{task}.onnx", network_for(model)
    graph = read_graph(path)
    served = model_in(graph, network, task, load_decoders(unit)[0].of(task))
    if graph is None or served is None:
        raise UserError(f"{path} is missing or does not fit the model. A running agent writes it anew.")
    frozen = read_frozen(unit.models, _replica(unit).layout.frozen) if network.backbones else {}
    return served, frozen | served_file.frozen_in(graph, network, task)


def _run(job: TrainJob, state: CarState, inputs: JobInputs) -> CarState:
    result, state = run_job(job, state, inputs)
    if result.problem:
        raise UserError(f"{result.problem}.")
    return state


def _pretrained(unit: UnitFolder, network: Network, tasks: list[str]) -> Parts:
    for task in tasks:
        for path in (first_model_file(unit, task), unit.models / f"{task}.onnx"):
            if (first := model_in(read_graph(path), network, task, TaskState())) and not first.pick.round:
                encoder: Parts = first.weights.encoder
                return encoder
    raise UserError("this unit never held the fleet's pretrained weights, so it cannot train a fair twin.")


def _evaluate(
    unit: UnitFolder,
    spec: ModelSpec,
    task: str,
    model: Model,
    frozen: Parts,
    served: ServedModel | None = None,
) -> Evaluation:
    """Through the file, as `Predictor` runs it. Only a score that is the loss needs torch."""
    network, kind = network_for(spec), kind_of(spec.tasks[task])
    network.load_encoder(frozen)
    with ExitStack() as stack:
        test = open_samples(unit, spec, "test", stack).get(task)
        if test is None:
            raise UserError(f"{task} has no test samples that fit it. Add some with `add-data --test`.")
        if kind.scored_by_loss:
            return Evaluation(model, evaluate(network, task, model.weights, test), {})
        if served is None:
            graph = export_task(network, task)
            network.load_weights(task, model.weights)
            content = served_file.fill(graph, network, task, {"round": model.pick.round})
            served = ServedModel.from_bytes(content, frozen)
        errors, metric = _errors(served, kind, test), kind.chosen_metric
        by_class = dict(zip(served.classes, metric.by_class(errors), strict=False))
        return Evaluation(model, metric.score(errors), by_class)


def _errors(served: ServedModel, kind: TaskKind, test: Samples) -> Errors:
    errors = []
    for indices in np.array_split(np.arange(len(test)), -(-len(test) // _BATCH)):
        targets = kind.targets_for(test.y[indices], served.classes)
        if targets is None or (served.kind, served.shape) != (type(kind), kind.spec.shape):
            raise UserError("the task has changed, and its new model is not served yet. Start the agent.")
        errors.append(kind.measure(served.outputs(test.take(indices)), targets))
    return np.concatenate(errors)
