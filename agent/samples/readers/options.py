"""The options with which `add-data` and `predict` are told what a file leaves open."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from agent.samples.readers.request import DriveHints, Hints
from agent.samples.speed import MPS_PER_UNIT
from agent.sensors.labels.rule import MAX_AGE_S


def _columns(_context: object, _option: object, given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for names in given for name in names.split(","))


def _renamings(_context: object, _option: object, given: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    parts = [each.rpartition("=") for each in given]
    if not all(old.strip() and new.strip() for old, _, new in parts):
        raise click.BadParameter("write the labels' name and then the task's, as in 'stop sign=stop'.")
    return tuple((old.strip(), new.strip()) for old, _, new in parts)


_OPTIONS = [
    click.option(
        "--inputs",
        multiple=True,
        callback=_columns,
        metavar="A,B,...",
        help="A table's inputs, in this order.",
    ),
    click.option(
        "--target", multiple=True, callback=_columns, metavar="A,...", help="Its label, or its target values."
    ),
    click.option("--group", metavar="COLUMN", help="The column that names a drive or sign, or `none`."),
    click.option("--time", metavar="COLUMN", help="The column of times, or `none` to ignore gaps."),
    click.option("--speed", metavar="COLUMN", help="The car's speed in a speed log."),
    click.option("--speed-unit", type=click.Choice(list(MPS_PER_UNIT)), help="If its name has none."),
    click.option("--bits", type=click.IntRange(8, 16), help="How many bits of a 16-bit image are filled."),
]
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
frames_option = click.option(
    "--frames", type=_FOLDER, help="Where the frames are that a table, list or COCO file names."
)
_LABEL_OPTIONS = [
    frames_option,
    click.option("--labels", type=_FOLDER, help="Where the frames' masks or boxes are."),
    click.option(
        "--classes",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="The names of the masks' values or colours, or of YOLO's numbers.",
    ),
    click.option(
        "--ignore", multiple=True, metavar="VALUE", help="A mask's value, R,G,B or class not to learn."
    ),
    click.option(
        "--rename",
        multiple=True,
        callback=_renamings,
        metavar="OLD=NEW",
        help="A class of the masks or boxes, and the task's class that it counts as.",
    ),
]
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_DRIVE_OPTIONS = [
    click.option("--can", type=_FILE, metavar="LOG", help="The candump, ASC or BLF log that labels a video."),
    click.option("--dbc", type=_FILE, help="Describes the log's signals."),
    click.option(
        "--signal",
        "signals",
        multiple=True,
        metavar="NAME",
        help="The label: a signal, a sum such as A+0.1*B, or a bag's TOPIC.FIELD. Repeat it for more.",
    ),
    click.option("--scale", default=1.0, metavar="K", help="Multiplies the label."),
    click.option("--start", type=float, metavar="T", help="The log's time at the first frame."),
    click.option(
        "--ahead", default=0.0, metavar="S", help="Read the label this many seconds after the frame."
    ),
    click.option("--when", default="", metavar="CONDITION", help="Take only frames with, say, 'SPEED > 5'."),
    click.option("--max-age", default=MAX_AGE_S, metavar="S", help="How far in time a fresh signal may be."),
    click.option("--channel", metavar="NAME", help="The bus to read, in a log of several."),
    click.option("--topic", metavar="NAME", help="The images, in a bag that has several topics of them."),
]


def drive_options(command: Callable[..., None]) -> Callable[..., None]:
    """Above `hint_options`, it adds the hints for a video or a bag."""

    @wraps(command)
    def with_drive(**given: Any) -> None:
        drive = DriveHints(**{field.name: given.pop(field.name) for field in fields(DriveHints)})
        command(drive=drive, **given)

    decorated: Callable[..., None] = with_drive
    for option in reversed(_DRIVE_OPTIONS):
        decorated = option(decorated)
    return decorated


def label_options(command: Callable[..., None]) -> Callable[..., None]:
    """Above `hint_options`, it adds the hints that only labels need."""
    for option in reversed(_LABEL_OPTIONS):
        command = option(command)
    return command


def hint_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `hints`."""

    @wraps(command)
    def with_hints(**given: Any) -> None:
        hints = Hints(**{field.name: given.pop(field.name) for field in fields(Hints) if field.name in given})
        command(hints=hints, **given)

    decorated: Callable[..., None] = with_hints
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
