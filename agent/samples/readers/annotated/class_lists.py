"""The files in which a data set names its classes, with their numbers and perhaps their colours."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from agent.samples.readers.folders import entries, is_readable
from agent.samples.readers.lines import text_lines
from fleetlink.errors import Unfit

FOR_MASKS = (
    *("classes.txt", "class_names.txt", "labels.txt", "_classes.csv"),
    *("labelmap.txt", "label_colors.txt", "label_colours.txt", "class_dict.csv"),
)
FOR_BOXES = ("box_classes.txt", "data.yaml", "dataset.yaml", "data.yml", "*.names", "classes.txt", "*.yaml")
MAX_BYTES = 1 << 20

_GAP, _NAME = r"[\s,;:]+", r"(?P<name>.*?[^\W\d].*?)"
_COLOUR = rf"\(?(?P<colour>\d{{1,3}}{_GAP}\d{{1,3}}{_GAP}\d{{1,3}})\)?"
_NUMBER = r"(?P<number>\d{1,5})"
_COLOUR_LINES = [
    re.compile(line)
    for line in (
        rf"{_NUMBER}{_GAP}{_COLOUR}{_GAP}{_NAME}",
        rf"{_COLOUR}{_GAP}{_NAME}",
        rf"{_NUMBER}{_GAP}{_NAME}{_GAP}{_COLOUR}",
        rf"{_NAME}{_GAP}{_COLOUR}(?::.*)?",
    )
]
_NUMBERED_LINE = re.compile(rf"{_NUMBER}{_GAP}{_NAME}")
_MAX_LINE_CHARS = 200


class ClassList(NamedTuple):
    file: Path
    names: dict[int, str]
    colours: dict[int, str]
    """By 0xRRGGBB. Empty if the file gives none."""


def find_class_lists(
    frames: Path, labels: Path, patterns: Sequence[str], named: Path | None
) -> Iterator[ClassList]:
    """The nearest first, from the labels' folder up to the one above that which also holds the frames."""
    if named:
        found = read_class_list(named)
        if not found.names:
            raise Unfit(f"{named} names no classes")
        yield found
        return
    top = Path(os.path.commonpath([frames, labels])).parent
    for folder in (labels, *labels.parents):
        files = entries(folder)[0] if is_readable(folder) else []
        for file in (file for each in patterns for file in files if Path(file.name.lower()).match(each)):
            if (found := read_class_list(file)).names:
                yield found
        if folder == top:
            return


def read_class_list(file: Path) -> ClassList:
    if file.stat().st_size > MAX_BYTES:
        raise Unfit(f"{file} is too large for a list of classes")
    if file.suffix.lower() in (".yaml", ".yml"):
        names = read_yaml(file).get("names")
        listed = (
            dict(enumerate(names)) if isinstance(names, list) else names if isinstance(names, dict) else {}
        )
        if not all(str(number).isdecimal() and isinstance(name, str) for number, name in listed.items()):
            raise Unfit(f"`names` in {file} is not a list of classes")
        return ClassList(file, {int(number): name for number, name in listed.items()}, {})
    lines = [line.replace('"', "")[:_MAX_LINE_CHARS] for _, line in text_lines(file)]
    lines = [line for line in lines if line != "__ignore__"]  # labelme's, which has the number -1
    for pattern in (*_COLOUR_LINES, _NUMBERED_LINE):
        rows = [pattern.fullmatch(line) for line in lines]
        if any(rows) and all(rows[1:]) and (rows[0] or pattern != _NUMBERED_LINE or file.suffix == ".csv"):
            return _from_rows(file, [row.groupdict() for row in rows if row])  # the first may be a header
    return ClassList(file, dict(enumerate(lines)), {})


def read_yaml(file: Path) -> dict[str, Any]:
    try:
        # This loader makes only text, so a class called `no` or `30` keeps its name.
        content = yaml.load("\n".join(line for _, line in text_lines(file, str.rstrip)), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise Unfit(f"{file} is not YAML ({' '.join(str(error).split())[:100]})") from None
    return content if isinstance(content, dict) else {}


def packed_colour(text: str) -> int:
    red, green, blue = map(int, re.findall(r"\d+", text))
    if max(red, green, blue) > 255:
        raise Unfit(f"{text} is not a colour, whose parts run from 0 to 255")
    return red << 16 | green << 8 | blue


def _from_rows(file: Path, rows: list[dict[str, str]]) -> ClassList:
    names = {int(row.get("number", place)): row["name"] for place, row in enumerate(rows)}
    return ClassList(
        file, names, {packed_colour(row["colour"]): row["name"] for row in rows if "colour" in row}
    )
