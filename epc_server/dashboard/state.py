"""All that the dashboard shows, read when somebody asks."""

import math
import threading
import time
from functools import lru_cache, partial
from typing import Any

from epc_server.dashboard.car_log import CarLog
from epc_server.dashboard.history import RecentRounds
from epc_server.folder.fleet import Fleet
from epc_server.folder.status import fleet_status
from epc_server.report.wording import number, size
from fleetlink.protocol.messages import LINKS

FRESH_S = 0.5
CPU_SHARE = 0.1  # of the process, however many people watch a large fleet
FOLLOWED_CARS = 8  # the log is read anew for any other


def _totals(status: dict[str, Any]) -> dict[str, str]:
    """In the report's words."""
    cars = status["vehicles"].values()
    sent = {link: sum(car["bytes"].get(link, 0) for car in cars) for link in LINKS}
    return {
        "counted": number(sum(car["updates_counted"] for car in cars)),
        "trained": number(sum(car["updates_trained"] for car in cars)),
        "cellular": size(sent["cellular_up"] + sent["cellular_down"]),
        "v2v": size(sent["v2v"]),
    }


class LiveState:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._history = RecentRounds(fleet.logs)
        self._lock = threading.Lock()
        self._state: dict[str, Any] = {}
        self._stale_at_s = -math.inf
        self._car_log = lru_cache(FOLLOWED_CARS)(partial(CarLog, fleet.logs))
        self._story_lock = threading.Lock()

    def story(self, name: str) -> dict[str, Any] | None:
        if name not in self.read()["vehicles"]:
            return None
        with self._story_lock:  # a long log must not hold up the rest of the page
            return self._car_log(name).story()

    def start_over(self) -> None:
        """After the log was rewritten."""
        with self._lock:
            self._history, self._stale_at_s = RecentRounds(self._fleet.logs), -math.inf
            self._car_log.cache_clear()

    def read(self) -> dict[str, Any]:
        with self._lock:
            if time.monotonic() >= self._stale_at_s:
                self._history.catch_up()
                began_s = time.thread_time()
                status = {"name": self._fleet.path.name} | fleet_status(self._fleet)
                self._state = status | self._history.for_page(status) | {"totals": _totals(status)}
                self._stale_at_s = time.monotonic() + max(FRESH_S, (time.thread_time() - began_s) / CPU_SHARE)
            return self._state
