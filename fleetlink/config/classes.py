"""A class is its name, whatever its place in the list and however it is spelt."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence


def plain_name(name: str) -> str:
    """The same for names that differ only in letter case, spacing, `_`, `-` or a number's leading zeros."""
    words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()
    joined = " ".join(words)
    return joined.lstrip("0") or "0" if joined.isdecimal() else re.sub(r"(?<=\w)-(?=\w)", " ", joined)


def extends(classes: Sequence[str], earlier: Sequence[str]) -> bool:
    """Whether each earlier class still has its place."""
    return match_classes(earlier, classes) == list(range(len(earlier)))


def match_classes(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """Each name's place among `classes`, or None. No two names get the same place."""
    places: list[int | None] = [None] * len(names)
    for spelling in (str, str.casefold, plain_name):  # the closest spelling has the first pick
        taken = set(places)
        free, wanting = defaultdict(list), defaultdict(list)
        for place, name in enumerate(classes):
            if place not in taken:
                free[spelling(name)].append(place)
        for index, name in enumerate(names):
            if places[index] is None:
                wanting[spelling(name)].append(index)
        for key, indices in wanting.items():
            if len(indices) == len(free[key]) == 1:
                places[indices[0]] = free[key][0]
    return places
