"""Runs a core in real time: feeds it events, wakes it, and stores before it sends."""

import asyncio
import math
import signal
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterable
from typing import Any, Generic, Protocol, TypeVar

from fleetlink.errors import Refused, UserError
from fleetlink.io.event_log import EventLog
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.store import StateStore
from fleetlink.io.systemd import keep_watchdog, notify_ready
from fleetlink.protocol.effects import Effect, Log, Publish, Store, Subscribe
from fleetlink.protocol.events import Connected, Tick

RETRY_DISK_S = 5.0


class Core(Protocol):
    wake_at_s: float

    def handle(self, event: Any, now_s: float) -> list[Effect]: ...


C = TypeVar("C", bound=Core)


class Driver(ABC, Generic[C]):
    def __init__(self, store: StateStore, log: EventLog) -> None:
        self.store = store
        self.log = log
        self.mqtt: MqttLink | None = None
        self.core = self._load()
        self.storage_problem: str | None = None
        self._suspended = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at_s = math.inf

    @abstractmethod
    def build(self) -> C:
        """A core from the stored state."""

    def standing_events(self) -> Iterable[object]:
        """What a new core must be told first."""
        return [Connected()] if self.mqtt is not None and self.mqtt.connected else []

    def carry_out(self, effect: Effect) -> None:
        match effect:
            case Publish() if self.mqtt is not None:
                self.mqtt.publish(effect.topic, effect.payload)
            case Subscribe() if self.mqtt is not None:
                self.mqtt.subscribe(effect.topic, effect.wanted)
            case Log():
                self.log.write(effect.event, **effect.fields)

    def tell(self, *events: object) -> bool:
        """Whether the events were handled and their changes stored. They share one wait for the disk."""
        if self._suspended:
            return False
        loop = asyncio.get_running_loop()
        effects: list[Effect] = []
        try:
            with self.store.together():
                for event in events:
                    effects += (caused := self.core.handle(event, loop.time()))
                    if caused and isinstance(caused[0], Store):
                        self.store.change(caused[0].changes)
        except sqlite3.OperationalError as error:
            self._suspend(error, [effect for effect in effects if isinstance(effect, Store)])
            return False
        with self.log.gathering():
            for effect in effects:
                if not isinstance(effect, Store):
                    self.carry_out(effect)
        if self.core.wake_at_s < self._timer_at_s:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at_s = max(self.core.wake_at_s, loop.time())
            self._timer = loop.call_at(self._timer_at_s, self._wake)
        return True

    def start(self) -> None:
        self._suspended = False
        for event in (*self.standing_events(), Tick()):
            self.tell(event)

    async def run(self, *jobs: Coroutine[Any, Any, None]) -> None:
        """Until SIGTERM or Ctrl-C. A fault in any job or callback ends the process, to be restarted."""
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[BaseException | None] = loop.create_future()

        def end(error: BaseException | None = None) -> None:
            if not ended.done():
                ended.set_result(error)

        def on_fault(_loop: object, context: dict[str, Any]) -> None:
            if "handle" in context:
                end(context.get("exception"))
            else:
                loop.default_exception_handler(context)

        loop.set_exception_handler(on_fault)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, end)
        self.start()
        tasks = [
            asyncio.create_task(job)
            for job in (*jobs, keep_watchdog(), *([self.mqtt.run()] if self.mqtt else []))
        ]
        for task in tasks:
            task.add_done_callback(lambda task: None if task.cancelled() else end(task.exception()))
        notify_ready()
        error = await ended
        self._suspended = True
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if error is not None:
            raise error

    def _wake(self) -> None:
        self._timer_at_s = math.inf
        self.tell(Tick())

    def _load(self) -> C:
        try:
            with self.store.snapshot():
                return self.build()
        except (Refused, KeyError) as error:
            raise UserError(f"{self.store.path} is damaged ({error}). Restore it from a backup.") from None

    def _suspend(self, error: sqlite3.OperationalError, unstored: list[Store]) -> None:
        """The core is now ahead of the disk, so nothing that it says may leave."""
        self.log.write("storage_failed", reason=str(error))
        self.storage_problem = f"a disk that can be written: {error}"
        self._suspended = True
        self.core = self._load()
        size_bytes = sum(len(value or b"") for effect in unstored for value in effect.changes.values())
        asyncio.get_running_loop().call_later(RETRY_DISK_S, self._resume, size_bytes)

    def _resume(self, size_bytes: int) -> None:
        """Only once the write that failed would fit. Else it would train and fail, again and again."""
        if self.store.has_room(size_bytes):
            self.storage_problem = None
            self.log.write("storage_recovered")
            self.start()
        else:
            asyncio.get_running_loop().call_later(RETRY_DISK_S, self._resume, size_bytes)
