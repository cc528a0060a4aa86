"""The unit's driver: joins the `Vehicle` core to position, links, trainer and files."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from random import SystemRandom

from agent.core.vehicle import Vehicle
from agent.evidence.unit_log import UnitLog
from agent.runtime.modem import Modem
from agent.runtime.status import Status, describe, serve_status
from agent.runtime.supervisor import Supervisor
from agent.runtime.v2v import UdpLink
from agent.sensors.position import open_source
from agent.serving.model_watch import ModelWatch
from agent.settings import UnitSettings
from fleetlink.errors import Refused, UserError
from fleetlink.io.driver import Driver
from fleetlink.io.store import StateStore
from fleetlink.io.tls import tls_context
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.effects import Compute, Effect, Train, Transmit
from fleetlink.protocol.events import Conditions, Moved, Trained
from fleetlink.protocol.geo import Fix
from fleetlink.transport import topics

WATCH_EVERY_S = 1.0


class Daemon(Driver[Vehicle]):
    """Building one checks the settings and changes nothing stored."""

    mqtt: Modem | None

    def __init__(
        self, unit: UnitFolder, settings: UnitSettings, store: StateStore, overrides: Sequence[str] = ()
    ) -> None:
        if settings.privacy.epsilon and not find_spec("opacus"):
            raise UserError("privacy.epsilon needs Opacus. Install vehicle-agent with its `privacy` extra.")
        self._unit = unit
        self._settings = settings
        self._overrides = overrides
        self._identity = unit.identity()
        self._source = open_source(settings.position.source, settings.position.stale_after_s)
        tls = tls_context(unit.keys)
        self._unit_log = UnitLog(unit.logs, self._identity, settings)
        super().__init__(store, self._unit_log)
        if settings.uplink.enabled or settings.v2v.kind == "mqtt":
            self.mqtt = Modem(settings.uplink, self._identity.name, tls, store, self.tell)
        self._udp = UdpLink(*settings.v2v.udp, self.tell) if settings.v2v.udp else None
        self._supervisor = Supervisor(unit, settings)
        self._models = ModelWatch(unit.models)
        self._unsound: frozenset[str] = frozenset()
        self._frozen_problem: str | None = None
        self._computer = ThreadPoolExecutor(max_workers=1)
        self._pending: set[asyncio.Task[None]] = set()
        self._fix: Fix | None = None
        self._faults: tuple[str, ...] = ()

    def build(self) -> Vehicle:
        car = Vehicle(self._identity, self._settings, self.store, SystemRandom(), self._unit_log.on_hello)
        try:
            car.check_at_start()
        except Refused:
            raise UserError(
                f"{self.store.path} is damaged, or it and {self._unit.keys} are of different fleets. "
                "Restore the unit from a backup, or enrol it again."
            ) from None
        return car

    def standing_events(self) -> Iterable[object]:
        return [self._conditions(), Moved(self._fix), *super().standing_events()]

    async def serve(self) -> None:
        self._unit_log.begin()
        jobs = [self._follow_position(), self._watch(), serve_status(self._unit, self.status)]
        try:
            await self.run(*jobs, *([self._udp.run()] if self._udp else []))
        finally:
            await self._supervisor.close()
            if self.mqtt is not None:
                self.mqtt.close()
            self._unit_log.write_links(self._link_bytes())
            self.log.write("stopped")
            self.log.close()

    def carry_out(self, effect: Effect) -> None:
        match effect:
            case Transmit() if self._udp is not None:
                self._udp.send(effect.frame)
            case Transmit() if self.mqtt is not None:
                self.mqtt.publish(topics.v2v(effect.to or topics.EVERYONE, self._identity.name), effect.frame)
            case Train() | Compute():
                task = asyncio.create_task(self._work_for(self.core, effect))
                self._pending.add(task)
                task.add_done_callback(self._work_done)
            case _:
                super().carry_out(effect)

    def status(self) -> Status:
        status = describe(self.core, self._fix, asyncio.get_running_loop().time())
        status["overrides"] = list(self._overrides)  # so that `doctor` checks the settings in force
        status["recorder"] = self._supervisor.recorder.status()
        status["teacher"] = self._supervisor.teachers.status()
        if self.storage_problem is not None:
            status["waiting_for"] = [self.storage_problem]
        if self.mqtt is not None:
            budget = self.mqtt.budget
            status["cellular_today"] = {
                "used_bytes": budget.day.used_bytes,
                "budget_bytes": budget.limit_bytes,
                "spent": budget.spent,
            }
        return status | {"bytes": self._link_bytes(), "trainer_device": self._supervisor.trainer.device}

    async def _work_for(self, core: Vehicle, effect: Train | Compute) -> None:
        event: object
        if isinstance(effect, Train):
            event = Trained(await self._supervisor.trainer.run(effect.job))
        else:
            event = await asyncio.get_running_loop().run_in_executor(self._computer, effect.run)
        if core is self.core:  # a rebuilt core never asked for this
            self.tell(event)

    def _work_done(self, task: "asyncio.Task[None]") -> None:
        self._pending.discard(task)
        with suppress(asyncio.CancelledError):
            task.result()

    async def _follow_position(self) -> None:
        async for fix in self._source.fixes():
            self._fix = fix
            self._unit_log.on_fix(fix)
            self.tell(Moved(fix))
            self._supervisor.observe(fix, time.monotonic())

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_EVERY_S)
            await self._supervisor.watch(self.core.model, time.monotonic())
            tasks = self.core.model.tasks
            self._unsound = await asyncio.to_thread(self._models.unsound, tasks, time.monotonic())
            frozen = self.core.replica.layout.frozen
            self._frozen_problem = await asyncio.to_thread(
                self._models.frozen_problem, frozen, time.monotonic()
            )
            if self.mqtt is not None:
                self.mqtt.watch(self._unit_log.now_s())
            conditions = self._conditions()
            self.tell(conditions)
            if (faults := conditions.holds + conditions.faults) != self._faults:
                self._faults = faults
                self.log.write("waiting_for", reasons=faults)
            self._unit_log.on_bytes(conditions.link_bytes)

    def _conditions(self) -> Conditions:
        spent = (self.mqtt.waiting_for,) if self.mqtt and self.mqtt.budget.spent else ()
        links = (
            self.mqtt.problem if self.mqtt and not spent else None,
            self._udp.problem if self._udp else None,
        )
        position = self._source.problem if self._settings.position.source != "off" else None
        problems = (*links, position, self._supervisor.problem, self._frozen_problem)
        faults = tuple(f"a remedy: {each}" for each in problems if each)
        faults += self._supervisor.recorder.waiting_for
        tasks, holds = self._supervisor.tasks, self._supervisor.holds
        return Conditions(
            bool(tasks), holds, spent + faults, self._link_bytes(), bool(spent), tasks, self._unsound
        )

    def _link_bytes(self) -> dict[str, int]:
        up, down = self.mqtt.bytes_up_and_down() if self.mqtt else (0, 0)
        return {"cellular_up": up, "cellular_down": down, "v2v": self._udp.bytes_sent if self._udp else 0}
