"""Comparisons on summary.json, so that a scenario can fail a team's CI."""

import difflib
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from fleetlink.errors import UserError

_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}
_FORM = re.compile(
    rf"\s*([\w.-]+)\s*({'|'.join(_COMPARISONS)})\s*(-?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(%?)\s*",
    re.IGNORECASE,
)


class Expectation(NamedTuple):
    text: str
    key: str
    sign: str
    limit: float


def parse(text: str) -> Expectation:
    match = _FORM.fullmatch(text)
    if not match:
        raise UserError(f'expect: cannot read {text!r}. Write it like "updates.counted_twice == 0".')
    return Expectation(text, match[1].lower(), match[2], float(match[3]) / (100 if match[4] else 1))


def check_keys(texts: Iterable[str], blank_summary: Mapping[str, Any]) -> None:
    """Before the run, so that a typing error does not cost an hour."""
    known = dict(_figures(blank_summary))
    for expectation in map(parse, texts):
        if expectation.key not in known:
            close = difflib.get_close_matches(expectation.key, known, n=1)
            listed = dict.fromkeys(re.sub(r"\.cars\.\w+\.", ".cars.NAME.", key) for key in known)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(listed)}."
            raise UserError(f"expect: this run's summary has no figure {expectation.key}. {hint}")


def judge(texts: Iterable[str], summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A figure that is null meets nothing."""
    figures = dict(_figures(summary))
    verdicts = []
    for text, key, sign, limit in map(parse, texts):
        value = figures.get(key)
        met = value is not None and _COMPARISONS[sign](value, limit)
        verdicts.append({"expect": text, "value": value, "met": met})
    return verdicts


def _figures(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float | None]]:
    for key, value in table.items():
        key = key.lower().replace(" ", "_")  # a class may be called "Traffic light"
        if isinstance(value, Mapping):
            yield from _figures(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, int | float):
            yield prefix + key, value
