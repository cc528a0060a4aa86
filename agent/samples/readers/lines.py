"""A text file's lines, a few at a time, with the traces of a power cut marked."""

from collections.abc import Callable, Iterator
from pathlib import Path

from fleetlink.errors import Unfit
from fleetlink.io.text import encoding_of

MAX_LINE_CHARS = 1 << 20  # about 50,000 values
TORN = "\uffff"
"""Stands for a line that holds NULs, which is what blocks that were never written read as."""
_BLOCK_BYTES = 1 << 16
_NOT_TEXT = "this is not a text file in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8"


def find_encoding(path: Path) -> str:
    part = _telling_part(path)
    if part.isascii() and part.translate(None, b"\t\r\n").decode().isprintable():
        return "utf-8"  # a data set has thousands of such files, and guessing takes milliseconds
    if encoding := encoding_of(part):
        return encoding
    raise Unfit(_NOT_TEXT)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    with path.open(encoding=encoding, errors="replace") as file:
        started = False
        while line := file.readline(MAX_LINE_CHARS + 1):
            if "\0" in line:
                if not started:
                    raise Unfit(_NOT_TEXT)
                torn = bool(line.strip("\0\n"))
                while not line.endswith("\n") and (line := file.readline(MAX_LINE_CHARS)):
                    torn |= bool(line.strip("\0\n"))
                line = TORN * torn + "\n"
            if len(line) > MAX_LINE_CHARS:
                raise Unfit(f"a line is over the limit of {MAX_LINE_CHARS:,} characters. Use an npz file")
            started = True
            yield line


def text_lines(path: Path, strip: Callable[[str], str] = str.strip) -> Iterator[tuple[int, str]]:
    """With their numbers, and without empty lines and comments."""
    if not path.stat().st_size:
        return
    for number, written in enumerate(read_lines(path, find_encoding(path)), 1):
        if (line := strip(written.lstrip("\ufeff"))) and not line.startswith("#"):
            yield number, line


def _telling_part(path: Path) -> bytes:
    """A log may be too large to hold, and have its first accent after an hour of plain digits."""
    with path.open("rb") as file:
        first = block = file.read(_BLOCK_BYTES)
        while block and block.isascii():
            block = file.read(_BLOCK_BYTES)
        part = block + file.readline(_BLOCK_BYTES) or first
    part = part.rstrip(b"\0\x1a").replace(bytes(4), b"")  # a power cut's NULs, and DOS's end mark
    return part[: len(part) // 4 * 4] if b"\0" in part else part  # whole characters of UTF-16 or 32
