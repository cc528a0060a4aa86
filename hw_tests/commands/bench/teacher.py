from pathlib import Path

import click

from fleetlink.io.cli import json_option
from fleetlink.io.unit_folder import UnitFolder
from hw_tests.benchmarks.options import FOLDER, show


@click.command()
@click.argument("task")
@click.option("--kitti", type=FOLDER, required=True, help="It holds training/image_2 and training/label_2.")
@click.option("--home", type=FOLDER, required=True, help="A unit's folder with a teacher for TASK.")
@click.option(
    "--served", type=FOLDER, help="Where the student is, such as RESULTS/served.  [default: --home]"
)
@json_option
def command(task: str, kitti: Path, home: Path, served: Path | None, as_json: bool) -> None:
    """How well and how fast a teacher and its student find KITTI's cars."""
    from hw_tests.benchmarks import teacher

    figures = teacher.measure(kitti, UnitFolder.open(home), task, served or home)
    show(figures, teacher.targets(figures), as_json)
