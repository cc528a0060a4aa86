"""Reads a table that gives values or a class for each image that it names."""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from agent.samples.batch import CUT_OFF, Array, Batch
from agent.samples.readers.annotated.frames import Annotated, frame_batches
from agent.samples.readers.annotated.names import NOT_FOUND, FrameFinder, has_image_suffix
from agent.samples.readers.arrays import GROUP_NAMES
from agent.samples.readers.cells import column_name, is_missing, marks
from agent.samples.readers.columns import IGNORED_NAME, NO_COLUMN, TARGET, Y
from agent.samples.readers.request import Hints, Request
from agent.samples.readers.sheet import Sheet
from agent.samples.readers.tables import read_target
from fleetlearn.tasks import Targets, kind_of
from fleetlearn.tasks.labels import class_named
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit

_FRAME = re.compile(r"(?:frame|image|img|file|path)_?(?:id|name|path|file)?")


def read_values(path: Path, spec: TaskSpec, request: Request) -> Iterator[Batch]:
    return frame_batches(_frames(path, spec, request), spec, request)


def frames_in_table(path: Path, request: Request) -> Iterator[Path]:
    """In its order. It needs no targets."""
    sheet, finder = _opened(path, request.hints)
    if sheet.is_empty():
        return
    named = _frame_column(sheet, finder, request.hints)
    for line, cells in sheet.rows():
        if cells and (file := finder.find(cells[named])):
            yield file
        else:
            request.skipped.note(NOT_FOUND if cells else CUT_OFF, f"line {line}")


def _opened(path: Path, hints: Hints) -> tuple[Sheet, FrameFinder]:
    finder = FrameFinder(hints.frames or path.parent)
    keys = set(map(column_name, (*hints.inputs, *hints.target)))
    sheet = Sheet(
        path,
        is_key=lambda name: name[:1].isalpha() and (name in keys or _FRAME.fullmatch(name)),
        is_data=lambda cell: marks(cell) or has_image_suffix(cell) or finder.candidates(cell),
    )
    return sheet, finder


def _frames(path: Path, spec: TaskSpec, request: Request) -> Iterator[Annotated]:
    hints, kind = request.hints, kind_of(spec)
    sheet, finder = _opened(path, hints)
    if sheet.is_empty():
        return
    named = _frame_column(sheet, finder, hints)
    drive = next((column for column, name in enumerate(sheet.names) if name in GROUP_NAMES), None)
    if hints.group:
        drive = None if hints.group.lower() == NO_COLUMN else sheet.find(hints.group)
    targets = list(map(sheet.find, hints.target)) or _targets(sheet, kind.targets, {named, drive})
    if len(targets) != kind.targets.size:
        raise Unfit(f"--target names {len(targets)} columns, but this task takes {kind.targets.size}")
    unused = sheet.titles(column for column in range(sheet.width) if column not in (named, drive, *targets))
    taken = f"frames: {sheet.title(named)}; target: {sheet.titles(targets)}"
    request.taken.setdefault(taken + (unused and f"; not used: {unused}"), path.name)
    for line, cells in sheet.rows():
        y = read_target(sheet, [cells[column] for column in targets], line, kind.targets) if cells else []
        if cells is None or any(map(math.isnan, y)):
            request.skipped.note("with a missing value" if cells else CUT_OFF, f"line {line}")
        elif (file := finder.find(cells[named])) is None:
            request.skipped.note(NOT_FOUND, f"{cells[named][:200]} in line {line}")
        else:
            target = np.array(y, np.int64) if kind.targets.is_label else kind.fit_targets(np.array([y]))
            name = "" if drive is None else cells[drive]
            yield Annotated(file, partial(_given, target[0]), name, name if name and hints.group else None)


def _given(target: Array, _picture: object) -> Array:
    return target


def _frame_column(sheet: Sheet, finder: FrameFinder, hints: Hints) -> int:
    """A column that counts the rows may fit frames called 0.jpg, 1.jpg too, so it comes last."""
    if hints.inputs:
        return sheet.find(hints.inputs[0])

    def rank(column: int) -> tuple[bool, bool, int]:
        cells = sheet.examples[column]
        found = sum(bool(finder.candidates(cell)) for cell in set(cells))
        return any(map(has_image_suffix, cells)), bool(found and _FRAME.fullmatch(sheet.names[column])), found

    best = max(range(sheet.width), key=rank)
    if not any(rank(best)):
        raise Unfit(
            "this task takes images, and no column names any that lie beside the file. "
            "Name the frames' folder with --frames"
        )
    return best


def _targets(sheet: Sheet, stored: Targets, taken: set[int | None]) -> list[int]:
    names = sheet.names
    free = [
        column
        for column, name in enumerate(names)
        if column not in taken and not IGNORED_NAME.fullmatch(name) and (name or not sheet.has_header)
    ]
    choices = [[column for column in free if TARGET.fullmatch(names[column]) or Y.fullmatch(names[column])]]
    if stored.is_label:
        choices += [[column for column in free if _names_classes(sheet, column, stored)], free]
    else:
        measured = [column for column in free if _has_digits(sheet, column) and not _is_flag(sheet, column)]
        choices += [free, measured]
    for columns in choices:
        if len(columns) == stored.size:
            return columns
    wanted = (
        "the class" if stored.is_label else "the value" if stored.size == 1 else f"the {stored.size} values"
    )
    if len(free) < stored.size:
        raise Unfit(f"beside the frames' names it has too few columns for {wanted} to learn")
    raise Unfit(f"name {wanted} to learn with --target, from: {sheet.titles(free)}")


def _names_classes(sheet: Sheet, column: int, stored: Targets) -> bool:
    return any(class_named(cell, stored.classes) is not None for cell in sheet.examples[column])


def _has_digits(sheet: Sheet, column: int) -> bool:
    """Also numbers that cannot be read, such as (0.5), lest another column be learnt in their place."""
    return any(re.search(r"\d", cell) and not has_image_suffix(cell) for cell in sheet.examples[column])


def _is_flag(sheet: Sheet, column: int) -> bool:
    """It holds both 0 and 1 and nothing else, which a measurement hardly does."""
    seen: set[float] = set()
    for line, cells in sheet.rows():
        if cells and not is_missing(cell := cells[column]):
            seen.add(sheet.number(cell, line) if marks(cell) else math.nan)
            if not seen <= {0, 1}:
                return False
    return len(seen) == 2
