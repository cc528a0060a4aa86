"""Decides which of a table's columns are inputs, targets, the group and the time."""

import math
import re
from typing import NamedTuple

from agent.samples.readers import speed_log
from agent.samples.readers.arrays import GROUP_NAMES
from agent.samples.readers.clock import Clock, time_columns
from agent.samples.readers.request import Request
from agent.samples.readers.sheet import Sheet
from fleetlearn.tasks import kind_of
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit

NO_COLUMN = "none"
TARGET = re.compile(r"(?:label|class|target)(?:_?(?:id|name|\d+))?")
Y = re.compile(r"y_?\d*")
IGNORED_NAME = re.compile(r"id|index|row|unnamed_0|date|datetime|date_time|time(?:stamp)?(?:_[a-z]+)?")


class Columns(NamedTuple):
    inputs: list[int]
    targets: list[int]
    group: int | None
    clock: Clock | None
    """Only where a row is a time step."""

    def describe(self, sheet: Sheet) -> str:
        time = [self.clock.column] if self.clock else []
        group = [] if self.group is None else [self.group]
        used = {*self.inputs, *self.targets, *group, *time}
        roles = {
            "inputs": sheet.titles(self.inputs),
            "target": sheet.titles(self.targets),
            "group": sheet.titles(group),
            "time": sheet.titles(time),
            "not used": sheet.titles(column for column in range(sheet.width) if column not in used),
        }
        return "; ".join(f"{role}: {titles}" for role, titles in roles.items() if titles)


def choose_columns(sheet: Sheet, spec: TaskSpec, request: Request) -> Columns:
    hints, names = request.hints, sheet.names
    times = time_columns(sheet)
    groups = [column for column, name in enumerate(names) if name in GROUP_NAMES]
    targets = list(map(sheet.find, hints.target))
    inputs = list(map(sheet.find, hints.inputs)) or _known_inputs(sheet, request)
    time = _one(sheet, hints.time, [column for column in times if column not in inputs + targets])
    group = _one(sheet, hints.group, [column for column in groups if column not in inputs + targets])
    if twice := [column for column in inputs if (inputs + targets).count(column) > 1]:
        raise Unfit(f"the column {sheet.title(twice[0])} is named twice among the inputs and targets")
    aside = {time, group, *times, *groups, *inputs, *targets}
    free = [
        column
        for column, name in enumerate(names)
        if column not in aside
        and not IGNORED_NAME.fullmatch(name)
        and (name if sheet.has_header else sheet.examples[column])
    ]
    if request.labelled or not inputs:
        targets = targets or _targets(sheet, spec, free, inputs, request.labelled)
    inputs = inputs or _inputs(sheet, spec, [column for column in free if column not in targets])
    _check_counts(sheet, spec, inputs, targets if request.labelled else None, free)
    _check_names(sheet, inputs, request)
    is_log = len(inputs) < math.prod(spec.shape)
    clock = Clock(sheet, time) if is_log and time is not None else None
    return Columns(inputs, targets if request.labelled else [], group, clock)


def _one(sheet: Sheet, named: str | None, candidates: list[int]) -> int | None:
    if named is None:
        return next(iter(candidates), None)
    return None if named.lower() == NO_COLUMN else sheet.find(named)


def _known_inputs(sheet: Sheet, request: Request) -> list[int]:
    known = request.input_names
    return list(map(sheet.names.index, known)) if all(sheet.names.count(name) == 1 for name in known) else []


def _fitting(spec: TaskSpec) -> tuple[int, int]:
    """How many input columns there are with a row per sample, and with a row per time step."""
    size = math.prod(spec.shape)
    return size, spec.shape[-1] if len(spec.shape) == 2 else 1 if len(spec.shape) == 1 else size


def _targets(sheet: Sheet, spec: TaskSpec, free: list[int], inputs: list[int], labelled: bool) -> list[int]:
    names, fitting, outputs = sheet.names, _fitting(spec), kind_of(spec).targets.size
    targets = [column for column in free if TARGET.fullmatch(names[column])]
    axes = "x" in names and "y" in names and len(free) in fitting  # as an accelerometer's x, y and z
    if not targets and not axes and "z" not in names:
        targets = [column for column in free if Y.fullmatch(names[column])]
    if targets:
        return targets
    if inputs:
        return free if len(free) == outputs else []
    return (
        free[-outputs:] if len(free) - outputs in fitting and (labelled or len(free) not in fitting) else []
    )


def _inputs(sheet: Sheet, spec: TaskSpec, free: list[int]) -> list[int]:
    """There may be notes beside the numbers."""
    return free if len(free) in _fitting(spec) else list(filter(sheet.holds_numbers, free))


def _check_counts(
    sheet: Sheet, spec: TaskSpec, inputs: list[int], targets: list[int] | None, free: list[int]
) -> None:
    size, channels = _fitting(spec)
    if len(inputs) not in (size, channels):
        steps = f" (or {channels}, with a row per time step)" if channels != size else ""
        raise Unfit(
            f"this task takes {size} input columns{steps}, but the file has {len(inputs)}: "
            f"{sheet.titles(inputs) or 'none holds numbers'}. Name the right ones with --inputs"
            + speed_log.hint(spec)
        )
    stored = kind_of(spec).targets
    outputs = stored.size
    if targets is not None and len(targets) != outputs:
        candidates = sheet.titles(targets if len(targets) > outputs else sorted({*free, *targets}))
        wanted = "label" if stored.is_label else "target" if outputs == 1 else f"target 1 to target {outputs}"
        raise Unfit(
            f"the file has {len(targets)} columns for what is to be learnt. It needs: {wanted}. "
            f"Name {'it' if outputs == 1 else 'them'} with --target{candidates and f', from: {candidates}'}"
        )


def _check_names(sheet: Sheet, inputs: list[int], request: Request) -> None:
    """The same input must be in the same place in every sample."""
    names, known = [sheet.names[column] for column in inputs], request.input_names
    if not all(names) or len(set(names)) < len(names) or names == known:
        return
    if not known:
        known += names
    elif not request.hints.inputs or any(a != b and a in known for a, b in zip(names, known, strict=False)):
        raise Unfit(
            f"this task's inputs so far are {', '.join(known[:12])}{', ...' * (len(known) > 12)}, but here "
            f"they would be {sheet.titles(inputs)}. Name the matching columns in that order with --inputs"
        )
