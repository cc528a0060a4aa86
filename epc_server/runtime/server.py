"""The EPC's driver: joins the `Epc` core to the broker, the store and the operator's orders."""

import asyncio
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from epc_server.core.commands import RESTART
from epc_server.core.epc import Epc
from epc_server.dashboard.live import LiveState
from epc_server.dashboard.serving import serve_dashboard
from epc_server.folder.fleet import Fleet
from epc_server.folder.forgotten import FORGOTTEN, Eraser, forgotten
from epc_server.folder.orders import SETTINGS_REFUSED, Orders
from epc_server.record.sources import stored_record
from epc_server.runtime.attendance import Attendance
from epc_server.runtime.erasure import Erased, LogLines, Receipts, erase_records
from epc_server.runtime.intake.crew import Crew, Lend, cluster_for
from epc_server.runtime.tuning import tune_process, use_sodium
from fleetlink.config.address import BrokerAddress
from fleetlink.errors import UserError
from fleetlink.io.driver import Driver
from fleetlink.io.event_log import EventLog
from fleetlink.io.files import Busy, sole_use
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.store import StateStore
from fleetlink.io.tls import tls_context
from fleetlink.protocol.drops import LOG_GAP_S
from fleetlink.protocol.effects import Effect, Log, Publish
from fleetlink.protocol.events import Event
from fleetlink.security.identity import EPC
from fleetlink.wire import pack

ORDERS_EVERY_S = 0.25
GATHER_S = 0.02  # the messages of this long share one transaction
RESTART_WITHIN_S = 30.0
BREATH_S = 0.01  # between the steps of a long order, for the cars and the watchdog
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class _Log(EventLog):
    """A forgotten car may go on calling, and must not come back into the log that way."""

    eraser = Eraser(())

    def write(self, event: str, **fields: Any) -> None:
        if (kept := self.eraser.record(fields)) is not None:
            super().write(event, **kept)


class Server(Driver[Epc]):
    """Building one checks the settings and changes nothing stored."""

    log: _Log

    def __init__(self, fleet: Fleet, store: StateStore, overrides: Iterable[str] = ()) -> None:
        self._fleet = fleet
        self._keys = fleet.epc_keys()
        self._orders = Orders(fleet, store, overrides)
        self.settings = self._orders.settings
        self._turned_away: deque[str] = deque(maxlen=1000)  # filled by the broker's thread
        super().__init__(store, _Log(fleet.logs, EPC, self.settings.storage.log_mb, with_archives=True))
        self._recorder = Attendance(self.log, store)
        self._shown = LiveState(fleet)
        self._changes_seen: int | None = None
        self._arrived: list[Event] = []
        self._crew: Crew | None = None
        self.log.eraser = Eraser(forgotten(store))

    def build(self) -> Epc:
        self._orders.look_again()
        history_bytes, with_workers = (
            int(self.settings.storage.history_mb * 1e6),
            self.settings.intake.has_workers,
        )
        return Epc(self._keys, self._orders.policy(), self.store, history_bytes, with_workers)

    def standing_events(self) -> Iterable[object]:
        return [*super().standing_events(), *([self._crew.state] if self._crew else [])]

    def carry_out(self, effect: Effect) -> None:
        if isinstance(effect, Log):
            self._recorder.before(effect, self.core, asyncio.get_running_loop().time())
        if not (self._crew and isinstance(effect, Publish) and self._crew.takes(effect)):
            super().carry_out(effect)

    async def serve(self, lend: Lend) -> None:
        """`lend` makes an intake worker's TLS files."""
        tune_process()
        use_sodium()
        broker = self.settings.broker
        address = BrokerAddress.parse(broker.address)
        tls = tls_context(self._fleet.keys)
        with ExitStack() as running:
            running.callback(self.log.close)
            if broker.embedded:
                from epc_server.runtime.broker import embedded_broker

                context = tls_context(self._fleet.broker, server=True)
                running.enter_context(
                    embedded_broker(
                        broker.bind,
                        address.port,
                        context,
                        self._is_revoked,
                        self._turned_away.append,
                        lambda: self.core.replica.max_parcel_bytes,
                    )
                )
                address = address._replace(host=_LOOPBACK_FOR.get(broker.bind, broker.bind))
                tls.check_hostname = False  # it is this very process, at whatever address it binds
            if (intake := self.settings.intake).has_workers:
                own = address, tls.check_hostname
                dialled = (BrokerAddress.parse(broker.address), True) if intake.cluster.strip() else own
                cluster = running.enter_context(cluster_for(intake, self._fleet))
                self._crew = Crew(self, cluster, intake.workers, *dialled, lend)
            self.log.write("starting")
            if broker.embedded:
                self.log.write("broker_listening", bind=broker.bind, port=address.port)
            if self.settings.dashboard.enabled:
                dashboard = serve_dashboard(self._fleet, self.settings.dashboard, self._shown)
                self.log.write("dashboard", **running.enter_context(dashboard))
            self.mqtt = MqttLink(address, EPC, tls, self._on_link_event, serves_fleet=True)
            jobs = [self._watch(self.mqtt), self._recorder.keep_looking(lambda: self.core)]
            await self.run(*jobs, *([self._crew.run()] if self._crew else []))
            self._recorder.look(self.core)
            self.log.write("stopped")

    async def follow_orders(self) -> None:
        if self.storage_problem is not None:
            return
        for command in self._orders.poll(self._note_refusal):
            if not self.tell(command):
                self._orders.look_again()
        if self.storage_problem is None and (changes := self.store.outside_changes()) != self._changes_seen:
            self._changes_seen, names = changes, forgotten(self.store)
            self.log.eraser = Eraser(names)
            for name in names:
                if not self.store[FORGOTTEN + name]:
                    await self._forget(name)

    def _note_refusal(self, reason: str | None) -> None:
        kept = None if reason is None else reason.encode(errors="replace")
        if kept != self.store.get(SETTINGS_REFUSED):
            if reason is not None:
                self.log.write("settings_refused", reason=reason)
            with suppress(sqlite3.OperationalError):  # status then names the disk
                self.store.change({SETTINGS_REFUSED: kept})

    async def _forget(self, name: str) -> None:
        """The order is answered last, so after a power cut it is carried out again."""
        lines, receipts = LogLines(name), Receipts(name, self._keys, stored_record(self.store).keys)
        try:
            for _ in receipts.erase_from(self.store):
                await asyncio.sleep(BREATH_S)
            try:
                records = erase_records(self.store, name)
            finally:  # the core must not write back what it remembers
                self.core = self._load()
                self.start()
            for _ in self.log.rewrite(lines):
                await asyncio.sleep(BREATH_S)
            self.store.scrub()
            erased = Erased(records, lines.changed, receipts.problem)
        except (OSError, sqlite3.OperationalError) as error:
            erased = Erased(problem=str(error))
            self.log.write("forgetting_failed", reason=erased.problem)
        self._shown.start_over()
        with suppress(sqlite3.OperationalError):  # then the order still waits
            self.store.change({FORGOTTEN + name: pack(erased)})

    def _on_link_event(self, event: Event) -> None:
        if not self._arrived:
            asyncio.get_running_loop().call_later(GATHER_S, self._tell_arrived)
        self._arrived.append(event)

    def _tell_arrived(self) -> None:
        arrived, self._arrived = self._arrived, []
        self.tell(*arrived)

    def _is_revoked(self, name: str) -> bool:
        return name in self.core.replica.policy.revoked

    async def _watch(self, mqtt: MqttLink) -> None:
        problem, complain_at_s = None, 0.0
        while True:
            await self.follow_orders()
            if mqtt.problem != problem:
                problem = mqtt.problem
                self.log.write("broker", problem=problem, connected=mqtt.connected)
            if self._turned_away and time.monotonic() >= complain_at_s:
                reasons = Counter(self._turned_away.popleft() for _ in range(len(self._turned_away)))
                self.log.write("turned_away", reasons=reasons)
                complain_at_s = time.monotonic() + LOG_GAP_S
            await asyncio.sleep(ORDERS_EVERY_S)


def give_order(
    fleet: Fleet,
    changes: Mapping[str, bytes | None],
    is_done: Callable[[], bool] = lambda: True,
    within_s: float = RESTART_WITHIN_S,
) -> None:
    """A running EPC picks the order up. For a stopped one it is carried out here, and announced later."""
    fleet.settings()
    with fleet.store() as store:
        store.change(changes)
        try:
            with sole_use(fleet.path, "EPC"):
                asyncio.run(Server(fleet, store).follow_orders())
        except Busy:
            time.sleep(2 * ORDERS_EVERY_S)
        deadline_s = time.monotonic() + within_s
        while RESTART in store or not is_done():
            if time.monotonic() > deadline_s:
                raise UserError(
                    "the order is stored, but the EPC has not carried it out yet. See `epc-server status`."
                )
            time.sleep(ORDERS_EVERY_S)
