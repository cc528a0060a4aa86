"""Tells what kind of data a path holds, and reads it as batches that fit a task."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from agent.samples.batch import Array, Batch, ModelLabelled, has_places, printable
from agent.samples.gnss_windows import WINDOWS
from agent.samples.readers.request import DriveHints, Hints, Request
from agent.sensors.recording import is_recording
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit, UserError


def read_inputs(
    path: Path | str,
    spec: TaskSpec,
    hints: Hints | None = None,
    input_names: Sequence[str] = (),
    any_size: bool = False,
) -> Iterator[Array]:
    """Batches of inputs in the file's order. Labels are not needed."""
    request = Request(
        labelled=False, hints=hints or Hints(), any_size=any_size, input_names=list(input_names)
    )
    return (batch.x for batch in read_batches(Path(path), spec, request))


def read_frames(
    path: Path | str, bits: int | None = None, files: Sequence[Path] = ()
) -> Iterator[tuple[str, Array]]:
    """An image, or those under a folder in natural order: its path from there, and RGB at its own size.

    `files` chooses among those under the folder, and sets their order.
    """
    from agent.samples.readers.folders import frames_at_own_size

    if not Path(path).exists():
        raise UserError(f"{printable(str(path))} does not exist.")
    try:
        frames = frames_at_own_size(Path(path), bits, files)
        if (first := next(frames, None)) is None:
            raise Unfit("it holds no JPEG, PNG or PPM images")
        yield first
        yield from frames
    except Unfit as error:
        raise UserError(printable(f"{path}: {error}.")) from None


def named_frames(path: Path, spec: TaskSpec, hints: Hints) -> list[Path]:
    """Those that a list, a table or a COCO file names, in its order. Empty for any other path."""
    from agent.samples.readers.annotated import dense, values

    if spec.input != "image" or path.suffix.lower() not in (*dense.LISTS, ".json") or not path.is_file():
        return []
    request, is_table = Request(hints=hints), not has_places(spec) and path.suffix.lower() != ".json"
    try:
        files = list((values.frames_in_table if is_table else dense.listed_frames)(path, request))
        if missing := request.skipped.lines():  # leaving one out would shift every later answer
            raise Unfit(f"it has {missing[0]}. Name the frames' folder with --frames")
        if not files:
            raise Unfit("it names no frames")
    except Unfit as error:
        raise UserError(printable(f"{path}: {error}.")) from None
    return list(map(dense.absolute, files))


def read_labelled(path: Path | str, spec: TaskSpec, any_size: bool = False) -> Batch:
    """All of `path` in memory, with a warning of what is left out. `ModelLabelled` if any sample is."""
    request = Request(any_size=any_size)
    batches = list(read_batches(Path(path), spec, request))
    skipped = (f"Skipped {line}" for line in request.skipped.lines())
    for line in (*skipped, *request.note_lines(only_counted=True)):
        logging.getLogger(__name__).warning("%s", printable(f"{path}: {line}."))
    kind = ModelLabelled if any(isinstance(batch, ModelLabelled) for batch in batches) else Batch
    return kind(*map(np.concatenate, zip(*batches, strict=True)))


def read_batches(path: Path, spec: TaskSpec, request: Request) -> Iterator[Batch]:
    """Raises UserError, perhaps after some batches, if `path` is unfit or holds no sample."""
    if not path.exists():
        raise UserError(f"{printable(str(path))} does not exist.")
    samples, skipped = 0, request.skipped
    try:
        for batch in _read(path, spec, request):
            samples += len(batch.x)
            yield batch
        if not samples:
            left_out = f". Skipped: {'; '.join(skipped.lines())}" if skipped.reasons else ""
            raise Unfit(f"it holds no samples{left_out}")
    except Unfit as error:
        raise UserError(printable(f"{path}: {error}.")) from None


def _read(path: Path, spec: TaskSpec, request: Request) -> Iterator[Batch]:
    # Imported here, since the daemon loads this package and has no use for Pillow.
    from agent.samples.readers import arrays, drives, folders, images, tables, videos
    from agent.samples.readers.annotated import dense, values

    suffix = path.suffix.lower()
    if not path.is_dir() and not path.is_file():
        raise Unfit("this is a pipe or a device. Save the data to a file first")
    if is_recording(path) or request.hints.drive.can:
        return videos.read_video(path, spec, request)
    if request.hints.drive != DriveHints():
        raise Unfit("--signal and its options are for a video or a ROS bag, and this is neither")
    if request.labelled and has_places(spec) and suffix not in (".npz", ".zip"):
        return dense.read_dense(path, spec, request)
    if drives.is_drive(path, spec):
        return drives.read_drive(path, spec, request)
    if path.is_dir() and spec.input == "signal":
        return tables.read_signal_files(folders.files_under(path), spec, request)
    if path.is_dir() or suffix in images.SUFFIXES:
        return folders.read_images(path, spec, request)
    if suffix in (*tables.SUFFIXES, ".txt", ".dat"):
        names_images = request.labelled and spec.input == "image"
        return (values.read_values if names_images else tables.read_csv)(path, spec, request)
    if suffix in (".npz", ".zip"):
        return arrays.read_npz(path, spec, request)
    if suffix == ".npy":
        return arrays.read_npy(path, spec, request)
    if "idx" in path.name.lower() or "ubyte" in path.name.lower():
        return arrays.read_idx(path, spec, request)
    if spec.source in WINDOWS:
        raise Unfit("it holds no position. Give NMEA sentences with a fix, a GPX track, or a unit's logs")
    raise Unfit(
        "this kind of file is not read. Give npz, idx, CSV, a video, a ROS bag, or JPEG, PNG or PPM images"
    )
