"""A CSV file as people save it: finds the separator, the header and the decimal mark, then streams rows."""

import csv
import math
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from agent.samples.readers.cells import column_name, decimal_mark, is_missing, marks, to_number
from agent.samples.readers.cut_row import is_cut_off
from agent.samples.readers.lines import MAX_LINE_CHARS, TORN, find_encoding, read_lines
from fleetlink.errors import Unfit

_PREVIEW_ROWS = 100
_SNIFFED_CHARS = 1 << 15
_FLOAT32_MAX = 3.4e38

Row = tuple[int, list[str]]
"""A line number and that line's cells."""


class Sheet:
    """`is_key` knows the names of some columns, to tell a header of numbered columns from data.

    `is_data` knows the cells that no header holds. By default those are numbers.
    """

    def __init__(
        self, path: Path, is_key: Callable[[str], object], is_data: Callable[[str], object] = marks
    ) -> None:
        self._path, self._encoding = path, find_encoding(path)
        lines = _first(read_lines(path, self._encoding))
        self._separator, self._quote = _dialect(lines)
        preview = [row for row in self._split(lines) if row[1] != [TORN]]
        header_line, self._header = _find_header(preview, is_key, is_data)
        self._header = self._header or self._commented_header(lines, preview, header_line)
        preview = [row for row in preview if row[0] > header_line]
        self._units = preview.pop(0)[1] if self._header and _starts_with_units(preview, is_data) else []
        self._first_line = preview[0][0] if preview else header_line + 1
        lengths = Counter(len(cells) for _, cells in preview).most_common(1)
        self.width = len(self._header) or (lengths[0][0] if lengths else 0)
        self.has_header = bool(self._header)
        self.names = [column_name(cell) for cell in self._padded(self._header)]
        """Empty where a column has no name."""
        self.units = [column_name(cell) for cell in self._padded(self._units)]
        """From a row of units below the header."""
        self.preview = [(line, self._padded(cells)) for line, cells in preview if cells != self._header]
        """The first rows."""
        self.examples = [
            [cells[column] for _, cells in self.preview if cells[column]] for column in range(self.width)
        ]
        """Each column's first values."""
        self._mark = decimal_mark([cell for _, cells in preview for cell in cells], self._separator)

    def is_empty(self) -> bool:
        return not any(self.examples)

    def holds_numbers(self, column: int) -> bool:
        return any(map(marks, self.examples[column]))

    def title(self, column: int) -> str:
        """As the file spells it."""
        return self._header[column][:60] if self.names[column] else f"column {column + 1}"

    def titles(self, columns: Iterable[int]) -> str:
        titles = list(map(self.title, columns))
        return ", ".join(titles if len(titles) <= 12 else [*titles[:8], "...", *titles[-3:]])

    def find(self, wanted: str) -> int:
        """A column by its name, in any letter case and punctuation, or else by its number from 1."""
        name = column_name(unicodedata.normalize("NFKC", wanted))
        found = [column for column, other in enumerate(self.names) if name and other == name]
        if len(found) > 1:
            numbers = " or ".join(str(column + 1) for column in found)
            raise Unfit(f"several columns are named {wanted!r}. Give the number of one: {numbers}")
        if found:
            return found[0]
        if name in map(str, range(1, self.width + 1)):
            return int(name) - 1
        raise Unfit(f"it has no column {wanted!r}, only {self.titles(range(self.width))}")

    def rows(self) -> Iterator[tuple[int, list[str] | None]]:
        """Each has `width` cells, or None if it was cut off. Comments and repeated headers are left out."""
        before: deque[list[str]] = deque(maxlen=_PREVIEW_ROWS)
        text = ""
        for line, cells in self._split(text := each for each in read_lines(self._path, self._encoding)):
            if line < self._first_line or cells in (self._header, self._units):
                continue
            if len(cells) > self.width:
                raise Unfit(f"line {line} has {len(cells)} values, but the table has {self.width} columns")
            if cells == [TORN]:
                yield line, None
                continue
            yield line, None if is_cut_off(cells, before, text.endswith("\n")) else self._padded(cells)
            before.append(cells)

    def number(self, cell: str, line: int) -> float:
        """NaN where the value is missing, or is a logger's huge stand-in for one."""
        mark = self._mark or "."
        if (value := to_number(cell, mark)) is None:
            if is_missing(cell):
                return math.nan
            mixed = f" with the decimal mark {mark!r} that this file uses" if marks(cell) else ""
            raise Unfit(f"line {line}: {cell[:40]!r} is not a number{mixed}")
        if not self._mark and "," in cell:
            raise Unfit(
                f"line {line}: the comma in {cell!r} may mark decimals or thousands. Use a decimal point"
            )
        return value if abs(value) < _FLOAT32_MAX else math.nan

    def _padded(self, cells: list[str]) -> list[str]:
        return cells + [""] * (self.width - len(cells))

    def _split(self, lines: Iterable[str]) -> Iterator[Row]:
        uncommented = ("" if _is_comment(line) else line.lstrip("\ufeff") for line in lines)
        reader = csv.reader(
            uncommented, delimiter=self._separator, quotechar=self._quote, skipinitialspace=True
        )
        try:
            for written in reader:
                cells = [
                    unicodedata.normalize("NFKC", cell).replace("−", "-").strip("\ufeff\u200b\x1a").strip()
                    for cell in written
                ]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield reader.line_num, cells
        except csv.Error as error:
            raise Unfit(
                f"line {reader.line_num} is not CSV ({error}). Look for a quote that is not closed"
            ) from None

    def _commented_header(self, lines: list[str], preview: list[Row], line: int) -> list[str]:
        """`np.savetxt` and many loggers write the header as a comment, right above the data."""
        if not line or not _is_comment(lines[line - 1]):
            return []
        _, names = next(self._split([lines[line - 1].lstrip("\ufeff# ")]), (0, []))
        width = next(len(cells) for at, cells in preview if at > line)
        return names if len(names) == width and not any(map(marks, names)) else []


def _is_comment(line: str) -> bool:
    return line.lstrip('\ufeff "').startswith("# ")


def _first(lines: Iterable[str]) -> list[str]:
    first, size = [], 0
    for line in islice(lines, _PREVIEW_ROWS):
        first.append(line)
        size += len(line)
        if size > 2 * MAX_LINE_CHARS:
            break
    return first


def _dialect(lines: list[str]) -> tuple[str, str]:
    """The separator and the quote. Spaces separate only where nothing else does, as dates hold them too."""
    import clevercsv  # here, since it takes 5 MiB that images and arrays do not need

    table = "".join(line for line in lines if line.strip() and not _is_comment(line))
    dialect = clevercsv.Sniffer().sniff(table[-_SNIFFED_CHARS:], delimiters="\t;|,")
    if dialect is None:
        raise Unfit("its values could be separated in more than one way. Save it with commas between them")
    return dialect.delimiter or " ", dialect.quotechar or '"'


def _find_header(
    preview: list[Row], is_key: Callable[[str], object], is_data: Callable[[str], object]
) -> Row:
    """Without a header, no cells and the line before the data."""
    widest = max((sum(map(bool, cells)) for _, cells in preview), default=0)
    table = [row for row in preview if sum(map(bool, row[1])) > widest / 2]  # titles fill few cells
    numeric = [any(map(is_data, cells)) for _, cells in table]
    ranked = []
    for place, (line, cells) in enumerate(table):
        keyed = any(is_key(column_name(cell)) for cell in cells)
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


def _starts_with_units(rows: list[Row], is_data: Callable[[str], object]) -> bool:
    """A row without numbers, that has words where the next has numbers."""
    if len(rows) < 2 or any(map(is_data, rows[0][1])):
        return False
    return any(
        marks(below) and not is_missing(cell) for cell, below in zip(rows[0][1], rows[1][1], strict=False)
    )
