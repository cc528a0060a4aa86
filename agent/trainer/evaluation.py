"""Scores the served model on the unit's test samples, and a twin that never heard from the fleet."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from agent.trainer.decoders import load_decoders
from agent.trainer.publisher import first_model_file, read_graph
from agent.trainer.snapshots import open_samples
from fleetlearn import onnx_file
from fleetlearn.evaluate import evaluate, sample_errors, score
from fleetlearn.network import Network, network_for
from fleetlearn.process import prepare_for_training
from fleetlearn.samples import Samples
from fleetlearn.train import LocalState, train_round
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.model_spec import ModelSpec
from fleetlink.training import Score, TrainJob


@dataclass(frozen=True)
class Evaluation:
    round: int
    score: Score


def evaluate_served(unit: UnitFolder, model: ModelSpec, task: str) -> Evaluation:
    prepare_for_training()
    network = network_for(model)
    round = _load(unit.models / f"{task}.onnx", network, task)
    with ExitStack() as stack:
        errors = sample_errors(network, task, _test_samples(unit, model, task, stack))
    return Evaluation(round, score(model.tasks[task], errors))


def evaluate_alone(
    unit: UnitFolder, model: ModelSpec, task: str, rounds: int, on_round: Callable[[], None]
) -> Evaluation:
    """The twin has the fleet's first encoder and training settings, and all of this car's samples."""
    prepare_for_training()
    network, part = Network(model), model.tasks[task].part
    related = [name for name, spec in model.tasks.items() if spec.part == part]
    if model.encoder[part].weights:
        _load_pretrained(unit, network, related)
    encoder, local, training = network.encoder(), LocalState(), load_decoders(unit)[1]
    with ExitStack() as stack:
        samples = {
            name: data for name, data in open_samples(unit, model, "train", stack).items() if name in related
        }
        for step in range(rounds):
            job = TrainJob(step, step, 0, model, training, network.layout, encoder)
            result, local = train_round(job, local, samples, seed=step)
            if result.problem:
                raise UserError(f"the twin's {result.problem}.")
            encoder = encoder | result.parts
            on_round()
        test = _test_samples(unit, model, task, stack)
        return Evaluation(rounds, evaluate(model, encoder, task, local.of(task), test))


def _load_pretrained(unit: UnitFolder, network: Network, tasks: list[str]) -> None:
    for task in tasks:
        for path in (first_model_file(unit, task), unit.models / f"{task}.onnx"):
            if path.exists() and _load(path, network, task) == 0:
                return
    raise UserError("this unit never held the fleet's pretrained weights, so it cannot train a fair twin.")


def _load(path: Path, network: Network, task: str) -> int:
    graph = read_graph(path, network.model, task)
    if graph is None:
        raise UserError(f"{path} is missing or does not fit the model. A running agent writes it anew.")
    onnx_file.load_weights(graph, network, task)
    return int(onnx_file.metadata(graph)["round"])


def _test_samples(unit: UnitFolder, model: ModelSpec, task: str, stack: ExitStack) -> Samples:
    samples = open_samples(unit, model, "test", stack)
    if task not in samples:
        raise UserError(f"{task} has no test samples that fit it. Add some with `add-data --test`.")
    return samples[task]
