from pathlib import Path
from typing import Any

import click

from fleetlink.io.cli import json_option
from fleetlink.io.extras import naming_extra
from hw_tests.benchmarks.options import flower_env_option, flower_option, say, scratch, show


@click.command()
@click.option(
    "--model", "name", default="vision", show_default=True, help="A built-in model, or a model file."
)
@click.option(
    "--cars", type=click.IntRange(3, 50), default=10, show_default=True, help="Each is two processes."
)
@click.option("--rounds", type=click.IntRange(2, 100), default=5, show_default=True, help="For each figure.")
@flower_option
@flower_env_option
@json_option
@naming_extra("demo")
def command(name: str, cars: int, rounds: int, flower: bool, flower_env: Path, as_json: bool) -> None:
    """A masked round's bytes and time, beside Flower's SecAgg+."""
    from agent.benchmark.rehearsal import noise
    from fleetlearn.model_file import load_model
    from hw_tests.benchmarks import masked
    from hw_tests.benchmarks.flower import environment, runs

    model = load_model(name, seed=0)
    hands = cars * [{task: noise(spec) for task, spec in model.tasks.items()}]
    figures: dict[str, Any] = {"ours": None, "flower": None}
    if flower:
        environment.prepare(flower_env, say)
    with scratch() as folder:
        say("Measuring our units")
        figures["ours"] = masked.measure(folder, model, hands, rounds)
        if flower:
            say("Measuring Flower")
            figures["flower"] = runs.secagg_plus(flower_env, folder / "flower", model, hands)
    show(figures, masked.targets(figures), as_json)
