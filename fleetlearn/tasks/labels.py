"""From a label as a user gives it, a name or a number, to its place in the task's list of classes."""

import re
from functools import lru_cache

from fleetlink.config.classes import match_classes
from fleetlink.errors import Unfit

_NUMBER = re.compile(r"\s*[+-]?\d{1,15}(?:\.\d+)?\s*")


@lru_cache(maxsize=4096)  # a table repeats a few labels in every row
def class_named(text: str, classes: tuple[str, ...]) -> int | None:
    return match_classes([text], classes)[0]


def label_of(text: str, classes: tuple[str, ...]) -> int:
    """A class by its name, in any letter case and spacing, or else by its number."""
    if (label := class_named(text, classes)) is not None:
        return label
    numbers = _numeric_names(classes)
    # Where the names are numbers themselves, such as speed limits, "3" must not mean the fourth class.
    only_names = any(number != label for number, label in numbers.items())
    number = float(text) if _NUMBER.fullmatch(text) else None
    if number is not None and (number in numbers or (number in range(len(classes)) and not only_names)):
        return label_of_number(number, classes)
    places = "" if only_names else f", or 0 to {len(classes) - 1}"
    raise Unfit(f"{text[:60]!r} is not a class of this task ({_some(classes)}{places})")


def label_of_number(number: float, classes: tuple[str, ...]) -> int:
    """The class with that number as its name, or else at that place from 0, if no name contradicts that."""
    numbers, places = _numeric_names(classes), range(len(classes))
    if number in numbers:
        return numbers[number]
    if clash := next((classes[at] for name, at in numbers.items() if name in places and name != at), None):
        raise Unfit(
            f"the label {number:g} is not a class of this task ({_some(classes)}). Numbers cannot count "
            f"from 0 here, since {clash} would then mean two classes. Give the classes' names"
        )
    if number not in places:
        raise Unfit(f"y holds the label {number:g}, but this task's labels are 0 to {len(classes) - 1}")
    return int(number)


@lru_cache(maxsize=16)
def _numeric_names(classes: tuple[str, ...]) -> dict[float, int]:
    return {float(name): label for label, name in enumerate(classes) if _NUMBER.fullmatch(name)}


def _some(classes: tuple[str, ...]) -> str:
    return ", ".join(classes[:5]) + ", ..." * (len(classes) > 5)
