"""What a label is made of: scaled sums of signals, how far ahead, and on which conditions."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

MAX_AGE_S = 0.1  # any signal of 5 Hz or more is always this near to a frame
MAX_AHEAD_S = 10.0  # frames wait in memory for this long

Resolver = Callable[[Sequence[str]], Sequence[str]]
"""From the names that a user wrote together to those that a source's readings use."""

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NAME = r"[A-Za-z_/][\w/.\[\]]*"
_TERM = re.compile(
    rf"\s*(?P<sign>[-+]?)\s*(?:(?:(?P<before>{_NUMBER})\s*\*\s*)?(?P<name>{_NAME})"
    rf"(?:\s*\*\s*(?P<after>-?{_NUMBER}))?|(?P<constant>{_NUMBER}))\s*"
)
_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_CONDITION = re.compile(rf"(.+?)({'|'.join(_COMPARISONS)})\s*([-+]?{_NUMBER})\s*")


@dataclass(frozen=True)
class Sum:
    names: tuple[str, ...]
    factors: tuple[float, ...]
    constant: float = 0.0

    @classmethod
    def parse(cls, text: str) -> "Sum":
        names, factors, constant, at = [], [], 0.0, 0
        while (term := _TERM.match(text, at)) and (term["sign"] or not at):
            sign, at = -1 if term["sign"] == "-" else 1, term.end()
            if term["name"]:
                names.append(term["name"])
                factors.append(sign * float(term["before"] or 1) * float(term["after"] or 1))
            else:
                constant += sign * float(term["constant"])
        if at < len(text) or not names or not all(map(math.isfinite, (*factors, constant))):
            raise ValueError(f"{text!r} is not a signal, or a sum such as ANGLE + 0.1 * FRACTION")
        return cls(tuple(names), tuple(factors), constant)

    def of(self, values: Mapping[str, float]) -> float:
        terms = zip(self.names, self.factors, strict=True)
        return self.constant + sum(factor * values[name] for name, factor in terms)

    def resolved(self, resolve: Resolver) -> "Sum":
        return replace(self, names=tuple(resolve(self.names)))


@dataclass(frozen=True)
class Condition:
    sum: Sum
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if not (parts := _CONDITION.fullmatch(text)):
            raise ValueError(f"{text!r} is not a condition such as SPEED > 5, or SPEED > 5 and GEAR == 0")
        return cls(Sum.parse(parts[1]), parts[2], float(parts[3]))

    def holds(self, values: Mapping[str, float]) -> bool:
        return bool(_COMPARISONS[self.comparison](self.sum.of(values), self.limit))


@dataclass(frozen=True)
class Rule:
    outputs: tuple[Sum, ...]
    """Read `ahead_s` after the frame."""
    scale: float = 1.0
    ahead_s: float = 0.0
    conditions: tuple[Condition, ...] = ()
    """Read at the frame's own time."""
    max_age_s: float = MAX_AGE_S

    @classmethod
    def parse(
        cls,
        signals: Sequence[str],
        scale: float = 1.0,
        ahead_s: float = 0.0,
        when: str = "",
        max_age_s: float = MAX_AGE_S,
    ) -> "Rule":
        if not signals:
            raise ValueError("a label needs a signal")
        if not scale or not math.isfinite(scale):
            raise ValueError(f"a scale of {scale:g} would make every label the same")
        if not (0 <= ahead_s <= MAX_AHEAD_S and 0 < max_age_s <= MAX_AHEAD_S):
            raise ValueError(f"the time ahead and a signal's age go from 0 to {MAX_AHEAD_S:g} s")
        parts = re.split(r"\sand\s", when, flags=re.IGNORECASE) if when.strip() else []
        conditions = tuple(map(Condition.parse, parts))
        return cls(tuple(map(Sum.parse, signals)), scale, ahead_s, conditions, max_age_s)

    @property
    def output_names(self) -> list[str]:
        return [name for each in self.outputs for name in each.names]

    @property
    def condition_names(self) -> list[str]:
        return [name for each in self.conditions for name in each.sum.names]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.output_names + self.condition_names))

    def resolved(self, resolve: Resolver) -> "Rule":
        return replace(
            self,
            outputs=tuple(each.resolved(resolve) for each in self.outputs),
            conditions=tuple(replace(each, sum=each.sum.resolved(resolve)) for each in self.conditions),
        )

    def with_outputs(self, count: int) -> "Rule":
        """For a task of one value, several signals are added up."""
        if count == len(self.outputs):
            return self
        if count > 1:
            raise ValueError(f"the task takes {count} values, so it needs {count} signals")
        factors = tuple(factor for each in self.outputs for factor in each.factors)
        total = Sum(tuple(self.output_names), factors, sum(each.constant for each in self.outputs))
        return replace(self, outputs=(total,))
