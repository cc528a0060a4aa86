"""The keyholder's driver: joins its core to the fleet's broker, and follows its folder."""

import asyncio
from random import SystemRandom

from epc_server.keyholder.core import Admit, Keyholder
from epc_server.keyholder.folder import KeyholderFolder
from fleetlink.config.address import BrokerAddress
from fleetlink.io.driver import Driver
from fleetlink.io.event_log import EventLog
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.secret_files import read_keys
from fleetlink.io.store import StateStore
from fleetlink.io.tls import tls_context
from fleetlink.security.masks import KEYHOLDER

LOOK_EVERY_S = 1.0
LOG_MB = 50.0


class Service(Driver[Keyholder]):
    def __init__(self, folder: KeyholderFolder, store: StateStore) -> None:
        self._folder = folder
        self._invitation = folder.invitation()
        super().__init__(store, EventLog(folder.logs, KEYHOLDER, LOG_MB))

    def build(self) -> Keyholder:
        fleet = self._invitation.fleet if self._invitation else b""
        return Keyholder(read_keys(self._folder.secret_file), fleet, SystemRandom())

    async def serve(self) -> None:
        try:
            await self.run(self._serve_the_fleet())
            self.log.write("stopped")
        finally:
            self.log.close()

    async def _serve_the_fleet(self) -> None:
        if self._invitation is None:
            self.log.write("waiting_for", reasons=["a fleet: `epc-server keyholder join`"])
            while (invitation := self._folder.invitation()) is None:
                await asyncio.sleep(LOOK_EVERY_S)
            self._invitation = invitation
            self.core = self.build()
        address = BrokerAddress.parse(self._invitation.broker)
        self.mqtt = MqttLink(address, KEYHOLDER, tls_context(self._folder.keys), self.tell)
        await asyncio.gather(self._watch(self.mqtt), self.mqtt.run())

    async def _watch(self, mqtt: MqttLink) -> None:
        changed_at, problem = None, None
        while True:
            if changed_at != (changed_at := self._folder.cars.stat().st_mtime_ns):
                self.tell(Admit(self._folder.mask_keys(lambda why: self.log.write("bad_card", reason=why))))
            if mqtt.problem != problem:
                problem = mqtt.problem
                self.log.write("broker", problem=problem, connected=mqtt.connected)
            await asyncio.sleep(LOOK_EVERY_S)
