"""All that the dashboard shows, read when somebody asks."""

import math
import sqlite3
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from functools import lru_cache, partial
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

from epc_server.dashboard.car_log import CarLog
from epc_server.dashboard.history import RecentRounds
from epc_server.dashboard.reading import Reading
from epc_server.folder.fleet import Fleet
from fleetlink.errors import UserError

FRESH_S = 0.5
CPU_SHARE = 0.1  # of a core, however many people watch a large fleet
OUTDATED_S = 300.0
FOLLOWED_CARS = 8  # the log is read anew for any other


class Answer(NamedTuple):
    body: bytes | str
    kind: str = "text/plain"
    status: HTTPStatus = HTTPStatus.OK


class Readings:
    def __init__(self, fleet: Fleet, is_slow: bool = False) -> None:
        """If a reading `is_slow`, the last one is shown with its age meanwhile, unless that is outdated."""
        self._is_slow = is_slow
        self._fleet = fleet
        self._history = RecentRounds(fleet.logs)
        self._lock = threading.Lock()
        self._last: Reading | None = None
        self._next: Future[Reading] | None = None
        self._stale_at_s = -math.inf
        self._car_log = lru_cache(FOLLOWED_CARS)(partial(CarLog, fleet.logs))
        self._story_lock = threading.Lock()

    def answer(self, path: str, query: Mapping[str, str]) -> Answer:
        try:
            reading = self._read()
            if path == "/metrics":
                return Answer(reading.metrics(), "text/plain; version=0.0.4")
            shown = (
                self._story(reading, query.get("name", "")) if path == "/car.json" else reading.page(query)
            )
        except (UserError, OSError, sqlite3.Error) as error:
            return Answer(
                f"The fleet's folder cannot be read: {error}", status=HTTPStatus.SERVICE_UNAVAILABLE
            )
        if shown is None:
            return Answer("No car of that name is enrolled.", status=HTTPStatus.NOT_FOUND)
        return Answer(msgspec.json.encode(shown), "application/json")

    def _story(self, reading: Reading, name: str) -> dict[str, Any] | None:
        if name not in reading.cars.brief:
            return None
        with self._story_lock:  # a long log must not hold up the rest of the page
            return self._car_log(name).story()

    def _read(self) -> Reading:
        with self._lock:
            last, coming = self._last, self._next
            if last and time.monotonic() < self._stale_at_s:
                return last
            if coming is None:
                coming = self._next = Future()
                threading.Thread(target=self._take_reading, args=[coming], daemon=True).start()
        if self._is_slow and last and last.age_s < OUTDATED_S:
            return last
        return coming.result()

    def _take_reading(self, coming: Future[Reading]) -> None:
        try:
            self._history.catch_up()
            began_s = time.thread_time()
            reading = Reading(self._fleet, self._history)
        except Exception as error:
            with self._lock:
                self._last = self._next = None
            coming.set_exception(error)
        else:
            rest_s = max(FRESH_S, (time.thread_time() - began_s) / CPU_SHARE)
            with self._lock:
                self._last, self._next, self._stale_at_s = reading, None, time.monotonic() + rest_s
            coming.set_result(reading)
