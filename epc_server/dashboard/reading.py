"""The fleet at one moment, as the page and Prometheus get it. A large one is summed up and paged."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from epc_server.dashboard.attendance import of_cars
from epc_server.dashboard.history import RecentRounds
from epc_server.dashboard.metrics import exposition
from epc_server.folder.fleet import Fleet
from epc_server.folder.listing import MOST_REASONS, WHOLE_FOR_PEOPLE, WHOLE_FOR_PROGRAMS
from epc_server.folder.status import read_fleet
from epc_server.report.wording import number, size

KEPT_SEARCHES = 4


class Reading:
    def __init__(self, fleet: Fleet, history: RecentRounds) -> None:
        self._read_at_s = time.monotonic()
        status, self.cars, self._listing = read_fleet(fleet)
        missing = Counter(car["missing"] for car in self.cars.brief.values() if car["missing"])
        self._state = {
            "name": fleet.path.name,
            **status,
            **history.for_page(status),
            "totals": _totals(status["summary"]),
            "missing_counts": dict(missing.most_common(MOST_REASONS)),
        }
        self._searches: dict[tuple[str, bool], list[str]] = {}

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._read_at_s

    def metrics(self) -> bytes:
        names = self.cars.brief if len(self.cars.brief) <= WHOLE_FOR_PROGRAMS else ()
        return exposition(self._now() | {"vehicles": self.cars.described(names)})

    def page(self, query: Mapping[str, str]) -> dict[str, Any]:
        if len(self.cars.brief) <= WHOLE_FOR_PEOPLE:
            return self._now() | {"vehicles": self.cars.described(self.cars.brief)}
        asked = query.get("page", "")
        found = self._found(query.get("find", "").strip().lower(), query.get("missed") == "1")
        state = self._now() | self._listing.page(found, int(asked[:9]) if asked.isdecimal() else 1)
        shown = {*state["vehicles"], query.get("car", "")}
        return (
            state
            | {
                "order": list(state["vehicles"]),  # JavaScript puts keys that are numbers first
                "attendance": [of_cars(each, state["vehicles"]) for each in state["attendance"]],
                # The first stays, since a mark without cars is the whole fleet's.
                "marks": [
                    each | {"cars": [*each["cars"][:1], *shown.intersection(each["cars"])]}
                    for each in state["marks"]
                ],
            }
        )

    def _now(self) -> dict[str, Any]:
        return self._state | {"read_s_ago": round(self.age_s, 1)}

    def _found(self, sought: str, only_missed: bool) -> list[str]:
        if (kept := self._searches.get((sought, only_missed))) is not None:
            return kept
        missed = self._state["attendance"][-1]["missed"] if self._state["attendance"] else {}
        found = self._listing.found(
            sought, {name for why, names in missed.items() if sought in why.lower() for name in names}
        )
        if only_missed:
            absent = {name for names in missed.values() for name in names}
            found = [name for name in found if name in absent or self.cars.brief[name]["missing"]]
        self._searches = dict([*self._searches.items(), ((sought, only_missed), found)][-KEPT_SEARCHES:])
        return found


def _totals(summary: dict[str, Any]) -> dict[str, str]:
    """In the report's words."""
    sent = summary["bytes"]
    return {
        "counted": number(summary["updates_counted"]),
        "trained": number(summary["updates_trained"]),
        "cellular": size(sent["cellular_up"] + sent["cellular_down"]),
        "v2v": size(sent["v2v"]),
    }
