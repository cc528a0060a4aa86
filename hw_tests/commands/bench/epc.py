from pathlib import Path

import click

from fleetlink.io.cli import json_option
from fleetlink.io.extras import require
from hw_tests.benchmarks.options import (
    find_mosquitto,
    flower_env_option,
    flower_option,
    say,
    scratch,
    show,
)


@click.command()
@click.option(
    "--cars",
    type=click.IntRange(10, 20_000),
    default=10_000,
    show_default=True,
    help="They are compared with a tenth as many.",
)
@flower_option
@flower_env_option
@json_option
def command(cars: int, flower: bool, flower_env: Path, as_json: bool) -> None:
    """One round of a large fleet, through Mosquitto."""
    from hw_tests.benchmarks import epc
    from hw_tests.benchmarks.flower import environment, runs

    require("amqtt")  # before Flower is installed
    mosquitto = find_mosquitto()
    if flower:
        environment.prepare(flower_env, say)
    with scratch() as folder:
        figures = {
            "small": epc.measure(folder / "small", cars // 10, mosquitto),
            "large": epc.measure(folder / "large", cars, mosquitto),
            "flower_fedavg": runs.fedavg(flower_env, folder / "flower", cars // 10) if flower else None,
        }
    show(figures, epc.targets(figures), as_json)
    for label, key in [("The EPC, end to end", "large"), ("Flower's FedAvg, from memory", "flower_fedavg")]:
        if (speed := figures[key]) and not as_json:
            click.echo(f"{label}: {speed['cars_per_s']:,.0f} cars a second")
