from pathlib import Path

import click

from agent.home import home_option
from fleetlink.io.unit_folder import UnitFolder


@click.command()
@click.argument("task")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--test", is_flag=True, help="Keep them for `evaluate`, never to train or to choose a model.")
@click.option(
    "--replace", is_flag=True, help="Drop the task's other samples (with --test, its test samples)."
)
@home_option
def command(task: str, paths: tuple[Path, ...], test: bool, replace: bool, unit: UnitFolder) -> None:
    """Add samples for a task. A running agent picks them up.

    PATH is an .npz file with x and y, a folder with a folder of images per class, GTSRB as it is
    published, an idx file of images, or CSV for signals.
    """
    from contextlib import closing
    from itertools import chain

    from agent.samples.batch import Skipped, find_task
    from agent.samples.inbox import empty_inbox
    from agent.samples.reading import read_batches
    from agent.samples.store import SampleStore
    from agent.settings import load_settings

    model, settings = unit.model(), load_settings(unit).samples
    task = find_task(model, task)
    spec, skipped = model.tasks[task], Skipped()
    batches = chain.from_iterable(read_batches(path, spec, skipped) for path in paths)
    first = next(batches)  # most wrong files fail here, before a store is made for them
    empty_inbox(unit.samples)
    with closing(SampleStore(unit.samples)) as store:
        added = store.add(task, spec, chain([first], batches), test=test, replace=replace, settings=settings)
        inventory = store.inventory(model)

    click.echo(f"Added {added.new:,} {'test ' * test}sample{'s' * (added.new != 1)} to {task}.")
    for count, what in [
        (added.replaced, f"Dropped the {{}} earlier {'test' if test else 'training and held-out'} samples."),
        (added.known, "Skipped {} already stored."),
        (added.kept_for_test, "Skipped {} already kept for the test, and so never trained on."),
        (added.relabelled, "Changed the label of {} already stored."),
        (added.moved_to_test, "Moved {} from training to the test. The model may have learnt them already."),
        (added.near_other_split, "Note: {} belong to a track or drive that is in both training and test."),
        (added.evicted, "The store is full (samples.max_mb): dropped the oldest {} of the largest classes."),
    ]:
        if count:
            click.echo(what.format(f"{count:,}"))
    for line in skipped.lines():
        click.echo(f"Skipped {line}.")
    for line in inventory.details(task):
        click.echo(f"Note: {line}.")
    counts = inventory.usable.get(task, {})
    train, holdout, kept = (counts.get(split, 0) for split in ("train", "holdout", "test"))
    click.echo(
        f"{task} now has {train:,} to train on, {holdout:,} held out to judge models, {kept:,} to test."
    )
