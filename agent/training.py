"""What surrounds the trainer on a unit: the governor that pauses it, and the samples that feed it."""

import time

import msgspec

from agent.governor import Governor
from agent.samples.settings import SampleSettings
from agent.samples.speed_recorder import SpeedRecorder
from agent.samples.store import SampleStore
from agent.settings import UnitSettings
from agent.trainer import Trainer
from fleetlink.errors import UserError
from fleetlink.geo import Fix
from fleetlink.io.files import disk_problem, write_atomically
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.model_spec import ModelSpec


class Training:
    def __init__(self, unit: UnitFolder, settings: UnitSettings) -> None:
        self._unit = unit
        self._model = unit.model()
        self._governor = Governor(settings.governor, unit)
        self._samples = SampleStore(unit.samples)
        self._unapplied: SampleSettings | None = settings.samples
        self._recorder = SpeedRecorder(unit)
        self._revision: int | None = None
        self._problem: str | None = None
        self.trainer = Trainer(unit, settings.trainer)
        self.tasks: frozenset[str] = frozenset()
        """Those with samples to train on."""
        self.holds = self._holds(time.monotonic())
        self._look_at_samples()

    @property
    def problem(self) -> str | None:
        return self._problem or self._recorder.problem

    def observe(self, fix: Fix | None, now_s: float) -> None:
        self._recorder.observe(fix, now_s)

    async def watch(self, model: ModelSpec, now_s: float) -> None:
        """About once a second."""
        if model != self._model:
            self._follow(model)
        self._look_at_samples()
        self.holds = self._holds(now_s)
        if self._governor.short_of_memory:
            await self.trainer.close()  # a paused process would keep its memory
        if self.holds:
            self.trainer.pause()
        else:
            self.trainer.resume()

    async def close(self) -> None:
        await self.trainer.close()
        self._recorder.close()

    def _holds(self, now_s: float) -> tuple[str, ...]:
        disk = disk_problem(self._unit.path)  # before a write fails: an idle car tries none
        unwritable = [f"a disk that can be written: {disk}"] if disk else []
        return (*unwritable, *self._governor.poll(now_s, self.trainer.pid))

    def _follow(self, model: ModelSpec) -> None:
        try:
            write_atomically(self._unit.model_file, msgspec.json.encode(model))
        except OSError as error:
            self._problem = f"{self._unit.model_file} cannot be written ({error.strerror})"
            return
        self._model, self._revision = model, None
        self._recorder.follow(model)

    def _look_at_samples(self) -> None:
        if (revision := self._samples.revision()) == self._revision:
            return
        try:
            if self._unapplied is not None:
                self._samples.apply(self._unapplied)
                self._unapplied = None
            counts = self._samples.counts()
        except (UserError, OSError) as error:
            self.tasks, self._problem = frozenset(), str(error)
            return
        self.tasks = frozenset(
            task for task, splits in counts.items() if splits["train"] and task in self._model.tasks
        )
        self._revision, self._problem = revision, None
