"""The unit's MQTT link, held to the day's cellular budget."""

import sqlite3
import ssl
import time
from collections.abc import Callable
from contextlib import suppress

from agent.core.settings import UplinkSettings
from agent.runtime.budget import Budget, Day
from fleetlink.config.address import BrokerAddress
from fleetlink.errors import Refused, UserError
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.store import StateStore
from fleetlink.protocol.events import Event
from fleetlink.wire import pack, unpack

_KEY = "cellular-day"


class Modem(MqttLink):
    def __init__(
        self,
        settings: UplinkSettings,
        name: str,
        tls: ssl.SSLContext,
        store: StateStore,
        tell: Callable[[Event], object],
    ) -> None:
        def count_and_tell(event: Event) -> None:
            self._count()
            tell(event)

        super().__init__(BrokerAddress.parse(settings.broker), name, tls, count_and_tell)
        try:
            day = unpack(store[_KEY], Day) if _KEY in store else Day()
        except Refused as error:
            raise UserError(f"{store.path} is damaged ({error}). Restore it from a backup.") from None
        self.budget = Budget(round(settings.daily_mb * 1e6), day)
        self._store = store
        self._counted = (0, 0)
        self._watched_at_s = time.monotonic()
        self.allow(not self.budget.spent)

    @property
    def waiting_for(self) -> str:
        return f"tomorrow's cellular budget: today's {self.budget.limit_bytes / 1e6:g} MB are spent"

    def publish(self, topic: str, payload: bytes) -> None:
        if self.connected:
            self._count()
            self.allow(self.budget.take(len(topic) + len(payload)))
            super().publish(topic, payload)

    def watch(self, clock_s: float) -> None:
        """About once a second, with the best guess at the time of day."""
        now_s = time.monotonic()
        self.budget.pass_time(now_s - self._watched_at_s, clock_s)
        self._watched_at_s = now_s
        self._count()

    def close(self) -> None:
        self._count()
        self._save(self.budget.day)

    def _count(self) -> None:
        up, down = map(max, self.bytes_up_and_down(), self._counted)
        self.budget.count(up - self._counted[0], down - self._counted[1])
        self._counted = up, down
        self.allow(not self.budget.spent)
        if (day := self.budget.to_store()) is not None:
            self._save(day)

    def _save(self, day: Day) -> None:
        with suppress(sqlite3.OperationalError):  # the count in memory holds, and the core reports the disk
            self._store.change({_KEY: pack(day)})
