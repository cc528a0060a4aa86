import json
from pathlib import Path

import click

from fleetlink.errors import UserError
from fleetlink.io.cli import json_option
from fleetlink.io.extras import naming_extra


@click.command()
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(True, dir_okay=False, path_type=Path)
)
@click.option("--cars", type=click.IntRange(2, 200), default=4, show_default=True)
@click.option("--rounds", type=click.IntRange(min=1), default=40, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=1, show_default=True)
@click.option(
    "--duration", type=click.IntRange(min=1), default=1800, show_default=True, help="Of SUMO, in s."
)
@click.option("--model", default="path", show_default=True, help="Or a model file with the task `path`.")
@click.option("--validate", is_flag=True, help="Leave the later drives unseen, for tuning.")
@json_option
@naming_extra("bench")
def command(
    files: tuple[Path, ...],
    cars: int,
    rounds: int,
    seed: int,
    duration: int,
    model: str,
    validate: bool,
    as_json: bool,
) -> None:
    """Forecast the next 3 s of a car's path, trained on the earlier drives and tested on the later ones.

    FILE is NMEA, GPX or a unit's log, in the order to split them in. Or it is one .sumocfg to simulate.
    """
    import numpy as np

    from hw_tests.benchmarks.path_forecast import METHODS, compare, recorded, simulated

    is_simulated = any(file.suffix.lower() == ".sumocfg" for file in files)
    if is_simulated and len(files) > 1:
        raise UserError("simulated and recorded drives are measured apart. Name the .sumocfg alone.")
    split = (
        simulated(files[0], cars, duration, seed, validate)
        if is_simulated
        else recorded(files, cars, validate)
    )
    figures, drives = compare(split, model, rounds, seed), "simulated" if is_simulated else "recorded"
    trained_on = sum(len(car.y) for car in split[0])
    if as_json:
        tests = {name: {"samples": len(split[1][name].y), "misses_m": each} for name, each in figures.items()}
        click.echo(json.dumps({"drives": drives, "training_samples": trained_on, "tests": tests}))
        return
    click.echo(f"{cars} cars trained for {rounds} rounds on {trained_on:,} samples of {drives} drives.")
    for name, misses in figures.items():
        click.echo(
            f"{name}, {len(split[1][name].y):,} unseen samples. Metres off at 1, 2 and 3 s, and the mean:"
        )
        for method, label in METHODS.items():
            mean_m, holding_m = np.mean(misses[method]), np.mean(misses["holding"])
            change = "" if method == "holding" else f"  {mean_m / holding_m - 1:+.0%}"
            click.echo(f"  {label:<36}{''.join(f'{m:7.2f}' for m in [*misses[method], mean_m])}{change}")
