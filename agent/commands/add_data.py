from pathlib import Path

import click

from agent.home import home_option
from agent.samples.readers.options import drive_options, hint_options, label_options
from agent.samples.readers.request import Hints, Request
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder


@click.command()
@click.argument("task")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--test", is_flag=True, help="Keep them for `evaluate`, never to train or to choose a model.")
@click.option(
    "--replace",
    is_flag=True,
    help="First drop the task's training and held-out samples, or with --test its test samples.",
)
@click.option(
    "--unlabelled", is_flag=True, help="Leave the frames to the task's teacher, even if they have labels."
)
@label_options
@drive_options
@hint_options
@home_option
def command(
    task: str,
    paths: tuple[Path, ...],
    test: bool,
    replace: bool,
    unlabelled: bool,
    hints: Hints,
    unit: UnitFolder,
) -> None:
    """Add samples for a task. A running agent picks them up.

    PATH is an .npz file with x and y, a folder with a folder of images per class, GTSRB as it is
    published, an idx file of images, or CSV for signals. For masks and boxes it is a folder of
    frames, a list of them, or a COCO file. For values it is a CSV file that names images.
    For a forecast from GNSS it is an NMEA or GPX file, or a unit's logs folder.
    It may also be a video with --can, --dbc and --signal, or a ROS bag with --signal.
    A COLUMN is a name, or a number from 1.
    """
    from contextlib import closing
    from itertools import chain

    from agent.samples.batch import find_task, printable, takes_any_size
    from agent.samples.readers.reading import read_batches
    from agent.samples.readers.videos import check_drives
    from agent.samples.store.database import SPLITS
    from agent.samples.store.inbox import empty_inbox
    from agent.samples.store.sample_store import SampleStore
    from agent.samples.unlabelled import add_unlabelled, lack_labels
    from agent.settings import load_settings
    from agent.teacher.settings import has_teacher

    model, settings = unit.model(), load_settings(unit).samples
    task = find_task(model, task)
    spec = model.tasks[task]
    check_drives(paths, hints.drive)
    taught = has_teacher(load_settings(unit).teacher, task) and not (test or replace)
    if unlabelled and not taught:
        raise UserError(
            f"--unlabelled needs [teacher.{task}] in agent.toml, and neither --test nor --replace."
        )
    if unlabelled or (taught and lack_labels(paths, spec, hints)):
        click.echo("\n".join(add_unlabelled(unit.samples, task, spec, paths, hints, settings)))
        return
    empty_inbox(unit.samples)  # what came earlier is stored earlier, and so is replaced too
    with closing(SampleStore(unit.samples)) as store:
        staying = [split for split in SPLITS if not replace or (split == "test") != test]
        columns = list(store.columns(task, spec, staying))
        request = Request(hints=hints, any_size=takes_any_size(model, task), input_names=columns)
        batches = chain.from_iterable(read_batches(path, spec, request) for path in paths)
        batches = chain([next(batches)], batches)  # most wrong files fail here, before a store is made
        added = store.add(
            task, spec, batches, test=test, replace=replace, settings=settings, columns=request.input_names
        )
        inventory = store.inventory(model)

    click.echo(f"Added {added.new:,} {'test ' * test}sample{'s' * (added.new != 1)} to {task}.")
    for taken, file in request.taken.items():
        click.echo(printable(f"Columns of {file}: {taken}."))
    for line in request.note_lines():
        click.echo(printable(f"{line}."))
    for count, what in [
        (added.replaced, f"Dropped the {{}} earlier {'test' if test else 'training and held-out'} samples."),
        (added.known, "Skipped {} already stored."),
        (added.kept_for_test, "Skipped {} already kept for the test, and so never trained on."),
        (added.given_stays, "Skipped {} model-labelled, where a given label stays or is held out."),
        (added.relabelled, "Changed the label of {} already stored."),
        (added.moved_to_test, "Moved {} from training to the test. The model may have learnt them already."),
        (added.near_other_split, "Note: {} belong to a track or drive that is in both training and test."),
        (added.evicted, "The store is full (samples.max_mb): dropped {} of the largest classes."),
    ]:
        if count:
            click.echo(what.format(f"{count:,}"))
    for line in request.skipped.lines():
        click.echo(f"Skipped {line}.")
    for line in inventory.details(task):
        click.echo(f"Note: {line}.")
    counts = inventory.usable.get(task, {})
    train, holdout, kept = (counts.get(split, 0) for split in SPLITS)
    click.echo(
        f"{task} now has {train:,} to train on, {holdout:,} held out to judge models, {kept:,} to test."
    )
