"""Stands in for the car's software: one frame through `Predictor`, at a camera's pace."""

import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

FRAMES_PER_S = 30.0
MIB = 2**20


@dataclass
class Film:
    provider: str = ""
    frame_s: float = 1 / FRAMES_PER_S
    memory_mib: float = 0.0
    calls_s: list[float] = field(default_factory=list)
    delays_s: list[float] = field(default_factory=list)
    """From when each frame was due until its answer, so with the wait for the core."""
    failed: int = 0
    swaps: int = 0
    answers: dict[int, NDArray[Any]] = field(default_factory=dict)
    """The first that each round's model of the first task gave."""


def film(
    home: Path, tasks: list[str], frame: NDArray[Any], core: int, frame_s: float, seconds: float, swaps: float
) -> Film:
    """Meant for a process of its own. It ends early once the tasks' models have changed `swaps` times."""
    os.sched_setaffinity(0, {core})
    from agent.serving.predictor import Predictor

    with Predictor(home, tasks) as predictor:
        taken, rounds = Film(predictor.provider, frame_s), predictor.round
        due_s = time.monotonic() + frame_s
        end_s = due_s + seconds
        while due_s < end_s and taken.swaps < swaps:
            time.sleep(max(0, due_s - time.monotonic()))
            began_s, before = time.monotonic(), predictor.round
            try:
                answers = predictor.predict(frame)
            except Exception:  # onnxruntime's errors share no other base
                answers = None
            done_s = time.monotonic()
            taken.calls_s.append(done_s - began_s)
            taken.delays_s.append(done_s - due_s)
            if answers is None or not all(np.isfinite(answer).all() for answer in answers.values()):
                taken.failed += 1
            elif before == predictor.round:
                taken.answers.setdefault(before[tasks[0]], answers[tasks[0]])
                taken.swaps += sum(before[task] != rounds[task] for task in tasks)
                rounds = before
            # A camera drops what it cannot hand over.
            due_s += frame_s * math.ceil((done_s - due_s) / frame_s)
    taken.memory_mib = psutil.Process().memory_info().rss / MIB
    return taken


def latency(films: list[Film]) -> dict[str, float]:
    calls_s = np.concatenate([each.calls_s for each in films])
    delays_s = np.concatenate([each.delays_s for each in films])
    return {
        "frames": len(calls_s),
        "median_ms": 1e3 * float(np.median(calls_s)),
        "p99_ms": 1e3 * float(np.percentile(calls_s, 99)),
        "p99_with_wait_ms": 1e3 * float(np.percentile(delays_s, 99)),
        "worst_with_wait_ms": 1e3 * float(delays_s.max()),
        "late": int((delays_s > films[0].frame_s).sum()),
        "failed": sum(each.failed for each in films),
    }
