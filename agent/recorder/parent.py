"""The daemon's end of the recorder: starts the child, lets the governor rule it, and outlives it."""

import asyncio
import time
from asyncio.subprocess import Process
from contextlib import suppress
from typing import Any

import msgspec

from agent.governor import Governor, GovernorSettings
from agent.recorder.messages import LIBRARIES, PAUSE, RESUME, Orders, Progress
from fleetlink.config.model_spec import ModelSpec
from fleetlink.io.children import start_module
from fleetlink.io.extras import naming_extra, require
from fleetlink.io.files import disk_problem
from fleetlink.io.unit_folder import UnitFolder

RESTART_AFTER_S = 5.0
HUNG_AFTER_S = 120.0
END_WITHIN_S = 5.0
NICENESS = 10  # not idle priority: a frame that is not read in time is lost


class Recorder:
    """The child is asked to pause, not stopped, so that it frees the sensors and holds no lock meanwhile."""

    def __init__(self, unit: UnitFolder, orders: Orders, governor: GovernorSettings) -> None:
        if orders.wanted:
            with naming_extra():
                require(*LIBRARIES)
        self._unit, self._orders = unit, orders
        self._governor = Governor(governor, unit)
        self._model: ModelSpec | None = None
        self._process: Process | None = None
        self._listener: asyncio.Task[None] | None = None
        self._progress = Progress()
        self._told: bytes | None = None
        self._holds: list[str] = []
        self._death: str | None = None
        self._heard_at_s = self._start_at_s = 0.0

    @property
    def waiting_for(self) -> tuple[str, ...]:
        holds = (f"{hold} (to record)" for hold in self._holds)
        return (*holds, *(f"a remedy: {each}" for each in self._problems))

    @property
    def _problems(self) -> list[str]:
        return [self._death] if self._death else self._progress.problems

    def status(self) -> dict[str, Any] | None:
        described: dict[str, Any] = msgspec.to_builtins(self._progress)
        return described | {"problems": self._problems} if self._orders.wanted else None

    async def watch(self, model: ModelSpec, now_s: float) -> None:
        """About once a second, with the model that the unit's model.json holds."""
        if not self._orders.wanted:
            return
        if model != self._model:  # the child reads it when it starts
            await self.close()
            self._model = model
        disk = disk_problem(self._unit.path)
        self._holds = [f"a disk that can be written: {disk}"] if disk else []
        self._holds += self._governor.poll(now_s, self._process.pid if self._process else None)
        if self._listener and (self._listener.done() or now_s - self._heard_at_s > HUNG_AFTER_S):
            hung = not self._listener.done()
            # It ends by itself to free a sensor that is stuck, and has named that.
            if (status := await self.close()) or hung:
                self._death = f"the recorder {'hung' if hung else f'crashed (status {status})'}"
            self._start_at_s = now_s + RESTART_AFTER_S
        if self._governor.short_of_memory:
            await self.close()  # a paused process would keep its memory
        elif self._process is None and not self._holds and now_s >= self._start_at_s:
            await self._start()
        self._tell(PAUSE if self._holds else RESUME)

    async def close(self) -> int | None:
        """Lets the child store what it holds, and returns its exit status. `watch` starts another."""
        process, listener, self._process, self._listener = self._process, self._listener, None, None
        if process is None or listener is None or process.stdin is None:
            return None
        process.stdin.close()
        await asyncio.wait([listener], timeout=END_WITHIN_S)
        if not listener.done():
            with suppress(ProcessLookupError):
                process.kill()
            listener.cancel()
        for sensor in self._progress.sensors.values():
            sensor.state = "paused" if sensor.state == "ok" else sensor.state
        return process.returncode

    async def _start(self) -> None:
        try:
            self._process = await start_module(
                "agent.recorder.child",
                self._unit.path,
                niceness=NICENESS,
                variables={"MALLOC_ARENA_MAX": "2"},
            )
        except OSError as error:
            self._death = f"the recorder could not start: {error.strerror}"
            return
        self._heard_at_s = time.monotonic()
        self._listener = asyncio.create_task(self._listen(self._process))
        self._tell(msgspec.json.encode(self._orders) + b"\n")

    async def _listen(self, process: Process) -> None:
        assert process.stdout
        async for line in process.stdout:
            with suppress(msgspec.DecodeError):  # a driver has printed
                progress = msgspec.json.decode(line, type=Progress)
                self._heard_at_s, self._death = time.monotonic(), None
                # What was wrong stands until the sensor has shown otherwise.
                if any(sensor.state == "opening" for sensor in progress.sensors.values()):
                    progress.problems = progress.problems or self._progress.problems
                self._progress = progress
        await process.wait()

    def _tell(self, line: bytes) -> None:
        if self._process and self._process.stdin and line != self._told:
            self._told = line
            self._process.stdin.write(line)
