"""What one cell of a table holds: a number in either decimal mark, a name, or no value."""

import re
from collections import Counter

# Empty, or what spreadsheets (#DIV/0!, Err:502), NumPy and C libraries (1.#INF, -nan(ind)) write instead.
_NO_VALUE = re.compile(
    r"|-+|n/?a|null|none|#+|#[^\W\d][\w/]*[!?]?|err:\d+|[+-]?(?:nan(?:\(\w*\))?|inf|infinity|∞|1[.,]#\w+)",
    re.IGNORECASE,
)
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '\u2019][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    )
    for mark, thousands in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    return bool(_NO_VALUE.fullmatch(cell))


def marks(cell: str) -> list[str]:
    """The decimal marks under which `cell` is a number."""
    return [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]


def to_number(cell: str, mark: str) -> float | None:
    if not _NUMBER[mark].fullmatch(cell):
        return None
    return float(re.sub(r"[ '\u2019,]" if mark == "." else r"[ '\u2019.]", "", cell).replace(",", "."))


def decimal_mark(cells: list[str], separator: str) -> str | None:
    votes = Counter(found[0] for found in map(marks, cells) if len(found) == 1)
    if votes:
        return votes.most_common(1)[0][0]
    # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
    return "," if separator == ";" and any("," in cell and marks(cell) for cell in cells) else None


def column_name(cell: str) -> str:
    """In lower case, with `_` between words."""
    return "_".join(re.findall(r"[^\W_]+", cell.casefold()))
