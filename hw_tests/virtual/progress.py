"""A line now and then, which reads as well in a CI log as in a terminal."""

import time
from collections.abc import Callable

from hw_tests.learning.wording import figure_name, figure_value
from hw_tests.virtual.journal import Entry

LINE_GAP_S = 3.0
QUIET_GAP_S = 30.0  # while one round takes long


class ProgressLine:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._scores: dict[str, str] = {}
        self.begin("", 0, 0)

    def begin(self, label: str, round: int, rounds: int) -> None:
        self._label, self._first, self._rounds = label, round, rounds
        self._shown = round
        self._began_s = self._shown_s = time.monotonic()
        self._scores.clear()

    def __call__(self, entry: Entry) -> None:
        if entry["event"] == "test":
            key = next(iter(next(iter(entry["cars"].values()))))  # the task's headline
            score = f"{figure_name(key)} {figure_value(key, entry[key])}"
            self._scores[entry["task"]] = f"{entry['task']} {score} in round {entry['round']}"

    def show(self, round: int, virtual_s: float | None = None) -> None:
        now_s = time.monotonic()
        if now_s - self._shown_s < (QUIET_GAP_S if round == self._shown else LINE_GAP_S):
            return
        self._shown, self._shown_s = round, now_s
        parts = [f"{self._label}round {round}/{self._rounds}", *self._scores.values()]
        if virtual_s is not None:
            parts.append(f"{virtual_s:.0f} virtual s")
        if self._first < round < self._rounds:
            left_s = (now_s - self._began_s) / (round - self._first) * (self._rounds - round)
            parts.append(
                f"about {left_s:.0f} s left" if left_s < 120 else f"about {left_s / 60:.0f} min left"
            )
        self._say("   ".join(parts))
