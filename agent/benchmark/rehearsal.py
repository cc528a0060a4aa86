"""The real trainer on a scratch copy of a unit, sharing one core with a camera loop."""

import asyncio
import math
import os
import shutil
import time
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import msgspec
import numpy as np
import psutil

from agent.benchmark.camera import FRAMES_PER_S, Film, film, latency
from agent.samples import Batch
from agent.samples.store.sample_store import SampleStore
from agent.trainer import Trainer, TrainerSettings
from fleetlearn.tasks import kind_of
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import UserError
from fleetlink.io.store import StateStore
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.jobs import TrainJob
from fleetlink.protocol.replica import Replica

TURN_S = 5.0  # with and without training take turns, so that both meet the same disturbances
MOST_SAMPLES, MOST_SAMPLE_VALUES = 1000, 20_000_000
_UNHURRIED_S = 600.0  # a round that stopped early would not have trained the samples that we count
_CROWDED = (
    "Every core is busy, so a trainer at idle priority may wait for long. "
    "Stop the other programs, or pass --set trainer.priority=normal."
)


def next_job(unit: UnitFolder) -> TrainJob:
    with StateStore(unit.state_file) as store, store.snapshot():
        replica = Replica.read(store)
    version, policy = replica.version, replica.policy
    training = msgspec.structs.replace(policy.settings.training, budget_s=_UNHURRIED_S)
    return TrainJob(
        version.number, version.step, version.trial, policy.model, training, replica.layout, replica.encoder
    )


def noise(spec: TaskSpec) -> Batch:
    """Speed does not depend on what the samples show."""
    random = np.random.default_rng(0)
    count = max(2, min(MOST_SAMPLES, MOST_SAMPLE_VALUES // math.prod(spec.shape)))
    shape = (count, *spec.shape)
    if spec.input == "image":
        x = random.integers(0, 256, shape, np.uint8)
    else:
        low, high = spec.input_range or (0, 1)
        x = random.uniform(low, high, shape).astype(np.float32)
    return Batch(x, kind_of(spec).example_targets(count, random), np.arange(count))


def peak_mib(pid: int) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def cpu_s(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


class Rehearsal:
    def __init__(
        self, unit: UnitFolder, job: TrainJob, samples: Mapping[str, Batch], settings: TrainerSettings
    ) -> None:
        self.unit, self.job, self.tasks = unit, job, list(samples)
        self.frame, self.frames_per_s = samples[self.tasks[0]].x[:1], FRAMES_PER_S
        self.core = max(os.sched_getaffinity(0))
        self.trainer = Trainer(unit, settings)
        self.camera = ProcessPoolExecutor(1, get_context("spawn"))
        self.on_job: Callable[[TrainJob], None] = lambda _job: None

    async def train(self) -> int:
        """One round. Returns the trainer's process."""
        self.job = replace(self.job, round=self.job.round + 1, step=self.job.step + 1)
        self.on_job(self.job)
        result = await self.trainer.run(self.job)
        if result.problem or self.trainer.pid is None:
            problem = result.problem or "the trainer ended"
            raise UserError(f"{', '.join(self.tasks)} cannot be benchmarked: {problem}.")
        self.job = replace(self.job, encoder=self.job.encoder | result.parts)
        os.sched_setaffinity(self.trainer.pid, {self.core})
        return self.trainer.pid

    async def training_speed(self, rounds: int) -> dict[str, float]:
        """Whole rounds, with their scoring and publishing, after one that loads torch."""
        pid = await self.train()
        began_s, began_cpu_s = time.monotonic(), cpu_s(pid)
        for _ in range(rounds):
            await self.train()
        round_cpu_s = max(cpu_s(pid) - began_cpu_s, 1 / os.sysconf("SC_CLK_TCK")) / rounds
        samples = self.job.training.steps * self.job.training.batch_size * len(self.tasks)
        return {
            "round_s": (time.monotonic() - began_s) / rounds,
            "round_cpu_s": round_cpu_s,
            "samples_per_cpu_s": samples / round_cpu_s,
            "trainer_peak_mib": peak_mib(pid),
        }

    async def film(self, home: Path, seconds: float, swaps: float = math.inf) -> Film:
        arguments = (home, self.tasks, self.frame, self.core, 1 / self.frames_per_s, seconds, swaps)
        return await asyncio.wrap_future(self.camera.submit(film, *arguments))

    async def compare(self, home: Path, seconds: float) -> tuple[dict[str, float], dict[str, float], Film]:
        """The latency of the models in `home` without and with training, and one of the films."""
        quiet, busy, turns = [], [], math.ceil(seconds / TURN_S)
        async with self.training_without_rest():
            for _ in range(turns):
                self.trainer.pause()
                quiet.append(await self.film(home, seconds / turns))
                self.trainer.resume()
                busy.append(await self.film(home, seconds / turns))
        return latency(quiet), latency(busy), quiet[0]

    @asynccontextmanager
    async def training_without_rest(self) -> AsyncIterator[None]:
        wanted = True

        async def keep_training() -> None:
            while wanted:
                await self.train()

        training = asyncio.create_task(keep_training())
        try:
            yield
            wanted = False
            await training
        finally:
            training.cancel()


@asynccontextmanager
async def rehearse(
    unit: UnitFolder, samples: Mapping[str, Batch], settings: TrainerSettings
) -> AsyncIterator[Rehearsal]:
    """Each frame goes to all the tasks in `samples`. Nothing in `unit` is changed."""
    job = next_job(unit)
    if settings.priority == "idle" and os.getloadavg()[0] > len(os.sched_getaffinity(0)):
        click.echo(_CROWDED, err=True)
    with TemporaryDirectory(prefix="vehicle-agent-bench-") as folder:
        scratch = UnitFolder(Path(folder))
        shutil.copytree(unit.models, scratch.models, ignore=shutil.ignore_patterns(".*"))
        with closing(SampleStore(scratch.samples)) as store:
            for task, batch in samples.items():
                store.add(task, job.model.tasks[task], [batch])
        rehearsal = Rehearsal(scratch, job, samples, settings)
        with rehearsal.camera:
            try:
                yield rehearsal
            finally:
                await rehearsal.trainer.close()
