from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fleetlink.io.cli import json_option, set_option
from fleetlink.io.extras import naming_extra
from hw_tests.benchmarks.options import FOLDER, flower_env_option, say, scratch, seconds_option, show

PARTS = ("frames", "latency", "training", "units", "flower")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS, case_sensitive=False))
@click.option("--data", type=FOLDER, help="A folder from `fetch-data`. Without it, noise stands in.")
@seconds_option
@click.option(
    "--swaps", type=click.IntRange(1, 2000), default=100, show_default=True, help="Of a served file."
)
@click.option(
    "--rounds",
    type=click.IntRange(1, 1000),
    default=40,
    show_default=True,
    help="The least that `units` counts.",
)
@click.option(
    "--pace",
    type=click.IntRange(1, 60),
    default=3,
    show_default=True,
    help="The seconds between those rounds.",
)
@flower_env_option
@set_option
@json_option
def command(
    parts: tuple[str, ...],
    data: Path | None,
    seconds: int,
    swaps: int,
    rounds: int,
    pace: int,
    flower_env: Path,
    overrides: tuple[str, ...],
    as_json: bool,
) -> None:
    """The model `drive`: latency, training speed, bytes, memory and writes.

    Name the parts to run, or none for all. Bytes need both `units` and `flower`, and writes need root.
    --set takes a unit's `trainer` settings, for `latency` and `training`.
    """
    import asyncio

    from agent.settings import load_settings
    from fleetlearn.model_file import load_model
    from hw_tests.benchmarks import workload as vision
    from hw_tests.benchmarks.drive import frames, goals, trainer, units, workload
    from hw_tests.benchmarks.flower import environment, runs
    from hw_tests.local_fleet import LocalFleet

    parts = parts or PARTS
    with naming_extra("bench"):
        signs = [{vision.TASK: batch} for batch in vision.car_samples(data)] if "units" in parts else []
    if "flower" in parts:
        environment.prepare(flower_env, say)
    with scratch() as folder:
        unit = LocalFleet(folder, load_model("drive", seed=0)).add_car("car")
        model, settings = unit.model(), load_settings(unit, ["trainer.gpu=false", *overrides]).trainer
        hands, turns = workload.hands(model, data), max(1, seconds // 5)
        fleets = {"drive": (model, hands), "vision": (vision.MODEL, signs)}
        measures: dict[str, Callable[[], object]] = {
            "frames": lambda: frames.measure(unit, hands[0]["road"].x[:1], turns),
            "latency": lambda: asyncio.run(trainer.latencies(unit, hands[0], settings, seconds, swaps)),
            "training": lambda: asyncio.run(trainer.speeds(unit, hands[0], settings, -(-turns // 2))),
            "units": lambda: units.measure(folder, fleets, rounds, pace),
            "flower": lambda: {
                sent: runs.bytes_sent(flower_env, folder / sent, model, hands, sent == "whole")
                for sent in ("whole", "neck")
            },
        }
        figures: dict[str, Any] = dict.fromkeys(PARTS)
        for part in filter(parts.__contains__, PARTS):
            say(f"Measuring {part}")
            figures[part] = measures[part]()
    if any(each["round_s"] > 1.1 * pace for each in (figures["units"] or {}).values()):
        say("The cars did not keep the pace, so their writes per round are too high. Raise --pace.")
    show(figures, goals.targets(figures), as_json)
