"""A teacher's classes, and which of the task's each stands for."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import yaml

from agent.samples.readers.annotated.class_lists import read_class_list
from fleetlearn.samples import Array
from fleetlink.config.classes import match_classes, plain_name
from fleetlink.errors import Unfit

_MAX_CLASSES = 100_000
_REST = ("other", "background")


def teachers_names(given: str | Sequence[str], metadata: Mapping[str, str], home: Path) -> list[str]:
    """By number. Ultralytics keeps them in the model as `names`, and `epc-server export` as `classes`."""
    if isinstance(given, str):
        file = home / Path(given).expanduser()
        try:
            named: object = read_class_list(file).names
        except OSError as error:
            raise Unfit(f"its list of classes {file.name} cannot be read ({error.strerror})") from None
        except Unfit as error:
            raise Unfit(str(error).replace(f"{file.parent}/", "")) from None
    else:
        try:  # which reads both JSON and Python's way of printing a dict
            text = metadata.get("names") or metadata.get("classes", "")
            named = list(given) or yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError):
            named = None
    pairs = named.items() if isinstance(named, dict) else enumerate(named) if isinstance(named, list) else ()
    names = {int(number): str(name) for number, name in pairs if str(number).isdecimal()}
    if not names or max(names) >= _MAX_CLASSES:
        raise Unfit("its classes have no names. Set `names` to a list of them, or to a file")
    return [names.get(number, "") for number in range(max(names) + 1)]


def places_of(
    names: Sequence[str], classes: Sequence[str], mapped: Mapping[str, str | Sequence[str]], rest: bool
) -> Array:
    """For each name the place of its class, or -1. With `rest`, `other` takes those left over."""
    plain = [plain_name(name) for name in names]
    listed: dict[str, int] = {}
    for (name, given), place in zip(mapped.items(), match_classes(list(mapped), classes), strict=True):
        if place is None:
            raise Unfit(f"`classes` has {name!r}, but the task's classes are {_some(classes)}")
        for each in map(plain_name, [given] if isinstance(given, str) else given):
            if each not in plain:
                close = difflib.get_close_matches(each, plain, 1)
                hint = f"The nearest is {close[0]}" if close else f"It has {_some(names)}"
                raise Unfit(f"it has no class {each!r}. {hint}")
            if listed.setdefault(each, place) != place:
                raise Unfit(f"`classes` gives {each!r} to two of the task's classes")
    explained = set(match_classes(list(mapped), classes))
    own = {plain_name(name): place for place, name in enumerate(classes)}
    by_name = {name: place for name, place in own.items() if place not in explained} | listed
    if not by_name.keys() & set(plain):
        raise Unfit(f"none of its classes ({_some(names)}) is the task's ({_some(classes)}). Set `classes`")
    other = next((own[name] for name in _REST if rest and name in own), -1)
    return np.array([by_name.get(name, other) for name in plain])


def _some(names: Sequence[str]) -> str:
    return ", ".join(name[:30] for name in names[:6]) + ", ..." * (len(names) > 6)
