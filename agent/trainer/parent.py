"""The daemon's end of the trainer: starts the child when there is work, and outlives whatever it does."""

import asyncio
import os
import pickle
import signal
import struct
from asyncio.subprocess import Process
from contextlib import suppress

import msgspec

from agent.trainer.settings import TrainerSettings
from fleetlink.io.children import IDLE, start_module
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.jobs import TrainJob, TrainResult

LENGTH = struct.Struct("<Q")
_WATCH_S = 0.25


class Trainer:
    """Use it from the thread of one event loop: the kernel ends the child when that thread ends."""

    def __init__(self, unit: UnitFolder, settings: TrainerSettings) -> None:
        self._unit = unit
        self._settings = settings
        self._process: Process | None = None
        self._paused = False
        self._why_ended: str | None = None
        self._turn = asyncio.Lock()
        self._idle_exit: asyncio.Task[None] | None = None
        self.device: str | None = None
        """What the last job ran on: `cpu` or `cuda`."""

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.returncode is None else None

    async def run(self, job: TrainJob) -> TrainResult:
        """A crash, kill or hang comes back as `problem`. The next job gets a new child."""
        async with self._turn:
            self._stay()
            exchange = asyncio.create_task(self._exchange(job))
            try:
                if await self._finishes(exchange, job.training.budget_s + self._settings.hang_s):
                    self._idle_exit = asyncio.create_task(self._exit_when_idle())
                    return exchange.result()
                return TrainResult(
                    problem="the trainer hung or got no CPU time (trainer.hang_s), and was ended"
                )
            finally:
                if not exchange.done():
                    exchange.cancel()
                    await asyncio.wait([exchange])
                    await self._end()

    def pause(self) -> None:
        self._paused = True
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._paused = False
        self._signal(signal.SIGCONT)

    async def close(self, why: str | None = None) -> None:
        """Ends the child at once, which is safe because all its writes are atomic. `run` may follow."""
        self._why_ended = why
        self._stay()
        await self._end()

    async def _exchange(self, job: TrainJob) -> TrainResult:
        try:
            process = self._process if self._process and self.pid else await self._start()
        except OSError as error:
            return TrainResult(problem=f"the trainer could not start: {error}")
        assert process.stdin and process.stdout
        try:
            pickle.dump(job, process.stdin)
            await process.stdin.drain()
            [size] = LENGTH.unpack(await process.stdout.readexactly(LENGTH.size))
            reply: tuple[TrainResult, str] = pickle.loads(await process.stdout.readexactly(size))
        except (ConnectionError, asyncio.IncompleteReadError):
            return TrainResult(problem=self._why_ended or _cause_of_death(await process.wait()))
        result, self.device = reply
        return result

    async def _finishes(self, exchange: asyncio.Task[TrainResult], within_s: float) -> bool:
        while within_s > 0 and not exchange.done():
            await asyncio.wait([exchange], timeout=_WATCH_S)
            within_s -= 0 if self._paused else _WATCH_S
        return exchange.done()

    async def _start(self) -> Process:
        self._why_ended = None
        # Scraps of torch's aligned blocks stay in glibc's thread cache, and keep 5 MiB of heap from reuse.
        tunables = ":".join(filter(None, ["glibc.malloc.tcache_count=0", os.environ.get("GLIBC_TUNABLES")]))
        self._process = await start_module(
            "agent.trainer.child",
            self._unit.path,
            msgspec.json.encode(self._settings),
            niceness=IDLE if self._settings.priority == "idle" else 0,
            variables={"GLIBC_TUNABLES": tunables},
        )
        if self._paused:
            self._signal(signal.SIGSTOP)
        return self._process

    async def _exit_when_idle(self) -> None:
        await asyncio.sleep(self._settings.idle_exit_s)
        await self._end()

    def _stay(self) -> None:
        if self._idle_exit:
            self._idle_exit.cancel()

    async def _end(self) -> None:
        self._signal(signal.SIGKILL)
        process, self._process = self._process, None
        if process:
            await process.wait()

    def _signal(self, number: int) -> None:
        if pid := self.pid:
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def _cause_of_death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "the trainer was killed, perhaps for lack of memory"
    return f"the trainer crashed ({signal.strsignal(-code) if code < 0 else f'exit status {code}'})"
