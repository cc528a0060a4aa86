"""Does a fleet forecast speed better than each car alone, and than holding the present speed?"""

import json
import os
import statistics
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from msgspec.structs import replace

from agent.samples import Batch
from agent.samples.speed import SpeedWindows
from agent.trainer.inputs import JobInputs
from agent.trainer.jobs import CarState, run_job
from epc_server.core.aggregation import optimizer_for
from epc_server.core.issuer import evidence_caps
from fleetlearn.model_file import load_model
from fleetlearn.models.network import initial_encoder, network_for
from fleetlearn.samples import Array, ArraySamples
from fleetlearn.training.evaluate import evaluate
from fleetlearn.training.process import prepare_for_training
from fleetlink.config.fleet import FleetSettings
from fleetlink.errors import UserError
from fleetlink.io.cli import json_option
from fleetlink.protocol.jobs import TrainJob
from fleetlink.weights.codec import Coded, decode_parts, encode_parts
from fleetlink.weights.layout import Parts
from hw_tests.datasets.splits import with_holdout

PARKED_S = 300  # a longer gap in the log starts a new trip
EARLIER_SHARE = 0.7
FEWEST_WINDOWS = 100


@dataclass(frozen=True)
class CarTrips:
    earlier: Batch
    later: ArraySamples


def read_trips(file: Path) -> list[list[Batch]]:
    """Per car, in time order: the samples that its agent would have made on each trip."""
    if not file.is_file():
        raise UserError(f"there is no file {file}.")
    try:
        with np.load(file) as stored:
            vehicles, times_s, speeds = stored["vehicle"], stored["t"], stored["speed"]
    except (KeyError, ValueError, TypeError, EOFError):
        raise UserError(f"{file} is not an .npz file with vehicle, t and speed (in m/s).") from None
    cars = []
    for vehicle in np.unique(vehicles):
        rows = np.flatnonzero(vehicles == vehicle)
        rows = rows[np.argsort(times_s[rows], kind="stable")]
        trips = np.split(rows, np.flatnonzero(np.diff(times_s[rows]) > PARKED_S) + 1)
        cars.append([windows for trip in trips if (windows := _windows(times_s[trip], speeds[trip]))])
    return cars


def _windows(times_s: Array, speeds: Array) -> Batch | None:
    cutter = SpeedWindows()
    fixes = zip(times_s.tolist(), speeds.tolist(), strict=True)
    return _joined([made for fix in fixes for made in cutter.feed_speed(*fix)])


def _joined(pieces: list[Batch]) -> Batch | None:
    return Batch(*map(np.concatenate, zip(*pieces, strict=True))) if pieces else None


def split_by_time(fleet: list[list[Batch]], validate: bool, most: int | None) -> list[CarTrips]:
    """Leaves out cars with too little on either side. To validate, the earlier trips are split again."""
    cars = []
    for all_trips in fleet:
        trips = all_trips[: int(EARLIER_SHARE * len(all_trips))] if validate else all_trips
        cut = int(EARLIER_SHARE * len(trips))
        earlier, later = _joined(trips[:cut]), _joined(trips[cut:])
        if earlier and later and min(len(earlier.y), len(later.y)) >= FEWEST_WINDOWS:
            cars.append(CarTrips(Batch(*(each[:most] for each in earlier)), ArraySamples(later.x, later.y)))
    return cars


def errors_after(cars: list[CarTrips], rounds: int, seed: int, together: bool) -> list[float]:
    """The product's trainer, weights, codec and server optimiser, on links that lose nothing."""
    model, settings = load_model("vision", seed), FleetSettings()
    model = replace(model, tasks={"speed": model.tasks["speed"]})
    layout, encoder = initial_encoder(model)
    part, optimizer = model.tasks["speed"].part, optimizer_for(settings.aggregation)
    states, splits = [CarState()] * len(cars), [_with_holdout(car.earlier) for car in cars]
    residual: dict[int | str, Coded] = {}
    optimizer_state: Parts = {}

    def sent(values: Array, sender: int | str) -> Array:
        coded, residual[sender] = encode_parts(
            {part: values}, residual.get(sender, {}), layout, settings.codec
        )
        return decode_parts(coded, layout)[part]

    for step in range(rounds):
        job = TrainJob(step, step, 0, model, settings.training, layout, encoder, solo=not together)
        updates, evidence = [], []
        for index, (samples, holdout) in enumerate(splits):
            inputs = JobInputs(
                {"speed": samples}, {"speed": holdout}, (seed * rounds + step) * len(cars) + index, os.urandom
            )
            result, states[index] = run_job(job, states[index], inputs)
            updates.append(sent(result.parts[part] - encoder[part], index))
            evidence.append(result.evidence[part])
        if together:
            cap = evidence_caps({part: statistics.median_low(evidence)}, settings)[part]
            mean = np.average(updates, axis=0, weights=np.minimum(evidence, cap)).astype(np.float32)
            change, optimizer_state = optimizer.step(mean, optimizer_state)
            encoder = encoder | {part: encoder[part] + sent(change, "epc")}
    scores = [
        evaluate(network_for(model), "speed", state.served("speed").weights, car.later)
        for state, car in zip(states, cars, strict=True)
    ]
    return [np.nan if score.error is None else score.error for score in scores]


def _with_holdout(samples: Batch) -> list[ArraySamples]:
    return [ArraySamples(x, y) for x, y, _ in with_holdout(samples)]


def compare(cars: list[CarTrips], rounds: int, seed: int) -> dict[str, float]:
    holding = np.array([np.abs(car.later.y - car.later.x[:, -1:]).mean() for car in cars])
    alone, fleet = (np.array(errors_after(cars, rounds, seed, together)) for together in (False, True))
    return {
        "cars": len(cars),
        "rounds": rounds,
        "holding_mps": float(holding.mean()),
        "alone_mps": float(alone.mean()),
        "fleet_mps": float(fleet.mean()),
        "cars_better_than_holding": int((fleet < holding).sum()),
        "cars_better_than_alone": int((fleet < alone).sum()),
    }


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--rounds", type=click.IntRange(min=1), default=40, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=1, show_default=True)
@click.option("--windows", type=click.IntRange(min=1), help="Train on only each car's first windows.")
@click.option("--validate", is_flag=True, help="Leave the later trips unseen, for tuning.")
@json_option
def command(file: Path, rounds: int, seed: int, windows: int | None, validate: bool, as_json: bool) -> None:
    """Forecast speed 5 s ahead, trained on each car's earlier trips and tested on its later ones.

    FILE is an .npz with a row per fix: vehicle, t (seconds) and speed (m/s).
    """
    cars = split_by_time(read_trips(file), validate, windows)
    if len(cars) < 2:
        raise UserError(
            f"{file} has fewer than two cars with {FEWEST_WINDOWS} windows on both sides of the split."
        )
    prepare_for_training()
    figures = compare(cars, rounds, seed)
    if as_json:
        click.echo(json.dumps(figures))
        return
    click.echo(f"Mean absolute error over {len(cars)} cars, after {rounds} rounds:")
    for method, label in [
        ("holding", "holding the speed"),
        ("alone", "training alone"),
        ("fleet", "the fleet"),
    ]:
        beaten = figures.get(f"cars_better_than_{method}")
        note = "" if beaten is None else f"  (the fleet is better on {beaten} cars)"
        click.echo(f"  {label:<18}{figures[f'{method}_mps']:.3f} m/s{note}")
