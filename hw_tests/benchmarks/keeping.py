"""With room for a tenth of the steering drive, which frames teach the most?"""

import statistics
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from agent.samples import Batch
from agent.samples.selection import Selector
from agent.samples.store.database import FILE_NAME
from agent.samples.store.sample_store import SampleStore
from agent.samples.store.settings import SampleSettings
from agent.samples.writer import GROUP_S
from fleetlearn.model_file import load_model
from fleetlearn.models.network import TaskState, initial_encoder, network_for, with_feature_maps
from fleetlearn.samples import Array, ArraySamples
from fleetlearn.training.evaluate import task_outputs
from fleetlearn.training.train import LocalState, train_round
from fleetlink.config.fleet import FleetSettings
from fleetlink.config.model_spec import ModelSpec
from fleetlink.config.settings import build_settings
from fleetlink.errors import UserError
from fleetlink.protocol.jobs import TrainJob
from hw_tests.benchmarks.targets import Figures, Target, ratio
from hw_tests.datasets.driving import load_driving
from hw_tests.datasets.splits import subset

TASK = "steering"
_MODEL = Path(__file__).with_name("keeping.toml")
_FPS = 20
_STORED_EVERY = 5 * _FPS  # frames, as a writer does it
_SERVED_EVERY, _SERVED_ROUNDS = 60 * _FPS, 10
_RATE = SampleSettings().frames_per_minute
WAYS = {
    "newest": "the newest tenth",
    "tenth": "every tenth frame",
    "selected": "selected, by default",
    "thinned": "selected at twice the rate, and thinned",
    "errors": "the same, with a served model's errors",
}

Steering = Callable[[Array], Array]


def measure(
    folder: Path, data: Path, seeds: int, rounds: int, validate: bool, say: Callable[[str], None]
) -> Figures:
    drive = load_driving(data, TASK, load_model(str(_MODEL), 0).tasks[TASK], validate)
    frames = drive.train._replace(groups=np.arange(len(drive.train.y)) // int(GROUP_S * _FPS))
    runs: dict[str, list[tuple[float, int]]] = {way: [] for way in WAYS}
    for seed in range(1, seeds + 1):
        model = with_feature_maps(load_model(str(_MODEL), seed))
        (folder / str(seed)).mkdir()
        for way in WAYS:
            with closing(SampleStore(folder / str(seed) / way)) as store:
                _fill(store, way, frames, model, seed, folder / str(seed) / "tenth" / FILE_NAME)
                misses = _trained(store, model, rounds, seed)(drive.test.x) - drive.test.y
                runs[way].append((float(np.sqrt(np.mean(misses**2))), sum(store.counts()[TASK].values())))
        say(f"seed {seed}: " + ", ".join(f"{way} {each[-1][0]:.4f}" for way, each in runs.items()))
    return {"frames": len(frames.y), "rounds": rounds} | {way: _summary(each) for way, each in runs.items()}


def targets(figures: Figures) -> list[Target]:
    rows = [
        Target(f"RMSE of {what} ({figures[way]['frames']:.0f} frames)", figures[way]["rmse"])
        for way, what in WAYS.items()
    ]
    return rows + [
        Target(f"{way} / {other}", ratio(figures, f"{way}.rmse", f"{other}.rmse"), at_most=1)
        for way in list(WAYS)[2:]
        for other in list(WAYS)[:2]
    ]


def _summary(runs: list[tuple[float, int]]) -> Figures:
    errors, frames = zip(*runs, strict=True)
    return {
        "rmse": statistics.mean(errors),
        "standard_error": statistics.stdev(errors) / len(errors) ** 0.5 if len(errors) > 1 else None,
        "by_seed": errors,
        "frames": statistics.mean(frames),
    }


def _fill(store: SampleStore, way: str, drive: Batch, model: ModelSpec, seed: int, tenth: Path) -> None:
    """The selector's store may be as large as the file that holds every tenth frame."""
    spec, numbers = model.tasks[TASK], np.arange(len(drive.y))
    if way in ("newest", "tenth"):
        chosen = numbers[-(len(numbers) // 10) :] if way == "newest" else numbers[seed % 10 :: 10]
        store.add(TASK, spec, [subset(drive, chosen)])
        return
    settings = replace(SampleSettings(), max_mb=tenth.stat().st_size / 1e6)
    selector, served = Selector(_RATE if way == "selected" else 2 * _RATE), None
    for start in range(0, len(numbers), _STORED_EVERY):
        if way == "errors" and start and start % _SERVED_EVERY == 0:
            served = _trained(store, model, _SERVED_ROUNDS, seed)
        kept = [
            n
            for n in numbers[max(start, seed % 10) : start + _STORED_EVERY]
            if selector.keeps(drive.x[n], n / _FPS, drive.y[n], error=partial(_error, served, drive, n))
        ]
        store.add(TASK, spec, [subset(drive, np.array(kept, np.int64))], settings=settings)


def _error(served: Steering | None, drive: Batch, n: int) -> float | None:
    return float(abs(served(drive.x[n : n + 1]) - drive.y[n]).mean()) if served else None


def _trained(store: SampleStore, model: ModelSpec, rounds: int, seed: int) -> Steering:
    """One car, from the start. It also trains on held-out frames, whose choice would only add noise."""
    training, local = build_settings(FleetSettings, {"model": model.policy}).training, LocalState()
    layout, encoder = initial_encoder(model)
    with store.snapshot(TASK, model.tasks[TASK], "train", "holdout") as samples:
        for step in range(rounds):
            job = TrainJob(step, step, 0, model, training, layout, encoder)
            result, local = train_round(job, local, {TASK: samples}, seed * rounds + step)
            if result.problem:
                raise UserError(result.problem)
            encoder = encoder | result.parts
    network = network_for(model)
    network.load_weights(TASK, network.task_weights(TASK, encoder, TaskState()))
    return lambda x: task_outputs(network, TASK, ArraySamples(x, np.zeros(len(x))))
