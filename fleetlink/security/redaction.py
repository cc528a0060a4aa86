"""Takes local paths and coordinates out of texts that leave a machine. In doubt, it takes too much."""

import re
from functools import lru_cache
from typing import Any

PATH = "[path]"

# A path may hold any character. So it runs to the last slash before the next path or the system's
# "Input/output error", and from there to words of our own.
_TO_ITS_END = r"(?:(?:(?! /|: Input/).)*/)?.*?(?=: | (?:is|are|was|has|holds|cannot|does) |['\"](?!\w)|\Z)"
_PATHS = (
    # A position source, whose path may be a bare name.
    re.compile(r"(\b(?:replay|serial)\s*:)(?:(?=\S)|\s+(?=.*: ))" + _TO_ITS_END, re.IGNORECASE | re.DOTALL),
    # Not the slash of a URL, or of "m/s".
    re.compile(r"()(?<![\w/\]])(?:file://|~[\w-]*|\.\.?)?/(?![/\s]|\Z)" + _TO_ITS_END, re.DOTALL),
    # A relative one, as Python's errors quote it.
    re.compile(r"((?<!\w)['\"])[^'\":]*/[^'\"]*(?=['\"]|\Z)"),
)
_FIXED_POSITION = re.compile(r"(\bfixed\s*:)\s*[-+−.\d][^:]*", re.IGNORECASE)


@lru_cache(maxsize=1024)  # a log says the same things again and again
def redact(text: str) -> str:
    text = _FIXED_POSITION.sub(r"\1[position]", text)
    for path in _PATHS:
        text = path.sub(rf"\1{PATH}", text)
    return text


def redact_all(value: Any) -> Any:
    """Every text in a JSON value. Reasons are keys too, and those that become alike are added up."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list | tuple):
        return [redact_all(each) for each in value]
    if not isinstance(value, dict):
        return value
    table: dict[str, Any] = {}
    for key, each in value.items():
        key, each = redact(key), PATH if _is_path_setting(key, each) else redact_all(each)
        alike = isinstance(each, list | int) and type(table.get(key)) is type(each)
        table[key] = table[key] + each if alike else each
    return table


def _is_path_setting(key: str, value: Any) -> bool:
    """A bare name in the unit's own folder, such as the default `pause`, tells nothing."""
    return key.endswith(("_file", "_folder", "_path")) and isinstance(value, str) and not value.isalpha()
