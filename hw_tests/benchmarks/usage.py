"""Memory and CPU time of processes with all their children, taken in one way for us and for Flower."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import psutil

from agent.benchmark.camera import MIB


def family(pid: int) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    return []


def memory_mib(pid: int) -> float:
    total = 0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / MIB


class CpuMeter:
    """Unlike the clock, CPU time leaves out the sleep between polls, and the wait for a busy core."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._used_s = dict.fromkeys(pids, 0.0)
        self._samples: list[tuple[float, float]] = []

    def sample(self) -> None:
        for pid, before_s in self._used_s.items():
            self._used_s[pid] = max(before_s, _cpu_s(pid))  # one that has ended keeps what it used
        self._samples.append((time.time(), sum(self._used_s.values())))

    def per_round_s(self, closed_at_s: Sequence[float]) -> float:
        at_s, used_s = zip(*self._samples, strict=True)
        first, last = np.interp([closed_at_s[0], closed_at_s[-1]], at_s, used_s)
        return float(last - first) / (len(closed_at_s) - 1)


def _cpu_s(pid: int) -> float:
    total = 0.0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total
