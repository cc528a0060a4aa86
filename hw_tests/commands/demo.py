import signal
import tempfile
from pathlib import Path

import click

from fleetlink.errors import UserError
from fleetlink.io.extras import naming_extra


@click.command()
@click.option(
    "--model",
    type=click.Choice(["vision", "drive"], case_sensitive=False),
    default="vision",
    show_default=True,
    help="vision learns digits, or MNIST and GTSRB. drive learns road, signs and steering, and needs --data.",
)
@click.option("--data", type=click.Path(path_type=Path), help="A folder from fetch-data.")
@click.option(
    "--seconds",
    type=click.FloatRange(1, 500),
    default=90,
    show_default=True,
    help="How long the fleet learns.",
)
@click.option(
    "--keep", metavar="DIR", type=click.Path(path_type=Path), help="Keep the fleet's and cars' folders here."
)
@naming_extra("demo")
def command(model: str, data: Path | None, seconds: float, keep: Path | None) -> None:
    """Run an EPC and six cars on this machine, for about two minutes."""
    from hw_tests.demo import lessons
    from hw_tests.demo.show import Show

    if keep is not None and keep.exists() and any(keep.iterdir()):
        raise UserError(f"{keep} is not empty. Choose another folder.")
    lesson = lessons.driving(data) if model == "drive" else lessons.classifying(data)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop the fleet and clean up, as on Ctrl-C
    with tempfile.TemporaryDirectory(prefix="vehicle-demo-") as scratch:
        Show((keep or Path(scratch)).absolute(), lesson, seconds).run()
