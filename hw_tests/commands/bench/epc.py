from importlib.util import find_spec
from pathlib import Path

import click

from fleetlink.io.cli import json_option
from fleetlink.io.extras import require
from hw_tests.benchmarks.options import (
    FOLDER,
    find_mosquitto,
    flower_env_option,
    flower_option,
    say,
    scratch,
    show,
)
from hw_tests.benchmarks.targets import Figures


@click.command()
@click.option(
    "--cars",
    type=click.IntRange(10, 20_000),
    default=10_000,
    show_default=True,
    help="They are compared with a tenth as many.",
)
@click.option(
    "--workers",
    type=click.IntRange(0, 64),
    help="Intake workers for one more round. 0 leaves it out.  [default: 2, if Dask is installed]",
)
@click.option("--tenfold", is_flag=True, help="Also send ten times the cars through the workers.")
@click.option(
    "--release",
    "source",
    type=FOLDER,
    help="The source of a release to compare with.  [default: 0.1.0, if this is a git checkout]",
)
@flower_option
@flower_env_option
@json_option
def command(
    cars: int,
    workers: int | None,
    tenfold: bool,
    source: Path | None,
    flower: bool,
    flower_env: Path,
    as_json: bool,
) -> None:
    """One round of a large fleet, through Mosquitto."""
    from hw_tests.benchmarks import epc, release
    from hw_tests.benchmarks.flower import environment, runs

    if workers is None:
        workers = 2 if tenfold or find_spec("distributed") else 0
    if tenfold and not workers:
        raise click.UsageError("--tenfold needs --workers of 1 or more.")
    require("amqtt", *["distributed"] * (workers > 0))  # before Flower is installed
    mosquitto = find_mosquitto()
    if flower:
        environment.prepare(flower_env, say)
    with scratch() as folder:
        figures: Figures = dict.fromkeys(("release", "small", "large", "workers", "tenfold", "flower_fedavg"))
        if source := source or release.from_history(folder):
            say(f"The earlier release, {cars:,} cars")
            figures["release"] = epc.with_costs(release.measure_epc(source, folder / "old", cars, mosquitto))
        rounds = {"small": (cars // 10, 0), "large": (cars, 0)}
        rounds |= {"workers": (cars, workers)} if workers else {}
        rounds |= {"tenfold": (10 * cars, workers)} if tenfold else {}
        for name, (crowd, count) in rounds.items():
            say(f"{crowd:,} cars, " + (f"intake.workers = {count}" if count else "one process"))
            figures[name] = epc.with_costs(epc.measure(folder / name, crowd, mosquitto, count))
        if flower:
            figures["flower_fedavg"] = runs.fedavg(flower_env, folder / "flower", cars // 10)
    show(figures, epc.targets(figures), as_json)
    if not as_json:
        click.echo("\n" + epc.costs_table(figures))
