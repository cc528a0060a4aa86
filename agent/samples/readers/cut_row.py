"""Tells a row that a power loss has cut short. A whole file may lack its last line break too."""

import re
from collections.abc import Sequence

MIN_ROWS = 5  # fewer show no habit of their writer


def is_cut_off(cells: list[str], before: Sequence[list[str]], has_line_break: bool) -> bool:
    """`before` holds the rows just above it."""
    if len(before) < MIN_ROWS:
        return False
    has_fewer_cells = all(len(cells) < len(row) for row in before)
    if has_line_break and not has_fewer_cells:
        return False
    if has_fewer_cells and not has_line_break:
        return True
    # The cut may be in the last column, or a logger that started again may have ended the line.
    above = [row[len(cells) - 1] for row in before if len(row) >= len(cells)]
    return len(above) >= MIN_ROWS and _is_cut_value(cells[-1], above)


def _is_cut_value(cell: str, above: list[str]) -> bool:
    if not re.search(r"\d", cell):  # "rou" below "rough"
        return cell not in above and any(other.startswith(cell) for other in above)
    if all(re.fullmatch(r"-?\d{1,18}", each) for each in (cell, *above)):  # "7" below a steady 70, 71, 72
        sizes = [abs(int(other)) for other in above[-MIN_ROWS:]]
        return len(cell) < len(above[-1]) and 3 * abs(int(cell)) < min(sizes) > 0.7 * max(sizes)
    ending = _ending(cell)  # "7" or "72.0" below "71.10", and "12:00:4" below "12:00:39"
    return all(other != ending and other.startswith(ending) for other in map(_ending, above))


def _ending(cell: str) -> str:
    """The pattern of what follows the leading digits."""
    return re.sub(r"\d", "0", cell.lstrip("+-0123456789")).replace("-", "+")
