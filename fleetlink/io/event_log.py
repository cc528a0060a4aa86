"""Events as JSON lines in a folder of bounded size, and the notable ones on the console."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from fleetlink.io.log_archives import archive, archives, read_lines, write_lines

FILE_NAME = "events.jsonl"
OLD_FILES = 9
AT_ONCE_BYTES = 64 * 1024  # of lines that are written together
_as_json = json.JSONEncoder(check_circular=False).encode
_ROUTINE = {
    *("attendance", "bytes", "contribution_sent", "drift_mixed", "heard", "neighbours", "position"),
    *("model_served", "run", "scores", "served", "starting", "unit", "update_counted", "update_sent"),
}


def log_files(folder: Path) -> list[Path]:
    """Oldest first, without any archives."""
    return [path for path in reversed(_newest_first(folder)) if path.exists()]


def _newest_first(folder: Path) -> list[Path]:
    return [folder / FILE_NAME, *(folder / f"{FILE_NAME}.{age}" for age in range(1, OLD_FILES + 1))]


class _Files(RotatingFileHandler):
    archived_within_bytes = 0
    """With archives, the size of the whole log."""
    rotations = 0

    def doRollover(self) -> None:
        *younger, oldest = _newest_first(Path(self.baseFilename).parent)
        if self.archived_within_bytes and oldest.exists():
            plain_bytes = self.maxBytes + sum(path.stat().st_size for path in younger if path.exists())
            archive(oldest, self.archived_within_bytes - plain_bytes)
        super().doRollover()
        self.rotations += 1

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            Path(self.baseFilename).parent.mkdir(mode=0o700, exist_ok=True)  # a unit's log holds its track
        super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk must not stop the process, or print a traceback for each line."""


class EventLog:
    def __init__(self, folder: Path, node: str, max_mb: float, with_archives: bool = False) -> None:
        """`with_archives`, the plain files take half of `max_mb`, and older lines are kept compressed."""
        self._folder = folder
        self._node = node
        self._files = _Files(
            folder / FILE_NAME,
            maxBytes=int(max_mb * 1e6 / (OLD_FILES + 1) / (2 if with_archives else 1)),
            backupCount=OLD_FILES,
            delay=True,
        )
        self._files.archived_within_bytes = int(max_mb * 1e6) if with_archives else 0
        self._lines = [""]  # a power cut may have left the last line unfinished
        self._gathered_bytes = self._gather_bytes = 0

    @property
    def rotations(self) -> int:
        """How often this process has begun a new file."""
        return self._files.rotations

    def now_s(self) -> float:
        return time.time()

    def write(self, event: str, **fields: Any) -> None:
        now_s = self.now_s()
        self._lines.append(_as_json({"t": round(now_s, 3), "node": self._node, "event": event, **fields}))
        self._gathered_bytes += len(self._lines[-1])
        if self._gathered_bytes >= self._gather_bytes:
            self._flush()
        if event not in _ROUTINE:
            details = " ".join(
                f"{key}={json.dumps(value)}" for key, value in fields.items() if value is not None
            )
            with suppress(OSError):
                print(
                    time.strftime("%H:%M:%S", time.localtime(now_s)),
                    event,
                    details,
                    file=sys.stderr,
                    flush=True,
                )

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Writing costs several times more than making a line, so those of this block share it."""
        self._gather_bytes = min(AT_ONCE_BYTES, self._files.maxBytes // 10)
        try:
            yield
        finally:
            self._gather_bytes = 0
            self._flush()

    def _flush(self) -> None:
        if self._gathered_bytes:
            self._files.emit(logging.makeLogRecord({"msg": "\n".join(self._lines)}))
            self._lines, self._gathered_bytes = [], 0

    def rewrite(self, edit: Callable[[bytes], bytes]) -> Iterator[None]:
        """Edits each line, and yields after each file. Events may be written meanwhile.

        Files only grow older, so by beginning with the newest it misses none.
        """
        for stray in list(self._folder.glob(".events*.partial")):
            stray.unlink()
        for path in self._ever_older():
            if path.exists():
                lines = list(read_lines(path))
                if (edited := [edit(line) for line in lines]) != lines:
                    self._files.close()  # the next event opens the new file
                    write_lines(path, edited)
                yield

    def _ever_older(self) -> Iterator[Path]:
        yield from _newest_first(self._folder)
        yield from reversed(archives(self._folder))  # listed only now, since a file may have joined them

    def close(self) -> None:
        with suppress(OSError):
            self._files.close()
