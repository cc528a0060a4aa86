import os
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from agent.home import home_option
from agent.samples.batch import Array, find_task, printable
from agent.samples.readers.options import frames_option, hint_options
from agent.samples.readers.request import Hints
from agent.samples.store.sample_store import SampleStore
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import UserError
from fleetlink.io.cli import json_option
from fleetlink.io.unit_folder import UnitFolder

if TYPE_CHECKING:
    from agent.serving.inference import ServedModel

_BATCH = 32  # bounds the memory that a large encoder takes

_Answers = Iterator[tuple[str | None, Array, Array]]
"""For each sample: its file's name, the sample, and its answer."""


@click.command()
@click.argument("task")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--draw",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also write each image there, as a PNG with the answer on it.",
)
@frames_option
@hint_options
@json_option
@home_option
def command(task: str, file: Path, draw: Path | None, hints: Hints, as_json: bool, unit: UnitFolder) -> None:
    """Run the served model on FILE, and print a line per sample.

    FILE is an image, a folder of images, or anything else that add-data takes. It needs no labels.
    """
    from agent.samples.readers.images import SUFFIXES
    from agent.samples.readers.reading import named_frames
    from agent.serving.drawing import draw_answer
    from agent.serving.pictures import PictureFolder
    from agent.serving.predictor import Predictor

    model = unit.model()
    task = find_task(model, task)
    spec = model.tasks[task]
    if draw and spec.input != "image":
        raise UserError(f"{task} takes signals, so there is no picture to draw on. Leave out --draw.")
    if named := named_frames(file, spec, hints):
        file = Path(os.path.commonpath([frame.parent for frame in named]))
    pictures = PictureFolder(draw, file) if draw else None
    with Predictor(unit.path, task) as predictor:
        served = predictor.model
    if served.shape != spec.shape:
        raise UserError(f"{task} has changed, and its new model is not served yet. Start the agent.")
    untrained = {} if served.trained else {"trained": False}
    if untrained:
        click.echo(f"Warning: {task} is not trained yet on this car, so its answers mean nothing.", err=True)
    if (served.takes_any_size or draw or named) and (file.is_dir() or file.suffix.lower() in SUFFIXES):
        answers = _of_images(served, spec, file, named, hints)
    else:
        answers = _of_samples(served, spec, file, hints, _columns(unit, task, spec))
    for number, (name, sample, answer) in enumerate(answers, 1):
        if pictures:
            pictures.save(name or f"{number:06}", draw_answer(sample, answer, served.kind, served.classes))
        fields, text = served.kind.describe(answer, served.classes)
        if name:
            fields, text = {"file": printable(name)} | fields, f"{name}: {text}"
        line = msgspec.json.encode(fields | {"round": served.round} | untrained).decode()
        click.echo(line if as_json else f"{printable(text)}  round {served.round}")


def _of_images(
    served: "ServedModel", spec: TaskSpec, path: Path, named: list[Path], hints: Hints
) -> _Answers:
    from agent.samples import read_frames
    from agent.samples.readers.images import read_image

    for name, frame in read_frames(path, hints.bits, named):
        file = path / name if path.is_dir() else path
        x = frame if served.takes_any_size else read_image(file, spec, hints.bits)
        yield name, frame, served.predict(x[None])[0]


def _of_samples(
    served: "ServedModel", spec: TaskSpec, path: Path, hints: Hints, columns: tuple[str, ...]
) -> _Answers:
    from agent.samples import read_inputs

    for batch in read_inputs(path, spec, hints, columns, served.takes_any_size):
        for start in range(0, len(batch), _BATCH):
            samples = batch[start : start + _BATCH]
            yield from ((None, *pair) for pair in zip(samples, served.predict(samples), strict=True))


def _columns(unit: UnitFolder, task: str, spec: TaskSpec) -> tuple[str, ...]:
    # A user who may not read the samples can still predict.
    with suppress(UserError, OSError), closing(SampleStore(unit.samples)) as store:
        return store.columns(task, spec)
    return ()
