"""A CSV file as people save it: finds the separator, the header and the decimal mark, then streams rows."""

import csv
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from agent.samples.errors import Unfit

MAX_LINE_CHARS = 1 << 20  # about 50,000 values
_PREVIEW_ROWS = 100
_SEPARATORS = "\t;|, "  # a tie goes to the earlier one, since commas and spaces also occur inside values
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--"}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '\u2019][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    )
    for mark, thousands in (".,", ",.")
}

Row = tuple[int, list[str]]
"""A line number and that line's cells."""


class Sheet:
    """`is_key` knows the names of some columns, to tell a header of numbered columns from data."""

    def __init__(self, path: Path, is_key: Callable[[str], object]) -> None:
        self._path = path
        lines = _first(self._lines())
        self._separator = max(_SEPARATORS, key=lambda separator: _regularity(lines, separator))
        preview = list(_split(lines, self._separator))
        header_line, self._header = _find_header(preview, is_key)
        self._first_line = header_line + 1
        data = [cells for line, cells in preview if line >= self._first_line]
        lengths = Counter(map(len, data)).most_common(1)
        self.width = len(self._header) or (lengths[0][0] if lengths else 0)
        self.names = [_name(cell) for cell in self._header] or [""] * self.width
        """In lower case, with `_` between words. Empty where a column has no name."""
        self.has_header = bool(self._header)
        self.examples = [
            [cells[column] for cells in data if column < len(cells) and not is_missing(cells[column])]
            for column in range(self.width)
        ]
        """Each column's first values."""
        self._mark = _decimal_mark([cell for cells in data for cell in cells], self._separator)

    def is_empty(self) -> bool:
        return not any(self.examples)

    def holds_text(self, column: int) -> bool:
        return bool(self.examples[column]) and not any(map(_marks, self.examples[column]))

    def rows(self) -> Iterator[Row]:
        """Each has `width` cells. Empty rows, comments and repeats of the header are left out."""
        for line, cells in _split(self._lines(), self._separator):
            if line < self._first_line or cells == self._header:
                continue
            if len(cells) > self.width:
                raise Unfit(f"line {line} has {len(cells)} values, but the table has {self.width} columns")
            yield line, cells + [""] * (self.width - len(cells))

    def number(self, cell: str, line: int) -> float:
        """NaN where the value is missing."""
        if is_missing(cell):
            return math.nan
        mark = self._mark or "."
        if not _NUMBER[mark].fullmatch(cell):
            mixed = f" with the decimal mark {mark!r} that this file uses" if _marks(cell) else ""
            raise Unfit(f"line {line}: {cell[:40]!r} is not a number{mixed}")
        if not self._mark and "," in cell:
            raise Unfit(
                f"line {line}: the comma in {cell!r} may mark decimals or thousands. Use a decimal point"
            )
        value = float(re.sub(r"[ '\u2019,]" if mark == "." else r"[ '\u2019.]", "", cell).replace(",", "."))
        if abs(value) > 3.4e38:
            raise Unfit(f"line {line}: {cell[:40]} is too large for float32")
        return value

    def _lines(self) -> Iterator[str]:
        with self._path.open("rb") as raw:
            encoding = json.detect_encoding(raw.read(4))  # UTF-8, 16 or 32, by the byte-order mark
        with self._path.open(encoding=encoding, errors="replace") as file:
            while line := file.readline(MAX_LINE_CHARS + 1):
                if "\0" in line:
                    raise Unfit("this is not a text file. Save it as CSV")
                if len(line) > MAX_LINE_CHARS:
                    raise Unfit(f"a line is over the limit of {MAX_LINE_CHARS:,} characters. Use an npz file")
                yield line


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for written in reader:
            cells = [
                unicodedata.normalize("NFKC", cell).replace("−", "-").strip("\ufeff\u200b\x1a").strip()
                for cell in written
            ]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith("# "):
                yield reader.line_num, cells
    except csv.Error as error:
        raise Unfit(
            f"line {reader.line_num} is not CSV ({error}). Look for a quote that is not closed"
        ) from None


def _regularity(lines: list[str], separator: str) -> int:
    """How many rows that hold a number are of one length."""
    try:
        rows = [cells for _, cells in _split(lines, separator) if len(cells) > 1]
    except Unfit:
        return 0
    lengths = Counter(len(cells) for cells in rows if any(map(_marks, cells)))
    return max(lengths.values(), default=0)


def _first(lines: Iterable[str]) -> list[str]:
    first, size = [], 0
    for line in islice(lines, _PREVIEW_ROWS):
        first.append(line)
        size += len(line)
        if size > 2 * MAX_LINE_CHARS:
            break
    return first


def _find_header(preview: list[Row], is_key: Callable[[str], object]) -> Row:
    """Without a header, no cells and the line before the data."""
    widest = max((sum(map(bool, cells)) for _, cells in preview), default=0)
    table = [row for row in preview if sum(map(bool, row[1])) > widest / 2]  # titles fill few cells
    numeric = [any(map(_marks, cells)) for _, cells in table]
    ranked = []
    for place, (line, cells) in enumerate(table):
        keyed = any(is_key(_name(cell)) for cell in cells)
        numbered = len(cells) > 2 and cells[:3] == ["", "0", "1"]  # pandas' names for unnamed columns
        on_top = not any(numeric[:place])
        if (keyed and not numeric[place]) or (on_top and (keyed or numbered or not numeric[place])):
            above_data = any(numeric[place + 1 : place + 2])
            ranked.append(
                (keyed, not numeric[place], on_top, sum(map(bool, cells)), above_data, -line, cells)
            )
    if not ranked:
        return (table[0][0] - 1 if table else 0), []
    *_, negative_line, cells = max(ranked)
    return -negative_line, cells


def _name(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", cell.casefold()))


def _marks(cell: str) -> list[str]:
    """The decimal marks under which `cell` is a number."""
    return [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]


def _decimal_mark(cells: list[str], separator: str) -> str | None:
    votes = Counter(marks[0] for marks in map(_marks, cells) if len(marks) == 1)
    if votes:
        return votes.most_common(1)[0][0]
    # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
    return "," if separator == ";" and any("," in cell and _marks(cell) for cell in cells) else None
