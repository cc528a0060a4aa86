from pathlib import Path

import click

from fleetlink.io.cli import json_option
from hw_tests.benchmarks.options import data_option, scratch, show


@click.command()
@data_option
@click.option("--cars", type=click.IntRange(2, 6), default=6, show_default=True, help="In the one cluster.")
@click.option("--rounds", type=click.IntRange(1), default=40, show_default=True)
@json_option
def command(data: Path | None, cars: int, rounds: int, as_json: bool) -> None:
    """What each unit writes to its card in an hour. It needs root."""
    from hw_tests.benchmarks import writes

    with scratch() as folder:
        figures = writes.measure(folder, data, cars, rounds)
    show(figures, writes.targets(figures), as_json)
