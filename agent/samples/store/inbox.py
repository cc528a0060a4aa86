"""Samples on their way to the store, in files beside it.

Appending to a file waits for no lock and no sync, and what the kernel has taken outlives the process,
however that ends. Any process may then move the samples to the store. Doing so twice is harmless, since
the store knows samples by their content.

A file is a line of JSON and then records. Whoever appends to it or stores it holds its `flock`.
"""

import fcntl
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from agent.samples.batch import Batch
from agent.samples.store.counts import count_skipped
from agent.samples.store.database import make_folder, share_with_folder
from agent.samples.store.form import Form
from agent.samples.store.insertion import GIVEN_STAYS
from agent.samples.store.packing import Packed
from agent.samples.store.records import read_records, to_records
from agent.samples.store.sample_store import SampleStore

_SUFFIX = ".inbox"


class _Header(msgspec.Struct):
    task: str
    form: Form


class InboxFile:
    """Appends samples of one form. It starts a new file whenever its last one is not as it left it."""

    def __init__(self, folder: Path, task: str, form: Form) -> None:
        self._folder, self._header = folder, msgspec.json.encode(_Header(task, form)) + b"\n"
        self._form = form
        self._path, self._size_bytes = self._new_path(), 0

    def append(self, batch: Batch | list[Packed]) -> int:
        """Returns the bytes that the samples take. After an OSError none of them is kept."""
        records = to_records(batch, self._form)
        while not self._append(records):
            self._path, self._size_bytes = self._new_path(), 0
        return len(records)

    def _append(self, content: bytes) -> bool:
        if is_new := not self._size_bytes:
            make_folder(self._folder)
            os.close(os.open(self._path, os.O_CREAT, 0o600))
            content = self._header + content
        with _held(self._path, "r+b") as file:
            if file is None or file.seek(0, os.SEEK_END) != self._size_bytes:  # a forked copy wrote to it
                return False
            if is_new:
                share_with_folder(file.fileno(), self._folder)
            try:
                left = memoryview(content)
                while left:
                    left = left[os.write(file.fileno(), left) :]
            except OSError:
                os.ftruncate(file.fileno(), self._size_bytes)
                raise
        self._size_bytes += len(content)
        return True

    def _new_path(self) -> Path:
        return self._folder / f"{time.time_ns():020}-{os.urandom(4).hex()}{_SUFFIX}"


def empty_inbox(folder: Path, wait_s: float = 60.0, idle_s: float = 0.0) -> None:
    """Stores the files that nobody has written for `idle_s`, oldest first. After an error the rest stays."""
    with closing(SampleStore(folder, wait_s)) as store:
        for path in sorted(folder.glob(f"*{_SUFFIX}")):
            if not os.access(path, os.R_OK):
                continue  # its writer has yet to share it
            with _held(path, "rb") as file:
                if file is None or abs(time.time() - os.fstat(file.fileno()).st_mtime) < idle_s:
                    continue
                try:
                    header = msgspec.json.decode(file.readline(), type=_Header)
                except (msgspec.DecodeError, UnicodeError):  # the power went before it reached the disk
                    pass
                else:
                    added = store.add(header.task, header.form, read_records(file, header.form))
                    count_skipped(folder, header.task, Counter({GIVEN_STAYS: added.given_stays}))
                path.unlink()


def inbox_bytes(folder: Path) -> int:
    total = 0
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


@contextmanager
def _held(path: Path, mode: str) -> Iterator[Any]:
    """The open file, or None if another process has it or has stored it."""
    try:
        file = path.open(mode)
    except FileNotFoundError:
        yield None
        return
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
            return
        try:
            yield file if path.exists() else None
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would not release it in a child forked meanwhile
