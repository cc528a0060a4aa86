"""Events as JSON lines in a folder of bounded size, and the notable ones on the console."""

import json
import logging
import sys
import time
from contextlib import suppress
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

FILE_NAME = "events.jsonl"
OLD_FILES = 9
_ROUTINE = {
    *("attendance", "bytes", "contribution_sent", "drift_mixed", "heard", "neighbours", "position"),
    *("run", "scores", "starting", "unit", "update_counted", "update_sent"),
}


def log_files(folder: Path) -> list[Path]:
    """Oldest first."""
    paths = [folder / f"{FILE_NAME}.{age}" for age in range(OLD_FILES, 0, -1)] + [folder / FILE_NAME]
    return [path for path in paths if path.exists()]


class _Files(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        Path(self.baseFilename).parent.mkdir(mode=0o700, exist_ok=True)  # a unit's log holds its track
        return super()._open()

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk must not stop the process, or print a traceback for each line."""


class EventLog:
    def __init__(self, folder: Path, node: str, max_mb: float) -> None:
        self._node = node
        self._files = _Files(
            folder / FILE_NAME,
            maxBytes=int(max_mb * 1e6 / (OLD_FILES + 1)),
            backupCount=OLD_FILES,
            delay=True,
        )
        self._fresh = True

    def now_s(self) -> float:
        return time.time()

    def write(self, event: str, **fields: Any) -> None:
        now_s = self.now_s()
        line = json.dumps({"t": round(now_s, 3), "node": self._node, "event": event, **fields})
        # A power cut may have left the last line unfinished.
        self._files.emit(logging.makeLogRecord({"msg": "\n" + line if self._fresh else line}))
        self._fresh = False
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

    def close(self) -> None:
        with suppress(OSError):
            self._files.close()
