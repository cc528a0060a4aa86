"""Scores on the unit's test samples: the served model, the newest version, and a twin trained alone."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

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
from fleetlearn.training.evaluate import evaluate
from fleetlearn.training.process import prepare_for_training
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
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


def evaluate_served(unit: UnitFolder, model: ModelSpec, task: str) -> Evaluation:
    return _evaluate(unit, model, task, _load_served(unit, model, task), unit.models / f"{task}.onnx")


def evaluate_newest(unit: UnitFolder, model: ModelSpec, task: str) -> Evaluation:
    """The newest version that the unit holds, whether it serves that one or not."""
    _load_served(unit, model, task)
    with StateStore(unit.state_file) as store, store.snapshot():
        replica = Replica.read(store)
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
        inputs = JobInputs(open_samples(unit, model, "train", stack), {}, 0, os.urandom)
        state = _run(job, CarState(load_decoders(unit)[0]), inputs)
    return _evaluate(unit, model, task, state.served(task))


def evaluate_alone(
    unit: UnitFolder, model: ModelSpec, task: str, rounds: int, on_round: Callable[[], None]
) -> Evaluation:
    """The twin has the fleet's first encoder and training settings, and all of this car's samples."""
    _load_served(unit, model, task)
    network, part = Network(model), model.tasks[task].part
    related = [name for name, spec in model.tasks.items() if spec.part == part]
    encoder = network.encoder(list(network.layout.travelling))
    encoder |= _pretrained(unit, network, related) if model.encoder[part].weights else {}
    job, state = (
        TrainJob(0, 0, 0, model, load_decoders(unit)[1], network.layout, encoder, solo=True),
        CarState(),
    )
    with ExitStack() as stack:
        samples, holdout = (
            {name: data for name, data in open_samples(unit, model, split, stack).items() if name in related}
            for split in ("train", "holdout")
        )
        for step in range(rounds):
            state = _run(
                replace(job, round=step + 1, step=step), state, JobInputs(samples, holdout, step, os.urandom)
            )
            on_round()
    return _evaluate(unit, model, task, state.served(task))


def _load_served(unit: UnitFolder, model: ModelSpec, task: str) -> Model:
    """Also gives this process's network the frozen weights, of which the served file has a copy."""
    prepare_for_training()
    path, network = unit.models / f"{task}.onnx", network_for(model)
    graph = read_graph(path)
    served = model_in(graph, network, task, load_decoders(unit)[0].of(task))
    if graph is None or served is None:
        raise UserError(f"{path} is missing or does not fit the model. A running agent writes it anew.")
    network.load_encoder(served_file.frozen_in(graph, network, task))
    return served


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
    unit: UnitFolder, spec: ModelSpec, task: str, model: Model, path: Path | None = None
) -> Evaluation:
    """Through the file, as `Predictor` runs it. Only a score that is the loss needs torch."""
    network, kind = network_for(spec), kind_of(spec.tasks[task])
    with ExitStack() as stack:
        test = open_samples(unit, spec, "test", stack).get(task)
        if test is None:
            raise UserError(f"{task} has no test samples that fit it. Add some with `add-data --test`.")
        if kind.scored_by_loss:
            return Evaluation(model, evaluate(network, task, model.weights, test))
        if path is None:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), f"{task}.onnx")
            graph = export_task(network, task)
            network.load_weights(task, model.weights)
            path.write_bytes(served_file.fill(graph, network, task, {"round": model.pick.round}))
        return Evaluation(model, _score(ServedModel(path), kind, test))


def _score(served: ServedModel, kind: TaskKind, test: Samples) -> Score:
    errors = []
    for indices in np.array_split(np.arange(len(test)), -(-len(test) // _BATCH)):
        targets = kind.targets_for(test.y[indices], served.classes)
        if targets is None or (served.kind, served.shape) != (type(kind), kind.spec.shape):
            raise UserError("the task has changed, and its new model is not served yet. Start the agent.")
        errors.append(kind.measure(served.outputs(test.take(indices)), targets))
    return kind.chosen_metric.score(np.concatenate(errors))
