"""Where training runs, and for how long."""

import time

import torch


def choose_device(gpu: bool, memory_share: float) -> str:
    if not (gpu and torch.cuda.is_available()):
        return "cpu"
    torch.cuda.set_per_process_memory_fraction(memory_share)
    return "cuda"


class TimeBudget:
    """Ends a round's steps when its time is up, and rests between them: a GPU has no idle priority."""

    def __init__(self, budget_s: float, duty: float) -> None:
        self._busy_since_s = time.monotonic()
        self._end_s = self._busy_since_s + budget_s
        self._duty = duty

    def keep_going(self) -> bool:
        if self._duty < 1:
            torch.cuda.synchronize()
            now_s = time.monotonic()
            rest_s = (now_s - self._busy_since_s) * (1 / self._duty - 1)
            time.sleep(max(0, min(rest_s, self._end_s - now_s)))
            self._busy_since_s = time.monotonic()
        return time.monotonic() < self._end_s
