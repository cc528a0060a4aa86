"""A fleet's cars in sum, and a page of them with those in trouble first."""

import math
from collections import Counter
from collections.abc import Container
from typing import Any

from epc_server.core.absence import OUT_OF_TOUCH
from epc_server.folder.cars import Cars
from fleetlink.protocol.messages import LINKS

WHOLE_FOR_PEOPLE = 1000
WHOLE_FOR_PROGRAMS = 10_000  # about 15 MB of JSON or of metrics
"""Fleets up to these sizes are listed whole."""
PAGE_CARS = 50
MOST_REASONS = 20  # they are the cars' own words, so there is no end to them
CONDITIONS = ("problem", "idle", "missing", "away", "fine", "revoked")
"""Each car is in one. Pages have this order, so that parked cars do not hide those that need help."""
_WORDS = {"CH": "head", "CM": "member of", "SE": "alone", "IN": "starting"}


class Listing:
    def __init__(self, cars: Cars) -> None:
        self._cars = cars
        self._names: dict[str, list[str]] = {condition: [] for condition in CONDITIONS}
        self._reasons: Counter[str] = Counter()
        for name, car in cars.brief.items():
            condition, reason = _condition(car, name in cars.idle)
            self._names[condition].append(name)
            if reason:
                self._reasons[reason] += 1

    def summary(self) -> dict[str, Any]:
        cars, totals = self._cars.brief.values(), self._cars.totals
        present = Counter(car["role"] for car in cars if car["present"] and not car["revoked"])
        return {
            "enrolled": len(cars) - len(self._names["revoked"]),
            "present": present.total(),
            "roles": dict(present),
            "conditions": {condition: len(names) for condition, names in self._names.items()},
            "reasons": dict(self._reasons.most_common(MOST_REASONS)),
            "updates_counted": totals["updates_counted"],
            "updates_trained": totals["updates_trained"],
            "bytes": {link: totals[link] for link in LINKS},
        }

    def found(self, sought: str, also: Container[str] = ()) -> list[str]:
        """The cars with that text in their name, role or reasons. One of just that name comes first."""
        names = [name for names in self._names.values() for name in names]
        if not (sought := sought.strip().lower()):
            return names
        found = [name for name in names if name in also or sought in _text(name, self._cars.brief[name])]
        return sorted(found, key=lambda name: name.lower() != sought)

    def page(self, names: list[str], number: int) -> dict[str, Any]:
        """Past the last page comes the last, since a list can shrink while somebody pages through it."""
        pages = max(1, math.ceil(len(names) / PAGE_CARS))
        number = min(max(number, 1), pages)
        return {
            "vehicles": self._cars.described(names[(number - 1) * PAGE_CARS : number * PAGE_CARS]),
            "listed": {"page": number, "pages": pages, "found": len(names)},
        }


def _condition(car: dict[str, Any], is_idle: bool) -> tuple[str, str]:
    """With its reason."""
    if car["revoked"]:
        return "revoked", ""
    if car["problems"]:
        return "problem", car["problems"][0]
    if not car["present"]:
        return "away", "never heard from" if car["heard_s_ago"] is None else OUT_OF_TOUCH
    if is_idle:
        return "idle", f"waiting for {car['waiting_for'][0]}"
    return ("missing", car["missing"]) if car["missing"] else ("fine", "")


def _text(name: str, car: dict[str, Any]) -> str:
    role = f"{_WORDS[car['role']]} {car['head'] or ''}" if car["present"] else "away"
    if not car["present"]:
        role += "\n" + _condition(car, False)[1]
    waiting = [f"waiting for {reason}" for reason in car["waiting_for"]]
    return "\n".join([name, role, car["missing"] or "", *car["problems"], *waiting]).lower()
