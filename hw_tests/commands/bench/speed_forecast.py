import json
from pathlib import Path

import click

from fleetlink.errors import UserError
from fleetlink.io.cli import json_option
from fleetlink.io.extras import naming_extra


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--rounds", type=click.IntRange(min=1), default=40, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=1, show_default=True)
@click.option("--windows", type=click.IntRange(min=1), help="Train on only each car's first windows.")
@click.option("--validate", is_flag=True, help="Leave the later trips unseen, for tuning.")
@json_option
@naming_extra("bench")
def command(file: Path, rounds: int, seed: int, windows: int | None, validate: bool, as_json: bool) -> None:
    """Forecast speed 5 s ahead, trained on each car's earlier trips and tested on its later ones.

    FILE is an .npz with a row per fix: vehicle, t (seconds) and speed (m/s).
    """
    from hw_tests.benchmarks.speed_forecast import FEWEST_WINDOWS, compare, read_trips, split_by_time

    cars = split_by_time(read_trips(file), validate, windows)
    if len(cars) < 2:
        raise UserError(
            f"{file} has fewer than two cars with {FEWEST_WINDOWS} windows on both sides of the split."
        )
    figures = compare(cars, rounds, seed)
    if as_json:
        click.echo(json.dumps(figures))
        return
    click.echo(f"Mean absolute error over {len(cars)} cars, after {rounds} rounds:")
    for method, label in [
        ("holding", "holding the speed"),
        ("alone", "training alone"),
        ("fleet", "the fleet"),
    ]:
        beaten = figures.get(f"cars_better_than_{method}")
        note = "" if beaten is None else f"  (the fleet is better on {beaten} cars)"
        click.echo(f"  {label:<18}{figures[f'{method}_mps']:.3f} m/s{note}")
