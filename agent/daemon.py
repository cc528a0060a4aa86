"""The unit's driver: joins the `Vehicle` core to position, links, trainer and files."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from random import SystemRandom

from agent.core.vehicle import Vehicle
from agent.evidence.recorder import Recorder
from agent.model_watch import ModelWatch
from agent.modem import Modem
from agent.position import open_source
from agent.settings import UnitSettings
from agent.status import Status, describe, serve_status
from agent.training import Training
from agent.v2v import UdpLink
from fleetlink import topics
from fleetlink.effects import Compute, Effect, Train, Transmit
from fleetlink.errors import Refused, UserError
from fleetlink.events import Conditions, Moved, Trained
from fleetlink.geo import Fix
from fleetlink.io.driver import Driver
from fleetlink.io.store import StateStore
from fleetlink.io.tls import tls_context
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.messages import Version
from fleetlink.policy import Policy

WATCH_EVERY_S = 1.0
LOG_BYTES_EVERY_S = 30.0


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
        self._recorder = Recorder(unit.logs, self._identity, settings)
        super().__init__(store, self._recorder)
        if settings.uplink.enabled or settings.v2v.kind == "mqtt":
            self.mqtt = Modem(settings.uplink, self._identity.name, tls, store, self.tell)
        self._udp = UdpLink(*settings.v2v.udp, self.tell) if settings.v2v.udp else None
        self._training = Training(unit, settings)
        self._models = ModelWatch(unit.models)
        self._unsound: frozenset[str] = frozenset()
        self._computer = ThreadPoolExecutor(max_workers=1)
        self._pending: set[asyncio.Task[None]] = set()
        self._fix: Fix | None = None
        self._faults: tuple[str, ...] = ()

    def build(self) -> Vehicle:
        car = Vehicle(self._identity, self._settings, self.store, SystemRandom())
        try:
            car.line.signed_version.verify(Version, self._identity.credentials.epc_key)
            car.line.signed_policy.verify(Policy, self._identity.credentials.epc_key)
        except Refused:
            raise UserError(
                f"{self.store.path} is damaged, or it and {self._unit.keys} are of different fleets. "
                "Restore it from a backup, or enrol the unit again."
            ) from None
        car.learner.ledger.check_at_start(car.line.policy.model, car.line.layout)
        car.vib.watcher = self._recorder.on_hello
        return car

    def standing_events(self) -> Iterable[object]:
        return [self._conditions(), Moved(self._fix), *super().standing_events()]

    async def serve(self) -> None:
        self._recorder.begin()
        jobs = [self._follow_position(), self._watch(), serve_status(self._unit, self.status)]
        try:
            await self.run(*jobs, *([self._udp.run()] if self._udp else []))
        finally:
            await self._training.close()
            if self.mqtt is not None:
                self.mqtt.close()
            self._recorder.write_links(self._link_bytes())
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
        status = describe(self.core, asyncio.get_running_loop().time())
        status["overrides"] = list(self._overrides)  # so that `doctor` checks the settings in force
        if self.storage_problem is not None:
            status["waiting_for"] = [self.storage_problem]
        if self.mqtt is not None:
            budget = self.mqtt.budget
            status["cellular_today"] = {
                "used_bytes": budget.day.used_bytes,
                "budget_bytes": budget.limit_bytes,
                "spent": budget.spent,
            }
        return status | {"bytes": self._link_bytes(), "trainer_device": self._training.trainer.device}

    async def _work_for(self, core: Vehicle, effect: Train | Compute) -> None:
        event: object
        if isinstance(effect, Train):
            event = Trained(await self._training.trainer.run(effect.job))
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
            self._recorder.on_fix(fix)
            self.tell(Moved(fix))
            self._training.observe(fix, time.monotonic())

    async def _watch(self) -> None:
        logged_at_s = time.monotonic()
        while True:
            await asyncio.sleep(WATCH_EVERY_S)
            await self._training.watch(self.core.line.policy.model, time.monotonic())
            tasks = self.core.line.policy.model.tasks
            self._unsound = await asyncio.to_thread(self._models.unsound, tasks, time.monotonic())
            if self.mqtt is not None:
                self.mqtt.watch(self._recorder.now_s())
            conditions = self._conditions()
            self.tell(conditions)
            if (faults := conditions.holds + conditions.faults) != self._faults:
                self._faults = faults
                self.log.write("waiting_for", reasons=faults)
            if time.monotonic() - logged_at_s >= LOG_BYTES_EVERY_S:
                logged_at_s = time.monotonic()
                self._recorder.write_links(conditions.link_bytes)

    def _conditions(self) -> Conditions:
        spent = (self.mqtt.waiting_for,) if self.mqtt and self.mqtt.budget.spent else ()
        links = (
            self.mqtt.problem if self.mqtt and not spent else None,
            self._udp.problem if self._udp else None,
        )
        position = self._source.problem if self._settings.position.source != "off" else None
        faults = tuple(f"a remedy: {each}" for each in (*links, position, self._training.problem) if each)
        tasks, holds = self._training.tasks, self._training.holds
        return Conditions(
            bool(tasks), holds, spent + faults, self._link_bytes(), bool(spent), tasks, self._unsound
        )

    def _link_bytes(self) -> dict[str, int]:
        up, down = self.mqtt.bytes_up_and_down() if self.mqtt else (0, 0)
        return {"cellular_up": up, "cellular_down": down, "v2v": self._udp.bytes_sent if self._udp else 0}
