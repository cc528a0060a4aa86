"""What surrounds the trainer on a unit: the governor that pauses it, and the samples that feed it."""

import asyncio
import time
from contextlib import closing

import msgspec

from agent.governor import Governor
from agent.recorder.parent import Recorder
from agent.samples.errors import StoreError
from agent.samples.gnss_recorder import GnssRecorder
from agent.samples.store.inbox import empty_inbox
from agent.samples.store.sample_store import SampleStore
from agent.samples.store.settings import SampleSettings
from agent.settings import UnitSettings
from agent.teacher.parent import Teachers
from agent.trainer import Trainer
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from fleetlink.io.files import disk_problem, write_atomically
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.geo import Fix

INBOX_EVERY_S = 5.0  # for the samples of programs that ended before they had stored them
SPEEDS_EVERY_S = 60.0  # spares the SD card, and a power cut loses little
MAX_LOG_BYTES = 256 << 20  # a paused round's view of the samples must not let the store's log fill the disk
_LOCK_WAIT_S = 5.0


class Supervisor:
    def __init__(self, unit: UnitFolder, settings: UnitSettings) -> None:
        self._unit = unit
        self._model = unit.model()
        self._governor = Governor(settings.governor, unit)
        self.recorder = Recorder(unit, settings.recording, settings.governor)
        self._samples = SampleStore(unit.samples)
        self._unapplied: SampleSettings | None = settings.samples
        self._speeds = GnssRecorder(self._model)
        self._storing: asyncio.Task[None] | None = None
        self._inbox_at_s, self._speeds_at_s = 0.0, time.monotonic() + SPEEDS_EVERY_S
        self._view_given_up = False
        self._revision: int | None = None
        self._problems: dict[str, str | None] = dict.fromkeys(["model", "store", "inbox", "speeds", "unused"])
        self.trainer = Trainer(unit, settings.trainer)
        self.teachers = Teachers(
            unit, settings.teacher, settings.governor, settings.trainer.priority == "idle"
        )
        self.tasks: frozenset[str] = frozenset()
        """Those with samples that the model can train on."""
        self.holds = self._holds(time.monotonic())
        self._look_at_samples()

    @property
    def problem(self) -> str | None:
        """It reaches the EPC, so it holds no path and nothing of the samples."""
        return next(filter(None, self._problems.values()), self.teachers.problem)

    def observe(self, fix: Fix | None, now_s: float) -> None:
        self._speeds.observe(fix, now_s)

    async def watch(self, model: ModelSpec, now_s: float) -> None:
        """About once a second."""
        if model != self._model:
            self._follow(model)
        await self.recorder.watch(self._model, now_s)
        if now_s >= self._inbox_at_s and (self._storing is None or self._storing.done()):
            speeds = now_s >= self._speeds_at_s
            self._inbox_at_s = now_s + INBOX_EVERY_S
            self._speeds_at_s = now_s + SPEEDS_EVERY_S if speeds else self._speeds_at_s
            self._storing = asyncio.create_task(asyncio.to_thread(self._store_waiting, speeds))
        self._look_at_samples()
        self.holds = self._holds(now_s)
        await self.teachers.watch(self._model, now_s, self._governor.short_of_memory)
        if self._governor.short_of_memory:
            await self.trainer.close()  # a paused process would keep its memory
        if not self.holds:
            self.trainer.resume()
            self._view_given_up = False
            return
        self.trainer.pause()
        if not self._view_given_up and self._samples.log_bytes() > MAX_LOG_BYTES:
            self._view_given_up = True  # the next child starts paused, before it has opened anything
            await self.trainer.close("a long-paused round was given up, to make room for new samples")

    async def close(self) -> None:
        await self.recorder.close()
        await self.teachers.close()
        await self.trainer.close()
        if self._storing:
            await self._storing
        self._store_waiting(speeds=True)

    def _store_waiting(self, speeds: bool) -> None:
        source = "speeds"
        try:
            if speeds:
                with closing(SampleStore(self._unit.samples, _LOCK_WAIT_S)) as store:
                    self._speeds.flush(store)
                self._problems[source] = None
            source = "inbox"
            empty_inbox(self._unit.samples, _LOCK_WAIT_S, idle_s=INBOX_EVERY_S)
            self._problems[source] = None
        except (UserError, OSError) as error:
            self._problems[source] = _without_path(error)

    def _holds(self, now_s: float) -> tuple[str, ...]:
        disk = disk_problem(self._unit.path)  # before a write fails: an idle car tries none
        unwritable = [f"a disk that can be written: {disk}"] if disk else []
        return (*unwritable, *self._governor.poll(now_s, self.trainer.pid))

    def _follow(self, model: ModelSpec) -> None:
        try:
            write_atomically(self._unit.model_file, msgspec.json.encode(model))
        except OSError as error:
            self._problems["model"] = f"the unit's model.json cannot be written ({error.strerror})"
            return
        self._problems["model"] = None
        self._model, self._revision = model, None
        self._speeds.follow(model)

    def _look_at_samples(self) -> None:
        if (revision := self._samples.revision()) == self._revision:
            return
        try:
            if self._unapplied is not None:
                self._samples.apply(self._unapplied)
                self._unapplied = None
            inventory = self._samples.inventory(self._model)
        except (UserError, OSError) as error:
            self.tasks, self._problems["store"] = frozenset(), _without_path(error)
            return
        self.tasks = frozenset(task for task, splits in inventory.usable.items() if splits["train"])
        self._problems |= {"store": None, "unused": inventory.summary()}
        self._revision = revision


def _without_path(error: UserError | OSError) -> str:
    if isinstance(error, OSError):
        return f"the sample store cannot be used: {error.strerror}"
    return f"the sample store cannot be used: {error.cause}" if isinstance(error, StoreError) else str(error)
