"""From the name that a data set gives a class to the task's label."""

import re
from collections.abc import Callable, Sequence
from functools import cache

from agent.samples.readers.request import Hints
from fleetlearn.tasks.labels import class_named
from fleetlink.config.classes import plain_name
from fleetlink.errors import Unfit


def class_finder(classes: tuple[str, ...], hints: Hints) -> Callable[[str], int | None]:
    """It gives None for a class that the task lacks."""
    for old, new in hints.rename:
        if _label(new, classes) is None:
            raise Unfit(f"--rename {old}={new}: {new} is not one of the task's classes ({some(classes)})")
    renamed = {_joined(old): new for old, new in hints.rename}

    @cache
    def label_of(name: str) -> int | None:
        return _label(renamed.get(_joined(name), name), classes)

    return label_of


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8)


def _label(name: str, classes: tuple[str, ...]) -> int | None:
    """COCO's `traffic light` is also `trafficlight`."""
    if (label := class_named(name, classes)) is not None:
        return label
    alike = [label for label, each in enumerate(classes) if _joined(each) == _joined(name)]
    return alike[0] if len(alike) == 1 else None


def _joined(name: str) -> str:
    """Numbers stay apart."""
    return re.sub(r"(?<=\D) | (?=\D)", "", plain_name(name))
