"""The EPC's driver: joins the `Epc` core to the broker, the store and the operator's orders."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack

from epc_server.core.commands import RESTART
from epc_server.core.epc import Epc
from epc_server.dashboard.serving import serve_dashboard
from epc_server.fleet import Fleet
from epc_server.orders import Orders
from epc_server.report.recorder import Recorder
from fleetlink import topics
from fleetlink.address import BrokerAddress
from fleetlink.drops import LOG_GAP_S
from fleetlink.effects import Effect, Log
from fleetlink.errors import UserError
from fleetlink.io.driver import Driver
from fleetlink.io.event_log import EventLog
from fleetlink.io.files import Busy, sole_use
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.store import StateStore
from fleetlink.io.tls import tls_context

ORDERS_EVERY_S = 0.25
RESTART_WITHIN_S = 30.0
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Server(Driver[Epc]):
    """Building one checks the settings and changes nothing stored."""

    def __init__(self, fleet: Fleet, store: StateStore, overrides: Iterable[str] = ()) -> None:
        self._fleet = fleet
        self._keys = fleet.epc_keys()
        self._orders = Orders(fleet, store, overrides)
        self.settings = self._orders.settings
        self._turned_away: deque[str] = deque(maxlen=1000)  # filled by the broker's thread
        super().__init__(store, EventLog(fleet.logs, topics.EPC, self.settings.storage.log_mb))
        self._recorder = Recorder(self.log, store)

    def build(self) -> Epc:
        self._orders.look_again()
        return Epc(self._keys, self._orders.policy(), self.store, int(self.settings.storage.history_mb * 1e6))

    def carry_out(self, effect: Effect) -> None:
        if isinstance(effect, Log):
            self._recorder.before(effect, self.core, asyncio.get_running_loop().time())
        super().carry_out(effect)

    async def serve(self) -> None:
        broker = self.settings.broker
        address = BrokerAddress.parse(broker.address)
        tls = tls_context(self._fleet.keys)
        with ExitStack() as running:
            running.callback(self.log.close)
            if broker.embedded:
                from epc_server.broker import embedded_broker

                context = tls_context(self._fleet.broker, server=True)
                running.enter_context(
                    embedded_broker(
                        broker.bind,
                        address.port,
                        context,
                        self._is_revoked,
                        self._turned_away.append,
                        lambda: self.core.line.max_parcel_bytes,
                    )
                )
                address = address._replace(host=_LOOPBACK_FOR.get(broker.bind, broker.bind))
                tls.check_hostname = False  # it is this very process, at whatever address it binds
            self.log.write("starting")
            if broker.embedded:
                self.log.write("broker_listening", bind=broker.bind, port=address.port)
            if self.settings.dashboard.enabled:
                where = running.enter_context(serve_dashboard(self._fleet, self.settings.dashboard))
                self.log.write("dashboard", **where)
            self.mqtt = MqttLink(address, topics.EPC, tls, self.tell)
            await self.run(self._watch(self.mqtt), self._recorder.keep_looking(lambda: self.core))
            self.log.write("stopped")

    async def follow_orders(self) -> None:
        if self.storage_problem is not None:
            return
        for command in self._orders.poll(lambda reason: self.log.write("settings_refused", reason=reason)):
            if not self.tell(command):
                self._orders.look_again()

    def _is_revoked(self, name: str) -> bool:
        return name in self.core.line.policy.revoked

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


def give_order(fleet: Fleet, changes: Mapping[str, bytes | None]) -> None:
    """A running EPC picks the order up. For a stopped one it is carried out here, and announced later."""
    fleet.settings()
    with fleet.store() as store:
        store.change(changes)
        try:
            with sole_use(fleet.path, "EPC"):
                asyncio.run(Server(fleet, store).follow_orders())
        except Busy:
            time.sleep(2 * ORDERS_EVERY_S)
        deadline_s = time.monotonic() + RESTART_WITHIN_S
        while RESTART in store:
            if time.monotonic() > deadline_s:
                raise UserError(
                    "the order is stored, but the EPC has not carried it out yet. See `epc-server status`."
                )
            time.sleep(ORDERS_EVERY_S)
