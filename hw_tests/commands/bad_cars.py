import json
import os
from pathlib import Path

import click

from fleetlink.io.cli import set_option
from fleetlink.io.extras import naming_extra


@click.command()
@click.argument("scenario", required=False)
@click.option("--share", type=click.FloatRange(0, 0.9), default=0.1, show_default=True, help="Of the cars.")
@click.option(
    "--factor",
    type=click.FloatRange(-1e4, 1e4),
    help="They multiply their updates by this, such as 100 or -1. Without it they stay at home.",
)
@click.option(
    "--forge", is_flag=True, help="With masks: they multiply after rounding, as a hacked agent could."
)
@set_option
@click.option("--workers", type=click.IntRange(1), help="Training processes. The default is one a core.")
@naming_extra("bench")
def command(
    scenario: str | None,
    share: float,
    factor: float | None,
    forge: bool,
    overrides: tuple[str, ...],
    workers: int | None,
) -> None:
    """Measure what cars that send bad updates cost the others.

    SCENARIO is as for `run`. The default is a small model on 20 cars, and needs --set data=DIR.
    """
    from hw_tests.chaos import bad_cars
    from hw_tests.scenario import load_scenario
    from hw_tests.virtual.plan import make_plan

    scenario = scenario or str(Path(bad_cars.__file__).with_name("small_city.toml"))
    plan, dealt = make_plan(Path(scenario).stem, load_scenario(scenario, overrides))
    click.echo(
        json.dumps(
            bad_cars.measure(plan, dealt, share, factor, workers or len(os.sched_getaffinity(0)), forge)
        )
    )
