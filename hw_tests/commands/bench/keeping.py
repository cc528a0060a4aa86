from pathlib import Path

import click

from fleetlink.io.cli import json_option
from hw_tests.benchmarks.options import FOLDER, say, scratch, show


@click.command()
@click.option("--data", type=FOLDER, required=True, help="A folder from `fetch-data --model drive`.")
@click.option("--seeds", type=click.IntRange(1), default=6, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=40, show_default=True)
@click.option("--validate", is_flag=True, help="Score on the validation blocks, for tuning.")
@json_option
def command(data: Path, seeds: int, rounds: int, validate: bool, as_json: bool) -> None:
    """Steering from a tenth of a drive: the selector's frames, the newest, and every tenth."""
    from fleetlearn.training.process import prepare_for_training
    from hw_tests.benchmarks import keeping

    prepare_for_training()
    with scratch() as folder:
        figures = keeping.measure(folder, data, seeds, rounds, validate, say)
    show(figures, keeping.targets(figures), as_json)
