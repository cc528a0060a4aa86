import json
import os

import click

from fleetlink.io.cli import set_option

_KINDS = ("honest", "tiny", "one-class", "shifted", "shuffled")


@click.command()
@click.option("--task", default="gtsrb", show_default=True)
@click.option(
    "--cars", "sizes", type=click.IntRange(2, 5), multiple=True, default=(2, 3, 5), show_default=True
)
@click.option("--partner", "partners", type=click.Choice(_KINDS), multiple=True, default=_KINDS[1:])
@set_option
@click.option("--workers", type=click.IntRange(0), help="Training processes. The default is one a core.")
def command(
    task: str,
    sizes: tuple[int, ...],
    partners: tuple[str, ...],
    overrides: tuple[str, ...],
    workers: int | None,
) -> None:
    """Measure what a car with poor data costs a good one, in fleets of two to five.

    It runs `city` for 20 rounds, and needs --set data=DIR.
    """
    from hw_tests.chaos.partners import measure
    from hw_tests.scenario import load_scenario

    scenario = load_scenario("city", ("rounds=20", "curve_every=1000", *overrides))
    count = len(os.sched_getaffinity(0)) if workers is None else workers
    for row in measure(scenario, task, sizes, partners, count):
        click.echo(json.dumps(row))
