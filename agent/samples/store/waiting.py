"""Frames that wait for a label: from the teacher, or from the recorder's CAN signals.

Each is a JPEG file in `samples/waiting/TASK`, whose name holds all else. So any process may add or take
one without a lock. Times are Unix time in seconds, as `time.time()` and python-can's messages have it.
"""

import os
import re
from collections import Counter
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agent.samples.batch import Array, Batch, digest, fit_frames, has_places
from agent.samples.store.counts import count_skipped
from agent.samples.store.database import make_folder, share_with_folder
from agent.samples.store.form import Form
from agent.samples.store.packing import Packed, pack, to_jpeg
from agent.samples.store.settings import shared_settings
from fleetlearn.tasks.frames import resized_frame
from fleetlink.config.model_spec import TaskSpec
from fleetlink.io.files import write_atomically

NO_ROOM = "dropped unlabelled (samples.waiting_mb)"
DAMAGED = "damaged while they waited"
_NAME = re.compile(r"(\d+)_(-?\d+)_(-?\d+)\.jpg")
_BOOKMARK = "bookmark"
_TEACHER_PX = 800  # the longer side. A teacher finds more in a frame that is larger than the task's
_THINNED = 10  # a full folder loses every tenth frame, so old drives thin out but do not vanish
_BLOCK_BYTES = 4096


class WaitingFrame(NamedTuple):
    time_s: float
    group: int
    fingerprint: int
    """Of the pixels as they were given, so that the store knows the frame if it comes again."""
    file: Path

    def pixels(self) -> Array | None:
        """None if the file has gone, or if a power cut has damaged it."""
        from PIL import Image

        try:
            return np.asarray(Image.open(BytesIO(self.file.read_bytes()), formats=["JPEG"]))
        except OSError:
            return None

    def labelled(self, pixels: Array, target: Array, spec: TaskSpec) -> list[Packed]:
        """A batch for `SampleStore.add`. `target` is one sample's, as the task's kind stores it."""
        batch = Batch(fit_frames(pixels[None], spec), np.asarray(target)[None], np.array([self.group]))
        [sample] = pack(batch, Form.of(spec))
        return [sample._replace(fingerprint=self.fingerprint) if sample.frame else sample]

    def remove(self) -> None:
        """Once it is stored, or will get no label."""
        self.file.unlink(missing_ok=True)


class WaitingFrames:
    """One task's. `samples` is the unit's folder of samples."""

    def __init__(self, samples: Path, task: str) -> None:
        self._samples, self._task, self._folder = samples, task, samples / "waiting" / task
        self._room_bytes = 0.0
        self.dropped = 0
        """How many frames this object has dropped to make room."""

    def frames(self, until_s: float = np.inf) -> list[WaitingFrame]:
        """Oldest first. They stay until they are removed."""
        names = filter(None, map(_NAME.fullmatch, self._names()))
        found = (WaitingFrame(int(n[1]) / 1e6, int(n[2]), int(n[3]), self._folder / n[0]) for n in names)
        return sorted(frame for frame in found if frame.time_s <= until_s)

    def __len__(self) -> int:
        return sum(name.endswith(".jpg") for name in self._names())

    def put(
        self, frame: Array, time_s: float, group: int, spec: TaskSpec, fitted: Array | None = None
    ) -> None:
        """Waits for no lock and no sync. `fitted` is the frame in the task's shape, if that is at hand."""
        fitted = fit_frames(frame[None], spec)[0] if fitted is None else fitted
        content = to_jpeg(_for_a_teacher(frame) if has_places(spec) else fitted)
        if self._room_bytes < len(content):
            self._make_room()
        file = self._folder / f"{round(time_s * 1e6)}_{group}_{digest(fitted.tobytes())}.jpg"
        partial = file.with_suffix(".partial")
        try:
            partial.unlink(missing_ok=True)  # an interrupted `add-data` has left one of this name
            with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as opened:
                share_with_folder(opened.fileno(), self._samples)
                opened.write(content)
            partial.replace(file)
        except OSError:
            self._room_bytes = 0  # the folder may have been deleted
            partial.unlink(missing_ok=True)
            raise
        self._room_bytes -= len(content) + _BLOCK_BYTES

    def bookmark(self) -> int:
        """The id of the last stored frame that the task's teacher has seen."""
        try:
            return int((self._folder / _BOOKMARK).read_bytes())
        except (FileNotFoundError, ValueError):
            return 0

    def set_bookmark(self, id: int) -> None:
        self._make_folder()
        write_atomically(self._folder / _BOOKMARK, b"%d" % id)
        share_with_folder(self._folder / _BOOKMARK, self._samples)

    def _make_folder(self) -> None:
        make_folder(self._samples)
        for folder in (self._folder.parent, self._folder):
            with suppress(FileExistsError):
                folder.mkdir()
                share_with_folder(folder, self._samples, 0o2770)

    def _names(self) -> list[str]:
        try:
            return os.listdir(self._folder)  # noqa: PTH208  (a Path for each costs ten times as much)
        except FileNotFoundError:
            return []

    def _make_room(self) -> None:
        """For a twentieth of the cap, so that the folder is listed seldom and several writers keep to it."""
        self._make_folder()
        cap_bytes = shared_settings(self._samples).waiting_mb * 1e6
        self._room_bytes, sizes = cap_bytes / 20, {}
        for frame in self.frames():
            with suppress(FileNotFoundError):
                sizes[frame] = frame.file.stat().st_size + _BLOCK_BYTES
        before = len(sizes)
        while sum(sizes.values()) > cap_bytes - self._room_bytes:
            first = max(sizes).fingerprint % min(len(sizes), _THINNED)  # a fixed one would eat the oldest
            for frame in list(sizes)[first::_THINNED]:
                frame.remove()
                del sizes[frame]
        self.dropped += before - len(sizes)
        count_skipped(self._samples, self._task, Counter({NO_ROOM: before - len(sizes)}))


def _for_a_teacher(frame: Array) -> Array:
    scale = min(1.0, _TEACHER_PX / max(frame.shape[:2]))
    height, width = (max(1, round(side * scale)) for side in frame.shape[:2])
    return resized_frame(np.ascontiguousarray(frame, np.uint8), height, width)
