"""What became of the frames that a car has seen, counted across its processes for `status`."""

import fcntl
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec

from agent.samples.store.database import make_folder, share_with_folder

_FILE = "skipped.json"

Counts = dict[str, dict[str, int]]
"""By task, and by reason in words that follow a count."""


def count_skipped(folder: Path, task: str, skipped: Counter[str]) -> None:
    """Adds `skipped` and clears it. It neither waits nor raises: if it fails, `skipped` stays as it is."""
    if not +skipped:
        return
    with suppress(OSError):
        make_folder(folder)
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        with os.fdopen(os.open(folder / _FILE, flags, 0o600), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                if not (content := file.read()):
                    share_with_folder(file.fileno(), folder)
                counts = _decoded(content)
                counts[task] = dict(Counter(counts.get(task, {})) + skipped)
                # Padded, not truncated, so that a reader never finds the file empty.
                os.pwrite(file.fileno(), msgspec.json.encode(counts).ljust(len(content)), 0)
                skipped.clear()
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would not release it in a child forked meanwhile


def skipped_counts(folder: Path) -> Counts:
    try:
        return _decoded((folder / _FILE).read_bytes())
    except OSError:
        return {}


def _decoded(content: bytes) -> Counts:
    try:
        return msgspec.json.decode(content, type=Counts)
    except (msgspec.DecodeError, UnicodeError):  # a power cut costs only the counts
        return {}
