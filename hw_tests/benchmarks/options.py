"""What the `bench` commands share."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from fleetlink.errors import UserError
from hw_tests.benchmarks.targets import Figures, Target, as_text, judged

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
say = partial(click.echo, err=True)

data_option = click.option(
    "--data", type=FOLDER, help="A folder from `fetch-data`. Without it, enlarged digits stand in for signs."
)
seconds_option = click.option(
    "--seconds", type=click.IntRange(1, 3600), default=30, show_default=True, help="For each timed condition."
)
flower_option = click.option(
    "--flower/--no-flower", default=True, help="Run the peer too, as is the default."
)
flower_env_option = click.option(
    "--flower-env",
    type=FOLDER,
    default=lambda: Path.home() / ".cache/vehicle-agent/flower",
    envvar="FLOWER_ENV",
    show_envvar=True,
    help="Where pip installs Flower at the first run.  [default: ~/.cache/vehicle-agent/flower]",
)


def find_mosquitto() -> str:
    mosquitto = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
    if mosquitto is None:
        raise UserError("mosquitto is not installed. On Debian: apt-get install mosquitto")
    return mosquitto


@contextmanager
def scratch() -> Iterator[Path]:
    with TemporaryDirectory(prefix="vehicle-hil-") as folder:
        yield Path(folder)


def show(figures: Figures, targets: list[Target], as_json: bool) -> None:
    result = judged(figures, targets)
    click.echo(json.dumps(result) if as_json else as_text(result))
