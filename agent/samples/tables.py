"""Reads signals from CSV: a row per sample, or a row per time step."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agent.samples import speed_log
from agent.samples.arrays import GROUP_NAMES
from agent.samples.batch import Batch, Skipped, batch_size, digest, group_of, unlabelled
from agent.samples.errors import Unfit
from agent.samples.labels import class_named, label_of
from agent.samples.sheet import Sheet, is_missing
from fleetlink.model_spec import TaskSpec

SUFFIXES = (".csv", ".tsv")
WINDOWS_PER_GROUP = 10  # neighbouring windows of a log are alike
_TARGET = re.compile(r"(?:label|class|target)(?:_?(?:id|name|\d+))?")
_Y = re.compile(r"y_?\d*")
_IGNORED = re.compile(r"id|index|row|unnamed_0|date|datetime|date_time|time(?:stamp)?(?:_[a-z]+)?")


class Columns(NamedTuple):
    inputs: list[int]
    targets: list[int]
    group: int | None


def read_csv_files(
    files: Iterable[Path], spec: TaskSpec, skipped: Skipped, labelled: bool
) -> Iterator[Batch]:
    for file in files:
        if file.suffix.lower() not in SUFFIXES or not file.is_file():
            skipped.note("not CSV", file)
            continue
        within = Skipped()
        try:
            yield from read_csv(file, spec, within, labelled)
        except Unfit as error:
            raise Unfit(f"{file.name}: {error}") from None
        for reason, (count, first) in within.reasons.items():
            skipped.note(reason, f"{file}, {first}", count)


def read_csv(path: Path, spec: TaskSpec, skipped: Skipped, labelled: bool) -> Iterator[Batch]:
    if spec.input != "signal":
        raise Unfit("this task takes images, not CSV. Give a folder, or an npz or idx file")

    def is_key(name: str) -> object:
        known = _TARGET.fullmatch(name) or _Y.fullmatch(name) or speed_log.is_speed(name)
        return known and name not in {"_".join(label.casefold().split()) for label in spec.classes}

    sheet = Sheet(path, is_key)
    if sheet.is_empty():
        return
    if spec.source == "gnss_speed" and sum(map(speed_log.is_speed, sheet.names)) in range(1, spec.shape[0]):
        samples = speed_log.read_speed_log(sheet, skipped, labelled)
    else:
        samples = _samples(sheet, _columns(sheet, spec, labelled), spec, skipped)
    while some := list(islice(samples, batch_size(spec))):
        yield Batch(*map(np.concatenate, zip(*some, strict=True)))


def _columns(sheet: Sheet, spec: TaskSpec, labelled: bool) -> Columns:
    names, size = sheet.names, math.prod(spec.shape)
    fitting = (size, spec.shape[-1] if len(spec.shape) == 2 else 1 if len(spec.shape) == 1 else size)
    group = next((column for column, name in enumerate(names) if name in GROUP_NAMES), None)
    used = [
        column
        for column, name in enumerate(names)
        if column != group
        and not _IGNORED.fullmatch(name)
        and (name if sheet.has_header else sheet.examples[column])
    ]
    outputs = 1 if spec.classes else spec.outputs
    targets = [column for column in used if _TARGET.fullmatch(names[column])]
    axes = "x" in names and "y" in names and len(used) in fitting  # as an accelerometer's x, y and z
    if not targets and not axes and "z" not in names:
        targets = [column for column in used if _Y.fullmatch(names[column])]
    if not targets and len(used) - outputs in fitting:
        targets = used[-outputs:] if labelled or len(used) not in fitting else []
    inputs = [column for column in used if column not in targets]
    if len(inputs) not in fitting:  # perhaps there are notes beside the numbers
        inputs = [column for column in inputs if sheet.examples[column] and not sheet.holds_text(column)]
    if len(inputs) not in fitting:
        steps = f" (or {fitting[1]}, with a row per time step)" if fitting[1] != size else ""
        log = ". A speed log needs the columns time and speed_mps" if spec.source == "gnss_speed" else ""
        raise Unfit(f"this task takes {size} input columns{steps}, but the file has {len(inputs)}{log}")
    if labelled and len(targets) != outputs:
        wanted = "label" if spec.classes else "target" if outputs == 1 else f"target 1 to target {outputs}"
        raise Unfit(f"the file has {len(targets)} columns for what is to be learnt. It needs: {wanted}")
    return Columns(inputs, targets if labelled else [], group)


def _samples(sheet: Sheet, columns: Columns, spec: TaskSpec, skipped: Skipped) -> Iterator[Batch]:
    """Rows of time steps are cut into windows that cross no missing value and no change of label or group."""
    steps = math.prod(spec.shape) // len(columns.inputs)
    window: list[list[float]] = []
    run: object = None
    made = group = line = 0

    def drop_window() -> None:
        if window:
            skipped.note("rows too few for a whole sample", f"near line {line}", len(window))
        window.clear()

    for line, cells in sheet.rows():
        values = [sheet.number(cells[column], line) for column in columns.inputs]
        if any(
            is_missing(cells[column]) and class_named(cells[column], spec.classes) is None
            for column in columns.targets
        ) or any(map(math.isnan, values)):
            if not columns.targets:
                raise Unfit(f"line {line} lacks a value")
            skipped.note("with a missing value", f"line {line}")
            drop_window()
            continue
        y = _target(sheet, [cells[column] for column in columns.targets], line, spec)
        name = "" if columns.group is None else cells[columns.group]
        if run != (this_run := (name, y if spec.classes else None)):
            drop_window()
            run, made = this_run, 0
        window.append(values)
        if len(window) < steps:
            continue
        x = np.array(window, "<f4").reshape(1, *spec.shape)
        window.clear()
        if not columns.targets:
            yield unlabelled(x)
            continue
        if name or steps == 1 or made % WINDOWS_PER_GROUP == 0:
            group = group_of(name) if name else digest(x.tobytes())
        made += 1
        yield Batch(x, np.array(y, np.int64) if spec.classes else np.array([y], "<f4"), np.array([group]))
    drop_window()


def _target(sheet: Sheet, cells: list[str], line: int, spec: TaskSpec) -> list[float]:
    if not spec.classes:
        return [sheet.number(cell, line) for cell in cells]
    try:
        return [label_of(_whole_number(sheet, cell, spec), spec.classes) for cell in cells]
    except Unfit as error:
        raise Unfit(f"line {line}: {error}") from None


def _whole_number(sheet: Sheet, cell: str, spec: TaskSpec) -> str:
    """NumPy and spreadsheets write the label 3 as 3.0 or 3.000e+00."""
    try:
        number = sheet.number(cell, 0)
    except Unfit:
        return cell
    return str(int(number)) if number.is_integer() and cell not in spec.classes else cell
