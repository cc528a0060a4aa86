"""Reads a video with its CAN log, or a ROS bag, as frames with the signals of their time."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from agent.samples.batch import Array, Batch, batch_size, digest, printable, run_length, unlabelled
from agent.samples.readers.request import DriveHints, Request
from agent.samples.selection import OVER_RATE, Selector
from agent.samples.signal_labels import fit_frame, fit_label, fit_rule
from agent.sensors.events import Frame
from agent.sensors.labels.pairing import STALE, Label, NoLabel, Pairing
from agent.sensors.labels.rule import Rule
from agent.sensors.recording import Recording, is_bag
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit, UserError


def check_drives(paths: Sequence[Path], hints: DriveHints) -> None:
    """Before any of them is read, which takes minutes."""
    if hints.signals and (missing := [path for path in paths[1:] if not path.exists()]):
        name = printable(str(missing[0]))
        raise UserError(f"{name} does not exist. If it is another signal, write --signal {name}.")
    if hints.can and len(paths) > 1 and (hints.start is not None or not all(map(is_bag, paths))):
        raise UserError(
            "these recordings would all begin at the same time in the log. Add each by itself, with its "
            "own --start."
        )


def read_video(path: Path, spec: TaskSpec, request: Request) -> Iterator[Batch]:
    hints = request.hints.drive
    if spec.input != "image":
        raise Unfit("this task takes signals, not frames")
    rule = _rule(hints, spec) if request.labelled else None
    recording = _open(path, request)
    if hints.can and hints.start is None:
        request.note("Without --start, the frames and the log are taken to have one clock")
    if rule is None:
        frames = (fit_frame(each.pixels(), spec) for each in recording.events([]) if isinstance(each, Frame))
        while some := list(islice(frames, batch_size(spec))):
            yield unlabelled(np.stack(some))
        return
    samples = _samples(recording, rule.resolved(recording.resolve), spec, request)
    while labelled := list(islice(samples, batch_size(spec))):
        x, y, groups = zip(*labelled, strict=True)
        yield Batch(np.stack(x), np.stack(y), np.array(groups, np.int64))


def chosen_frames(
    path: Path, spec: TaskSpec, request: Request, frames_per_minute: float
) -> tuple[int, Iterator[tuple[Array, Array]]]:
    """For a teacher, which takes seconds for each: a group's length, and frames both fitted and whole."""
    recording = Recording(path, None, request.skipped.note, topic=request.hints.drive.topic)
    selector = Selector(frames_per_minute)

    def frames() -> Iterator[tuple[Array, Array]]:
        for frame in (each for each in recording.events([]) if isinstance(each, Frame)):
            if not selector.wants(frame.time_s):
                selector.skipped[OVER_RATE] += 1
            elif selector.keeps(whole := frame.pixels(), frame.time_s):
                fitted = fit_frame(whole, spec)
                yield fitted, whole if fitted.ndim == whole.ndim else fitted
        for reason, count in selector.skipped.items():
            request.skipped.note(reason, path.name, count)

    expected = min(recording.count, frames_per_minute * recording.duration_s / 60)
    return run_length(round(expected)), frames()


def _open(path: Path, request: Request) -> Recording:
    hints, log = request.hints.drive, None
    if bool(hints.can) != bool(hints.dbc):
        raise Unfit("--can and --dbc go together: the log, and the file that describes its signals")
    if hints.start is not None and not (hints.can and math.isfinite(hints.start)):
        raise Unfit("--start is a time in seconds, in the log that --can names")
    if hints.can and hints.dbc:
        from agent.sensors.canbus.dbc import Dbc

        log = hints.can, Dbc(hints.dbc)
    note = request.skipped.note
    return Recording(path, log, note, start_s=hints.start, topic=hints.topic, channel=hints.channel)


def _rule(hints: DriveHints, spec: TaskSpec) -> Rule:
    try:
        rule = Rule.parse(hints.signals or ["unnamed"], hints.scale, hints.ahead, hints.when, hints.max_age)
        rule = fit_rule(rule, spec)
    except ValueError as error:
        raise Unfit(str(error)) from None
    if not hints.signals:
        raise Unfit("name the label with --signal. A video also needs --can LOG and --dbc FILE")
    return rule


def _samples(
    recording: Recording, rule: Rule, spec: TaskSpec, request: Request
) -> Iterator[tuple[Array, Array, int]]:
    length, run, count = run_length(recording.count), 0, 0
    lowest, highest = math.inf, -math.inf
    for time_s, x, label in _paired(recording, rule, spec):
        if isinstance(label, NoLabel):
            lacking = f", {label.signal}" if label.reason == STALE else ""
            request.skipped.note(f"frames {label.reason}", f"at {time_s:.3f} s{lacking}")
            continue
        if count % length == 0:
            run = digest(x.tobytes())
        count, lowest, highest = count + 1, min(lowest, *label), max(highest, *label)
        yield x, fit_label(label, spec), run
    if count:  # so that a wrong signal or a forgotten scale shows
        request.note(f"Labels from {', '.join(rule.output_names)}: {lowest:.4g} to {highest:.4g}")
        if rule.conditions:
            request.note(f"Conditions on {', '.join(dict.fromkeys(rule.condition_names))}")


def _paired(
    recording: Recording, rule: Rule, spec: TaskSpec
) -> Iterator[tuple[float, Array, Label | NoLabel]]:
    pairing: Pairing[Array] = Pairing(rule)
    for event in recording.events([rule]):
        if isinstance(event, Frame):
            pairing.add_frame(event.time_s, fit_frame(event.pixels(), spec))
        else:
            pairing.add_reading(event)
        yield from pairing.due()
    yield from pairing.due(everything=True)
