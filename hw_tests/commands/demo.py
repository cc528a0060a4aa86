import signal
import tempfile
from pathlib import Path

import click

from fleetlink.errors import UserError
from fleetlink.io.extras import naming_extra


@click.command()
@click.option(
    "--data", type=click.Path(path_type=Path), help="Learn MNIST and GTSRB from this folder (see fetch-data)."
)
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
def command(data: Path | None, seconds: float, keep: Path | None) -> None:
    """Run an EPC and six cars on this machine, for about two minutes."""
    from hw_tests.demo.show import Show

    if keep is not None and keep.exists() and any(keep.iterdir()):
        raise UserError(f"{keep} is not empty. Choose another folder.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop the fleet and clean up, as on Ctrl-C
    with tempfile.TemporaryDirectory(prefix="vehicle-demo-") as scratch:
        Show((keep or Path(scratch)).absolute(), data, seconds).run()
