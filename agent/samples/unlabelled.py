"""`add-data` for frames without labels, which wait for the task's teacher."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path

from agent.samples.batch import Array, digest, has_places, printable, run_length
from agent.samples.readers.annotated.dense import frames_and_labels, names_frames
from agent.samples.readers.images import natural_order, read_picture
from agent.samples.readers.request import Hints, Request
from agent.samples.readers.videos import chosen_frames
from agent.samples.store.sample_store import SampleStore
from agent.samples.store.settings import SampleSettings
from agent.samples.store.waiting import WaitingFrames
from agent.sensors.recording import is_recording
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit, UserError


def lack_labels(paths: Sequence[Path], spec: TaskSpec, hints: Hints) -> bool:
    """Whether all of them name frames, and no labels are found for any."""
    if has_places(spec) and all(map(is_recording, paths)):
        return not hints.drive.signals
    if not has_places(spec) or hints.labels or not all(map(names_frames, paths)):
        return False
    try:
        found = [frames_and_labels(path, spec, Request(hints=hints)) for path in paths]
    except Unfit:  # reading them with labels says why
        return False
    return all(frames and not labelled for frames, labelled in found)


def add_unlabelled(
    folder: Path, task: str, spec: TaskSpec, paths: Sequence[Path], hints: Hints, settings: SampleSettings
) -> Iterator[str]:
    """Yields what to tell the user. Images have no times, so they are not chosen among. All come first."""
    request = Request(hints=hints)
    recordings = [path for path in paths if is_recording(path)]
    named = {file for path in paths if path not in recordings for file in _frames(path, spec, request)}
    files = sorted(named, key=natural_order)
    with closing(SampleStore(folder)) as store:
        store.apply(settings)
    waiting = WaitingFrames(folder, task)
    drives = [
        (run_length(len(files)), _pictures(list(drive), spec, request))
        for _, drive in groupby(files, key=lambda file: file.parent)
    ]
    drives += [chosen_frames(path, spec, request, settings.frames_per_minute) for path in recordings]
    known, added, repeated = {frame.fingerprint for frame in waiting.frames()}, 0, 0
    for length, drive in drives:
        place = group = 0
        for fitted, whole in drive:
            fingerprint = digest(fitted.tobytes())
            group, place = group if place % length else fingerprint, place + 1
            if fingerprint in known:
                repeated += 1
                continue
            waiting.put(whole, added / 1e6, group, spec, fitted)
            known.add(fingerprint)
            added += 1
    if not added + repeated:
        raise UserError(printable(f"no frame could be read. Skipped: {'; '.join(request.skipped.lines())}."))
    yield f"Added {added:,} frame{'s' * (added != 1)} without labels to {task}."
    if repeated:
        yield f"Skipped {repeated:,} already waiting."
    yield from (f"Skipped {line}." for line in request.skipped.lines())
    if waiting.dropped:
        yield f"Dropped {waiting.dropped:,} for lack of room. Raise samples.waiting_mb, and add them again."
    yield f"{task} now has {len(waiting):,} that wait for its teacher."


def _pictures(files: list[Path], spec: TaskSpec, request: Request) -> Iterator[tuple[Array, Array]]:
    """Each in the task's shape, and whole."""
    for file in files:
        try:
            fitted = read_picture(file, spec, request.hints.bits).pixels
            yield fitted, read_picture(file, None, request.hints.bits).pixels if fitted.ndim == 3 else fitted
        except Unfit as error:
            request.skipped.note(str(error), file)


def _frames(path: Path, spec: TaskSpec, request: Request) -> list[Path]:
    try:
        if not path.exists():
            raise Unfit("it does not exist")
        if not names_frames(path) or not (frames := frames_and_labels(path, spec, request)[0]):
            raise Unfit("it names no JPEG, PNG or PPM frames")
    except Unfit as error:
        raise UserError(printable(f"{path}: {error}.")) from None
    return frames
