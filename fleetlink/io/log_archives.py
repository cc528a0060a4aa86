"""A log's oldest files, compressed. Lines about many cars are much alike, and shrink to about a tenth."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from fleetlink.io.files import write_atomically

_NAME = "events-{:08}.jsonl.gz"
_PATTERN = "events-" + "[0-9]" * 8 + ".jsonl.gz"
_LEVEL = 4  # 0.15 s for a file of the default size; 9 takes six times as long, and saves a sixth


def archives(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob(_PATTERN))


def archive(oldest: Path, room_bytes: int) -> None:
    """Moves a plain file to the archives, and deletes the earliest of those that do not fit the room."""
    kept, content = archives(oldest.parent), oldest.read_bytes()
    number = int(kept[-1].name.removeprefix("events-")[:8]) + 1 if kept else 1
    oldest.unlink()  # first, so that a power cut may lose these lines but cannot double them
    kept.append(oldest.with_name(_NAME.format(number)))
    write_lines(kept[-1], [content])
    for path in reversed(kept):
        room_bytes -= path.stat().st_size
        if room_bytes < 0:
            path.unlink()


def read_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from lines_of(file)


def lines_of(file: BinaryIO) -> Iterator[bytes]:
    """Of a plain file or an archive. What is damaged in an archive reads as one line that means nothing."""
    try:
        # Not `yield from`, which would close the caller's file when the reading is given up.
        for line in gzip.open(file) if file.name.endswith(".gz") else file:  # noqa: SIM115, UP028
            yield line
    except (EOFError, zlib.error, gzip.BadGzipFile):
        yield b"damaged\n"


def write_lines(path: Path, lines: Iterable[bytes]) -> None:
    content = b"".join(lines)
    write_atomically(path, gzip.compress(content, _LEVEL) if path.suffix == ".gz" else content)
