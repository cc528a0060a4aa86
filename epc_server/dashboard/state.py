"""All that the dashboard shows, read when somebody asks."""

import math
import threading
import time
from typing import Any

from epc_server.dashboard.history import RecentRounds
from epc_server.folder.fleet import Fleet
from epc_server.folder.status import fleet_status

FRESH_S = 0.5
CPU_SHARE = 0.1  # of the process, however many people watch a large fleet


class LiveState:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._history = RecentRounds(fleet.logs)
        self._lock = threading.Lock()
        self._state: dict[str, Any] = {}
        self._stale_at_s = -math.inf

    def start_over(self) -> None:
        """After the log was rewritten."""
        with self._lock:
            self._history, self._stale_at_s = RecentRounds(self._fleet.logs), -math.inf

    def read(self) -> dict[str, Any]:
        with self._lock:
            if time.monotonic() >= self._stale_at_s:
                self._history.catch_up()
                began_s = time.thread_time()
                about = {"name": self._fleet.path.name, "tasks": list(self._fleet.model().tasks)}
                status = about | fleet_status(self._fleet)
                self._state = status | self._history.for_page(status)
                self._stale_at_s = time.monotonic() + max(FRESH_S, (time.thread_time() - began_s) / CPU_SHARE)
            return self._state
