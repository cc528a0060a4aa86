"""The daemon's end of the teachers: gives each a turn in a child process, as the governor allows."""

import asyncio
import math
import os
import signal
from asyncio.subprocess import Process
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from agent.governor import Governor, GovernorSettings
from agent.samples.batch import has_places
from agent.samples.store.counts import skipped_counts
from agent.samples.store.waiting import NO_ROOM, WaitingFrames
from agent.teacher.backlog import has_backlog
from agent.teacher.settings import TURN_S, TeacherSettings, teachers_by_task
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from fleetlink.io.children import IDLE, start_module
from fleetlink.io.files import disk_problem
from fleetlink.io.unit_folder import UnitFolder

LOOK_EVERY_S = 5.0
RETRY_S = 300.0  # sooner if the model's file or the task has changed
HANG_S = TURN_S + 600.0  # pauses do not count
_MEMORY = "memory, which training and the car's software need"


class Teachers:
    """Use it from the thread of one event loop: the kernel ends the child when that thread ends."""

    def __init__(
        self,
        unit: UnitFolder,
        settings: Mapping[str, TeacherSettings],
        governor: GovernorSettings,
        idle: bool,
    ) -> None:
        self._unit, self._settings, self._idle = unit, settings, idle
        self._governor = Governor(governor, unit) if settings else None
        self._process: Process | None = None
        self._task, self._ran_s, self._watched_s = "", 0.0, 0.0
        self._look_at_s = self._memory_at_s = -math.inf
        self._tried: dict[str, tuple[float, object]] = {}
        self._dropped: dict[str, tuple[int, float]] = {}
        self._failures: dict[str, str] = {}
        self._notes: list[str] = []
        self.holds: tuple[str, ...] = ()
        """What the teachers wait for."""

    @property
    def problem(self) -> str | None:
        """It reaches the EPC, so it holds no path and nothing of the frames."""
        memory = [f"the teacher waits for {_MEMORY}"] if _MEMORY in self.holds else []
        return next(iter([*self._failures.values(), *memory, *self._notes]), None)

    def status(self) -> dict[str, object] | None:
        labelling = self._task if self._process else None
        return {"labelling": labelling, "waiting_for": list(self.holds)} if self._settings else None

    async def watch(self, model: ModelSpec, now_s: float, trainer_needs_memory: bool) -> None:
        """About once a second."""
        passed_s, self._watched_s = now_s - self._watched_s, now_s
        if self._governor:
            holds = self._governor.poll(now_s, self._process.pid if self._process else None)
            if self._process and (trainer_needs_memory or self._governor.short_of_memory):
                self._memory_at_s = now_s + RETRY_S  # a paused process would keep its memory
                await self.close()
            if now_s < self._memory_at_s or trainer_needs_memory or self._governor.short_of_memory:
                holds = [_MEMORY]
            self.holds = ("a disk that can be written",) if disk_problem(self._unit.path) else tuple(holds)
        if self._process:
            await self._rule(self._process, passed_s)
        if now_s >= self._look_at_s:
            self._look_at_s = now_s + LOOK_EVERY_S
            self._notes = await asyncio.to_thread(self._look, model, now_s)
            if self._settings and not self._process and not self.holds:
                await self._start_next(model, now_s)

    async def close(self) -> None:
        """Safe at any moment: a frame is removed only after its sample is written."""
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    async def _rule(self, process: Process, passed_s: float) -> None:
        called = f"the teacher of {self._task}"
        self._ran_s += 0 if self.holds else passed_s
        if (code := process.returncode) is not None:
            said, self._process = (await process.communicate())[0].decode(errors="replace"), None
            cause = "was killed, perhaps for lack of memory" if code == -signal.SIGKILL else "crashed"
            if code:
                self._failures[self._task] = said.rstrip(".") or f"{called} {cause}"
        elif self._ran_s > HANG_S:
            self._failures[self._task] = f"{called} hung or got no CPU time, and was ended"
            await self.close()
        else:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGSTOP if self.holds else signal.SIGCONT)

    def _look(self, model: ModelSpec, now_s: float) -> list[str]:
        taught, unknown = teachers_by_task(self._settings, model)
        notes = [f"agent.toml has a teacher for {name}, but the model has no such task" for name in unknown]
        skipped = skipped_counts(self._unit.samples)
        for task, spec in model.tasks.items():
            dropped = skipped.get(task, {}).get(NO_ROOM, 0)
            before, until_s = self._dropped.get(task, (dropped, -math.inf))
            self._dropped[task] = dropped, now_s + RETRY_S if dropped > before else until_s
            with suppress(OSError, UserError):  # the supervisor says what is wrong with a store or a kind
                if task not in taught and len(WaitingFrames(self._unit.samples, task)) and has_places(spec):
                    notes.append(f"frames of {task} wait for a label, but agent.toml has no [teacher.{task}]")
            if now_s < self._dropped[task][1]:
                notes.append(f"frames of {task} come faster than they are labelled, so some are dropped")
        return notes

    async def _start_next(self, model: ModelSpec, now_s: float) -> None:
        taught = teachers_by_task(self._settings, model)[0]
        self._failures = {task: why for task, why in self._failures.items() if task in taught}
        for task in sorted(taught, key=lambda task: self._tried.get(task, (-math.inf,))[0]):
            stamp = model.tasks[task], _stamp(taught[task], self._unit)
            tried_s, earlier = self._tried.get(task, (-math.inf, None))
            # One that is new runs even without frames, so that its problems show before the drive.
            if stamp != earlier or (
                now_s >= tried_s + RETRY_S
                if task in self._failures
                else await asyncio.to_thread(self._has_work, task, model)
            ):
                self._tried[task] = now_s, stamp
                await self._start(task, taught[task])
                return

    def _has_work(self, task: str, model: ModelSpec) -> bool:
        try:
            return has_backlog(self._unit.samples, task, model.tasks[task])
        except (UserError, OSError):
            return False

    async def _start(self, task: str, settings: TeacherSettings) -> None:
        self._task, self._ran_s = task, 0.0
        self._failures.pop(task, None)
        try:
            self._process = await start_module(
                "agent.teacher.child",
                *(self._unit.path, task, msgspec.json.encode(settings)),
                niceness=IDLE if self._idle else 0,
            )
        except OSError as error:
            self._failures[task] = f"the teacher of {task} could not start: {error.strerror}"


def _stamp(settings: TeacherSettings, unit: UnitFolder) -> object:
    try:
        status = settings.file(unit.path).stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
