"""Follows the EPC's log as it grows and is rotated."""

import os
from collections.abc import Iterator
from pathlib import Path

from fleetlink.io.event_log import log_files

ENVELOPE_BYTES = 80
"""A line's time, node and event lie within these."""


class LogTail:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read_to: dict[bytes, int] = {}
        """By a file's first bytes, which stay as it is renamed. An inode's number may be used again."""

    def new_lines(self) -> Iterator[bytes]:
        read_to = {}
        for path in log_files(self._folder):
            with path.open("rb") as file:
                start = os.pread(file.fileno(), ENVELOPE_BYTES, 0)
                if len(start) < ENVELOPE_BYTES:
                    continue
                offset = file.seek(self._read_to.get(start, 0))
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    offset += len(line)
                    yield line
                read_to[start] = self._read_to[start] = offset
        self._read_to = read_to
