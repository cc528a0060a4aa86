import json
from typing import Any

import click

from agent.home import home_option
from fleetlink.io.cli import json_option, set_option
from fleetlink.io.unit_folder import UnitFolder

_LATENCY = "median {median_ms:.2f} ms, p99 {p99_ms:.2f} ms, {late} of {frames} frames late, {failed} failed"
_TRAINING = "{samples_per_cpu_s:,.0f} samples per CPU-second; a round takes {round_s:.2f} s on the {device}"
_MEMORY = "trainer {trainer_peak:.0f} MiB at its peak; a process that predicts {predictor:.0f} MiB"


@click.command()
@click.argument("task", required=False)
@click.option(
    "--seconds",
    type=click.FloatRange(0.1, 3600),
    default=10,
    show_default=True,
    help="Of frames without training, and again with it.",
)
@json_option
@home_option
@set_option
def command(
    task: str | None, seconds: float, as_json: bool, unit: UnitFolder, overrides: tuple[str, ...]
) -> None:
    """Measure this unit's model on this board: latency, training speed and memory.

    Frames come at 30 a second, on the core that the trainer uses. TASK defaults to the one with the largest
    input, together with all that share its pyramid. It trains on noise in a scratch folder, so it needs no
    data or server, and changes nothing.
    """
    import asyncio
    import math

    from agent.benchmark.rehearsal import noise, rehearse
    from agent.samples.batch import find_task
    from agent.settings import load_settings
    from fleetlink.config.model_spec import PYRAMID
    from fleetlink.errors import UserError
    from fleetlink.io.files import is_in_use

    if math.isnan(seconds):
        raise UserError("--seconds must be a number.")
    model, settings = unit.model(), load_settings(unit, overrides)
    largest = max(model.tasks, key=lambda name: math.prod(model.tasks[name].shape))
    name = find_task(model, task) if task else largest
    part = model.tasks[name].part
    is_joint = not task and model.encoder[part].module == PYRAMID
    others = [each for each, spec in model.tasks.items() if is_joint and spec.part == part and each != name]
    channels = model.tasks[name].shape[2:]
    tasks = [name, *(each for each in others if model.tasks[each].shape[2:] == channels)]
    if is_in_use(unit.path):
        click.echo("The agent is running, and its training may disturb these figures.", err=True)

    async def measure() -> dict[str, Any]:
        samples = {each: noise(model.tasks[each]) for each in tasks}
        async with rehearse(unit, samples, settings.trainer) as rehearsal:
            training = await rehearsal.training_speed(rounds=math.ceil(seconds / 4))
            quiet, busy, film = await rehearsal.compare(unit.path, seconds)
        return {
            "model": model.name,
            "task": name,
            "tasks": tasks,
            "provider": film.provider,
            "without_training": quiet,
            "with_training": busy,
            "memory_mib": {"trainer_peak": training.pop("trainer_peak_mib"), "predictor": film.memory_mib},
            "training": {**training, "device": rehearsal.trainer.device},
        }

    figures = asyncio.run(measure())
    if as_json:
        click.echo(json.dumps(figures))
        return
    named = f"task{'s' * (len(tasks) > 1)} {', '.join(tasks)}"
    for label, text in [
        ("model", f"{model.name}, {named}, served by {figures['provider']}"),
        ("without training", _LATENCY.format_map(figures["without_training"])),
        ("with training", _LATENCY.format_map(figures["with_training"])),
        ("training", _TRAINING.format_map(figures["training"])),
        ("memory", _MEMORY.format_map(figures["memory_mib"])),
    ]:
        click.echo(f"{label:<17} {text}")
