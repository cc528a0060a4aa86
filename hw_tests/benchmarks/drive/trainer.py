"""The real trainer: how fast it is, and what it does to frames on its core."""

import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import msgspec

from agent.benchmark.camera import latency
from agent.benchmark.rehearsal import rehearse
from agent.trainer import TrainerSettings
from fleetlink.config.model_spec import ModelSpec
from fleetlink.config.training import Training
from fleetlink.io.unit_folder import UnitFolder
from hw_tests.benchmarks.drive.workload import Hand
from hw_tests.benchmarks.inference import LONGEST_SWAP_S
from hw_tests.benchmarks.plain_torch import PlainLoop
from hw_tests.benchmarks.targets import Figures

FRAMES_PER_S = 15.0


async def latencies(
    unit: UnitFolder, hand: Hand, settings: TrainerSettings, seconds: float, swaps: int
) -> Figures:
    async with rehearse(unit, hand, settings) as rehearsal:
        rehearsal.frames_per_s = FRAMES_PER_S
        await rehearsal.train()
        quiet, busy, _ = await rehearsal.compare(unit.path, seconds)
        short = msgspec.structs.replace(rehearsal.job.training, steps=1)
        rehearsal.job = replace(rehearsal.job, training=short)
        async with rehearsal.training_without_rest():
            film = await rehearsal.film(rehearsal.unit.path, swaps * LONGEST_SWAP_S, swaps)
    return {
        "without_training": quiet,
        "with_training": busy,
        "swaps": {"swaps": film.swaps, **latency([film])},
    }


async def speeds(unit: UnitFolder, hand: Hand, settings: TrainerSettings, rounds: int) -> dict[str, float]:
    """Samples per CPU-second, each after a round to warm up."""
    async with rehearse(unit, hand, settings) as rehearsal:
        ours, job = await rehearsal.training_speed(rounds), rehearsal.job
    # How often a loop faults memory in depends on what its process has done before, so it gets a new one.
    with ProcessPoolExecutor(1, get_context("spawn")) as worker:
        plain = worker.submit(_plain_speeds, job.model, job.training, hand, rounds).result()
    return {"whole_trainer": ours["samples_per_cpu_s"], **plain}


def _plain_speeds(model: ModelSpec, training: Training, hand: Hand, rounds: int) -> dict[str, float]:
    plain = PlainLoop(model, {task: (batch.x, batch.y) for task, batch in hand.items()})
    plain.train(training)
    began = os.times()
    for _ in range(rounds):
        plain.train(training)
    ended, samples = os.times(), rounds * training.steps * training.batch_size * len(hand)
    user_s, kernel_s = ended.user - began.user, ended.system - began.system
    return {"plain_loop": samples / (user_s + kernel_s), "plain_loop_less_kernel": samples / user_s}
