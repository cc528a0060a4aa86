"""Counts refused input by reason, so that a flood of it cannot flood the log."""

import math
from collections import Counter

from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects

LOG_GAP_S = 60.0


class Drops:
    def __init__(self, out: Effects) -> None:
        self._out = out
        self.totals: Counter[str] = Counter()
        self._unlogged: Counter[str] = Counter()
        self._log_at_s = -math.inf

    def count(self, refusal: Refused) -> None:
        self.totals[str(refusal)] += 1
        self._unlogged[str(refusal)] += 1

    def log_now_and_then(self, now_s: float) -> None:
        if self._unlogged and now_s >= self._log_at_s:
            self._out.log("dropped", reasons=dict(self._unlogged))
            self._unlogged.clear()
            self._log_at_s = now_s + LOG_GAP_S


class Complaints:
    """Logs a refusal once for each version, however often its sender repeats the fault."""

    def __init__(self, event: str, out: Effects) -> None:
        self._event = event
        self._out = out
        self._round = -1
        self._logged: set[tuple[str, ...]] = set()

    def log(self, round: int, **fields: str) -> bool:
        """Whether it is new."""
        if round != self._round:
            self._round, self._logged = round, set()
        if (complaint := tuple(fields.values())) in self._logged:
            return False
        self._logged.add(complaint)
        self._out.log(self._event, **fields)
        return True
