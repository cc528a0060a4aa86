from contextlib import closing
from pathlib import Path

import click

from agent.home import home_option
from agent.samples.batch import find_task, printable
from agent.samples.store.database import SPLITS, Split
from agent.samples.store.inbox import empty_inbox
from agent.samples.store.sample_store import SampleStore
from agent.samples.store.waiting import WaitingFrames
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import UserError
from fleetlink.io.files import replacing
from fleetlink.io.unit_folder import UnitFolder


@click.command()
@click.argument("task")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="FILE.npz for the samples as x and y, or FILE.html for a page that shows them.",
)
@click.option("--test", is_flag=True, help="Write the test samples, not those that the car learns from.")
@click.option(
    "--drop-unused", is_flag=True, help="Delete those whose class, shape or task the model has lost."
)
@home_option
def command(task: str, out: Path | None, test: bool, drop_unused: bool, unit: UnitFolder) -> None:
    """Count a task's stored samples, show them or save them."""
    if out and out.suffix.lower() not in (".npz", ".html", ".htm"):
        raise UserError(f"--out {out} must end in .npz or .html.")
    if out and not out.parent.is_dir():
        raise UserError(f"there is no folder {out.parent}.")
    model = unit.model()
    empty_inbox(unit.samples)
    with closing(SampleStore(unit.samples)) as store:
        if out or task not in store.counts():  # a task that the model has lost can be counted and dropped
            task = find_task(model, task)
        if drop_unused:
            click.echo(f"Dropped {store.drop_unused(task, model):,} that the model cannot use.")
        inventory = store.inventory(model)
        train, holdout, kept = (inventory.usable.get(task, {}).get(split, 0) for split in SPLITS)
        notes = [f"{task} has {train:,} to train on, {holdout:,} held out to judge models, {kept:,} to test."]
        if by_model := inventory.model_labelled.get(task):
            notes.append(f"Of those to train on, {by_model:,} are model-labelled.")
        if waiting := len(WaitingFrames(unit.samples, task)):
            notes.append(f"{waiting:,} more wait for a label.")
        notes += [f"Note: {line}." for line in inventory.details(task)]
        for note in notes:
            click.echo(printable(note))
        if out:
            _write(out, store, task, model.tasks[task], test, notes)


def _write(out: Path, store: SampleStore, task: str, spec: TaskSpec, test: bool, notes: list[str]) -> None:
    from agent.samples.npz_export import write_npz
    from agent.samples.page import samples_page

    splits: tuple[Split, ...] = ("test",) if test else ("train", "holdout")
    kind = "test samples" if test else "training and held-out samples"
    with store.snapshot(task, spec, *splits) as samples:
        if not len(samples):
            raise UserError(f"{task} has no {kind} to write.")
        with replacing(out, 0o666) as file:  # a full disk must not cost an earlier file
            if out.suffix.lower() == ".npz":
                write_npz(file, samples, spec)
            else:
                notes = [*notes, f"This page shows the {kind}."]
                file.write(samples_page(task, spec, samples, store.columns(task, spec), notes).encode())
        click.echo(printable(f"Wrote {out}, from the {len(samples):,} {kind}."))
