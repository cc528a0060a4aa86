"""Reads signals from CSV: a row per sample, or a row per time step."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from agent.samples.batch import CUT_OFF, Batch, Skipped, batch_size, digest, group_of, unlabelled
from agent.samples.gnss_windows import WINDOWS
from agent.samples.readers import drives, speed_log
from agent.samples.readers.cells import column_name, is_missing
from agent.samples.readers.columns import TARGET, Columns, Y, choose_columns
from agent.samples.readers.request import Request
from agent.samples.readers.sheet import Sheet
from fleetlearn.tasks import Targets, kind_of
from fleetlearn.tasks.labels import class_named, label_of
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit

SUFFIXES = (".csv", ".tsv")
WINDOWS_PER_GROUP = 10  # neighbouring windows of a log are alike
MAX_GAP_STEPS = 2.5  # lets jitter and one lost row through


def read_signal_files(files: Iterable[Path], spec: TaskSpec, request: Request) -> Iterator[Batch]:
    for file in files:
        if spec.source in WINDOWS and drives.is_drive(file, spec):
            yield from drives.read_drive(file, spec, request)
            continue
        if file.suffix.lower() not in SUFFIXES or not file.is_file():
            request.skipped.note("neither CSV nor a drive" if spec.source in WINDOWS else "not CSV", file)
            continue
        within = Skipped()
        try:
            yield from read_csv(file, spec, replace(request, skipped=within))
        except Unfit as error:
            raise Unfit(f"{file.name}: {error}") from None
        for reason, (count, first) in within.reasons.items():
            request.skipped.note(reason, f"{file}, {first}", count)


def read_csv(path: Path, spec: TaskSpec, request: Request) -> Iterator[Batch]:
    if spec.input != "signal":
        raise Unfit("this task takes images, not CSV. Give a folder, or an npz or idx file")
    hints = request.hints
    named = {column_name(name) for name in (*hints.inputs, *hints.target, hints.speed or "")}
    keys = {name for name in (*named, *request.input_names, "time", "timestamp") if name[:1].isalpha()}

    def is_key(name: str) -> object:
        known = name in keys or TARGET.fullmatch(name) or Y.fullmatch(name) or speed_log.is_speed(name)
        return known and class_named(name, spec.classes) is None

    sheet = Sheet(path, is_key)
    if sheet.is_empty():
        return
    if speed_log.is_log_for(spec, sheet, hints):
        log = speed_log.SpeedLog(sheet, hints)
        taken, samples = log.describe(), log.samples(request)
    else:
        columns = choose_columns(sheet, spec, request)
        taken, samples = columns.describe(sheet), _samples(sheet, columns, spec, request.skipped)
    request.taken.setdefault(taken, path.name)
    while some := list(islice(samples, batch_size(spec))):
        yield Batch(*map(np.concatenate, zip(*some, strict=True)))


def _samples(sheet: Sheet, columns: Columns, spec: TaskSpec, skipped: Skipped) -> Iterator[Batch]:
    """Windows of time steps cross no missing value, no gap in time, and no change of label or group."""
    steps, clock = math.prod(spec.shape) // len(columns.inputs), columns.clock
    kind = kind_of(spec)
    stored = kind.targets
    window: list[list[float]] = []
    run: object = None
    made = group = line = 0
    time_s = math.nan

    def drop_window(reason: str = "rows too few for a whole sample") -> None:
        if window:
            skipped.note(reason, f"near line {line}", len(window))
        window.clear()

    for line, cells in sheet.rows():
        values = [sheet.number(cells[column], line) for column in columns.inputs] if cells else []
        y = read_target(sheet, [cells[column] for column in columns.targets], line, stored) if cells else []
        if cells is None or any(map(math.isnan, values + y)):
            if not columns.targets:
                raise Unfit(f"line {line} {'lacks a value' if cells else 'was cut off'}")
            skipped.note("with a missing value" if cells else CUT_OFF, f"line {line}")
            drop_window()
            continue
        name = "" if columns.group is None else cells[columns.group]
        if run != (this_run := (name, y if stored.is_label else None)):
            drop_window()
            run, made = this_run, 0
        if clock:
            before_s, time_s = time_s, clock.read_if_possible(cells, line)
            if time_s < before_s or time_s - before_s > MAX_GAP_STEPS * clock.usual_step_s:
                drop_window("rows before a gap or a step back in time")
                made = 0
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
        target = np.array(y, stored.dtype) if stored.is_label else kind.fit_targets(np.array([y]))
        yield Batch(x, target, np.array([group]))
    drop_window()


def read_target(sheet: Sheet, cells: list[str], line: int, stored: Targets) -> list[float]:
    """NaN where a value is missing."""
    if not stored.is_label:
        return [sheet.number(cell, line) for cell in cells]
    try:
        return [_label(sheet, cell, stored.classes) for cell in cells]
    except Unfit as error:
        raise Unfit(f"line {line}: {error}") from None


def _label(sheet: Sheet, cell: str, classes: tuple[str, ...]) -> float:
    if (label := class_named(cell, classes)) is not None:  # first, as a class may be called None or NA
        return label
    if is_missing(cell):
        return math.nan
    with suppress(Unfit):  # NumPy and spreadsheets write the label 3 as 3,0 or 3.000e+00
        cell = f"{sheet.number(cell, 0):.15g}"
    return label_of(cell, classes)
