import time
from collections import Counter

import click

from agent.home import home_option
from fleetlink.errors import UserError
from fleetlink.io.cli import set_option
from fleetlink.io.unit_folder import UnitFolder

_STORE_EVERY_S = 30.0


@click.command()
@click.argument("task")
@click.option("--threads", type=click.IntRange(1, 256), default=1, show_default=True)
@set_option
@home_option
def command(task: str, threads: int, overrides: tuple[str, ...], unit: UnitFolder) -> None:
    """Label a task's frames with its teacher now, at full speed.

    A running agent does the same by itself, at idle priority. If you interrupt it, nothing is lost.
    """
    from agent.samples.batch import find_task, printable
    from agent.samples.overview import overview, overview_rows
    from agent.samples.store.inbox import empty_inbox
    from agent.serving.sessions import PROVIDERS
    from agent.settings import load_settings
    from agent.teacher.labelling import label
    from agent.teacher.settings import teachers_by_task
    from agent.teacher.teacher import Teacher

    model = unit.model()
    task = find_task(model, task)
    settings = teachers_by_task(load_settings(unit, overrides).teacher, model)[0].get(task)
    if settings is None:
        raise UserError(
            f'{task} has no teacher. Put model = "FILE.onnx" under [teacher.{task}] in agent.toml.'
        )
    teacher = Teacher(task, model.tasks[task], settings, unit.path, PROVIDERS, threads)
    if teacher.untaught:
        click.echo(printable(f"Note: the teacher does not know {', '.join(teacher.untaught)}."))
    outcomes: Counter[str | None] = Counter()
    stored_s, start_s = time.monotonic(), time.process_time()
    empty_inbox(unit.samples)
    try:
        for outcome in label(teacher, unit.samples, task, model.tasks[task]):
            outcomes[outcome] += 1
            if time.monotonic() - stored_s > _STORE_EVERY_S:
                empty_inbox(unit.samples)
                stored_s = time.monotonic()
                click.echo(f"{outcomes.total():,} frames so far", err=True)
    finally:
        empty_inbox(unit.samples)
    cost = (
        f", in {(time.process_time() - start_s) / outcomes.total():.2f} CPU-seconds each" if outcomes else ""
    )
    done = outcomes.pop(None, 0)
    click.echo(f"Labelled {done:,} frame{'s' * (done != 1)}{cost}.")
    for why, count in outcomes.items():
        click.echo(f"Skipped {count:,} {why}.")
    for heading, text in overview_rows({name: each for name, each in overview(unit).items() if name == task}):
        click.echo(f"{heading:<8} {text}")
