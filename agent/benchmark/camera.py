"""Stands in for the car's software: one frame through `Predictor`, 30 times a second."""

import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

FRAME_S = 1 / 30
MIB = 2**20


@dataclass
class Film:
    provider: str = ""
    memory_mib: float = 0.0
    calls_s: list[float] = field(default_factory=list)
    delays_s: list[float] = field(default_factory=list)
    """From when each frame was due until its answer, so with the wait for the core."""
    failed: int = 0
    answers: dict[int, NDArray[np.float32]] = field(default_factory=dict)
    """The first that each round's model gave."""


def film(home: Path, task: str, frame: NDArray[Any], core: int, seconds: float, swaps: float) -> Film:
    """Meant for a process of its own. It ends early once the model has changed `swaps` times."""
    os.sched_setaffinity(0, {core})
    from agent.serving.predictor import Predictor

    with Predictor(home, task) as predictor:
        taken = Film(predictor.provider)
        due_s = time.monotonic() + FRAME_S
        end_s = due_s + seconds
        while due_s < end_s and len(taken.answers) <= swaps:
            time.sleep(max(0, due_s - time.monotonic()))
            began_s, model = time.monotonic(), predictor.model
            try:
                answer = predictor.predict(frame)
            except Exception:  # onnxruntime's errors share no other base
                answer = None
            done_s = time.monotonic()
            taken.calls_s.append(done_s - began_s)
            taken.delays_s.append(done_s - due_s)
            if answer is None or not np.isfinite(answer).all():
                taken.failed += 1
            elif model is predictor.model:
                taken.answers.setdefault(model.round, answer)
            due_s += FRAME_S * math.ceil(
                (done_s - due_s) / FRAME_S
            )  # a camera drops what it cannot hand over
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
        "late": int((delays_s > FRAME_S).sum()),
        "failed": sum(each.failed for each in films),
    }
