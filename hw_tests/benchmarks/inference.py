"""A frame's latency, alone and beside the trainer and its model swaps; and the speed of training."""

import asyncio
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from agent import Predictor
from agent.benchmark.camera import latency
from agent.benchmark.rehearsal import next_job, rehearse
from agent.samples import Batch
from agent.serving.sessions import onnxruntime  # type: ignore[attr-defined]  # with its telemetry off
from agent.settings import load_settings
from agent.trainer import TrainerSettings
from fleetlearn.models.network import Network
from fleetlearn.samples import ArraySamples
from fleetlearn.training.process import prepare_for_training
from fleetlearn.training.train import LocalState, train_round
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.jobs import TrainJob
from hw_tests.benchmarks.plain_torch import PlainLoop
from hw_tests.benchmarks.targets import Figures, Target, ratio
from hw_tests.benchmarks.turns import medians_ms
from hw_tests.benchmarks.workload import MODEL, TASK
from hw_tests.local_fleet import LocalFleet

CALLS_PER_TURN = 100
LONGEST_SWAP_S = 30.0


def measure(folder: Path, samples: Batch, seconds: float, swaps: int, overrides: Iterable[str]) -> Figures:
    unit = LocalFleet(folder, MODEL).add_car("car")
    settings = load_settings(unit, ["trainer.gpu=false", *overrides]).trainer
    turns = max(1, round(seconds / 3))
    figures = {"frame_ms": one_frame(unit, samples.x[:1], turns)}
    figures |= asyncio.run(beside_the_trainer(unit, settings, samples, seconds, swaps, turns))
    figures["samples_per_cpu_s"] |= training_speeds(next_job(unit), samples, turns)
    return figures


def targets(figures: Figures) -> list[Target]:
    of, swaps = partial(ratio, figures), figures["swaps"]
    return [
        Target("a frame / torch eager", of("frame_ms.predictor", "frame_ms.torch_eager"), 1 / 3),
        Target("a frame / bare onnxruntime", of("frame_ms.predictor", "frame_ms.bare_onnxruntime"), 1.3),
        Target("p99 with / without training", of("with_training.p99_ms", "without_training.p99_ms"), 1.5),
        Target(
            "the same, with the wait for the core",
            of("with_training.p99_with_wait_ms", "without_training.p99_with_wait_ms"),
            1.5,
        ),
        Target(f"frames late or failed in {swaps['swaps']} swaps", swaps["late"] + swaps["failed"], 0),
        Target("largest gap to torch after a swap", swaps["largest_gap_to_torch"], 1e-4),
        *(
            Target(label, of(f"samples_per_cpu_s.{key}", "samples_per_cpu_s.plain_loop"), at_least=1.3)
            for key, label in [
                ("training", "training speed / a plain loop"),
                ("whole_trainer", "the same, with scoring and publishing"),
            ]
        ),
    ]


def one_frame(unit: UnitFolder, frame: NDArray[Any], turns: int) -> dict[str, float]:
    """Medians of calls back to back. Each has one thread, and they take turns."""
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(unit.models / f"{TASK}.onnx", options, ["CPUExecutionProvider"])
    module = Network(MODEL).tasks[TASK].eval()
    with Predictor(unit.path, TASK, providers=["CPUExecutionProvider"]) as predictor, torch.inference_mode():
        ways: dict[str, Callable[[], object]] = {
            "predictor": lambda: predictor.predict(frame),
            "bare_onnxruntime": lambda: session.run(None, {"x": frame}),
            "torch_eager": lambda: module(torch.from_numpy(frame)).numpy(),
        }
        return medians_ms(ways, turns, CALLS_PER_TURN, time.perf_counter)


async def beside_the_trainer(
    unit: UnitFolder, settings: TrainerSettings, samples: Batch, seconds: float, swaps: int, rounds: int
) -> Figures:
    jobs: dict[int, TrainJob] = {}
    async with rehearse(unit, {TASK: samples}, settings) as rehearsal:
        rehearsal.on_job = lambda job: jobs.update({job.round: job})
        speed = await rehearsal.training_speed(rounds)
        quiet, busy, _ = await rehearsal.compare(unit.path, seconds)
        async with rehearsal.training_without_rest():
            film = await rehearsal.film(rehearsal.unit.path, swaps * LONGEST_SWAP_S, swaps)
    network, gaps = Network(MODEL), []
    for number, answer in film.answers.items():
        network.load_encoder(jobs[number].encoder)
        with torch.inference_mode():
            expected = network.tasks[TASK].eval()(torch.from_numpy(rehearsal.frame)).numpy()
        gaps.append(float(np.abs(answer - expected).max()))
    return {
        "provider": film.provider,
        "without_training": quiet,
        "with_training": busy,
        "swaps": {"swaps": len(gaps) - 1, "largest_gap_to_torch": max(gaps), **latency([film])},
        "samples_per_cpu_s": {"whole_trainer": speed["samples_per_cpu_s"]},
    }


def training_speeds(job: TrainJob, samples: Batch, rounds: int) -> dict[str, float]:
    """Ours gets a process of its own, since it changes how memory is allocated."""
    plain = PlainLoop(job.model, {TASK: (samples.x, samples.y)})
    with ProcessPoolExecutor(1, get_context("spawn"), prepare_for_training) as worker:
        turns = [
            (worker.submit(_our_round, job, samples).result(), _cpu_s(partial(plain.train, job.training)))
            for _ in range(1 + rounds)
        ]
    ours_s, plain_s = np.median(turns[1:], axis=0)
    count = job.training.steps * job.training.batch_size
    return {"training": count / ours_s, "plain_loop": count / plain_s}


def _our_round(job: TrainJob, samples: Batch) -> float:
    return _cpu_s(partial(train_round, job, LocalState(), {TASK: ArraySamples(samples.x, samples.y)}, 0))


def _cpu_s(work: Callable[[], object]) -> float:
    began_s = time.process_time()
    work()
    return time.process_time() - began_s
