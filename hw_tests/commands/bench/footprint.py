import os
from pathlib import Path
from typing import Any

import click

from fleetlink.errors import UserError
from fleetlink.io.cli import json_option, set_option
from fleetlink.io.extras import naming_extra, require
from hw_tests.benchmarks.options import (
    FOLDER,
    data_option,
    flower_env_option,
    flower_option,
    say,
    scratch,
    seconds_option,
    show,
)


@click.command()
@data_option
@seconds_option
@click.option(
    "--rounds", type=click.IntRange(1, 10_000), default=1000, show_default=True, help="To look for a leak in."
)
@flower_option
@flower_env_option
@click.option(
    "--city",
    "city_folder",
    type=FOLDER,
    help="Also make two long runs of `city` in this folder, or resume them. --set applies to these.",
)
@set_option
@json_option
def command(
    data: Path | None,
    seconds: int,
    rounds: int,
    flower: bool,
    flower_env: Path,
    city_folder: Path | None,
    overrides: tuple[str, ...],
    as_json: bool,
) -> None:
    """A unit's memory, CPU, time and bytes."""
    from hw_tests.benchmarks import footprint, workload
    from hw_tests.benchmarks.flower import environment, runs

    if overrides and city_folder is None:
        raise UserError("--set changes only the runs of `city`. Add --city DIR.")
    with naming_extra("bench" if city_folder else "demo"):
        require("amqtt", *(["libsumo"] if city_folder else []))  # before anything long is begun
        samples = workload.car_samples(data)
    figures: dict[str, Any] = {"ours": None, "flower": None, "city": None}
    if flower:
        environment.prepare(flower_env, say)
    if city_folder is not None:
        from hw_tests.benchmarks import city
        from hw_tests.virtual.runner import Interrupted

        settings = (*([f"data={data}"] if data else []), *overrides)
        try:
            figures["city"] = city.measure(city_folder, settings, len(os.sched_getaffinity(0)), say)
        except Interrupted as stop:
            say("Interrupted. The same command resumes these runs.")
            raise SystemExit(128 + stop.signal_number) from None
    with scratch() as folder:
        say("Measuring our units")
        figures["ours"] = footprint.measure(folder, samples, seconds, rounds)
        if flower:
            say("Measuring Flower")
            modes = ("deployment", "legacy")
            figures["flower"] = {
                mode: runs.measure(mode, flower_env, folder / mode, samples) for mode in modes
            }
    show(figures, footprint.targets(figures), as_json)
