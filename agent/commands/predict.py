from contextlib import closing, suppress
from pathlib import Path

import click
import msgspec

from agent.home import home_option
from agent.samples.batch import find_task, printable
from agent.samples.readers.options import hint_options
from agent.samples.readers.request import Hints
from agent.samples.store.sample_store import SampleStore
from fleetlink.errors import UserError
from fleetlink.io.cli import json_option
from fleetlink.io.unit_folder import UnitFolder

_BATCH = 32  # bounds the memory that a large encoder takes


@click.command()
@click.argument("task")
@click.argument("file", type=click.Path(path_type=Path))
@hint_options
@json_option
@home_option
def command(task: str, file: Path, hints: Hints, as_json: bool, unit: UnitFolder) -> None:
    """Run the served model on FILE, and print a line per sample.

    FILE is an image, a folder of images, or anything else that add-data takes. It needs no labels.
    """
    from agent.samples import read_inputs
    from agent.serving.predictor import Predictor

    model = unit.model()
    task = find_task(model, task)
    with Predictor(unit.path, task) as predictor:
        served = predictor.model
    if served.shape != model.tasks[task].shape:
        raise UserError(f"{task} has changed, and its new model is not served yet. Start the agent.")
    untrained = {} if served.trained else {"trained": False}
    if untrained:
        click.echo(f"Warning: {task} is not trained yet on this car, so its answers mean nothing.", err=True)
    columns: tuple[str, ...] = ()
    # A user who may not read the samples can still predict.
    with suppress(UserError, OSError), closing(SampleStore(unit.samples)) as store:
        columns = store.columns(task, model.tasks[task])
    for batch in read_inputs(file, model.tasks[task], hints, columns):
        for start in range(0, len(batch), _BATCH):
            for answer in served.predict(batch[start : start + _BATCH]):
                fields, text = served.kind.describe(answer, served.classes)
                line = msgspec.json.encode(fields | {"round": served.round} | untrained).decode()
                click.echo(line if as_json else f"{printable(text)}  round {served.round}")
