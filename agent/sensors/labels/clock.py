"""Puts a live source's own times on the unit's clock."""

import math

DRIFT = 2e-4  # two crystals of 100 ppm each
SETTLE_S = 0.5  # what a source had buffered comes first, and looks newer than it is
MAX_STEP_BACK_S = 0.1
MAX_LAG_S = 0.25
MAX_LAGGING_S = 3.0  # long enough to work off a queue after a busy moment


class ClocksDisagree(Exception):
    pass


class SourceClock:
    """Arrival times would shift every label while the unit is busy. So the source's times are kept, and
    moved by the least delay that has been seen."""

    def __init__(self) -> None:
        self._offset_s = math.inf
        self._latest_s = -math.inf
        self._first_at_s = self._heard_at_s = self._on_time_at_s = math.nan

    def place(self, source_s: float, now_s: float) -> float | None:
        """None while the delay is not yet known."""
        if math.isnan(self._first_at_s):
            self._first_at_s = self._heard_at_s = now_s
        if source_s < self._latest_s - MAX_STEP_BACK_S:
            raise ClocksDisagree("its clock jumped back")
        self._offset_s = min(self._offset_s + DRIFT * (now_s - self._heard_at_s), now_s - source_s)
        self._latest_s, self._heard_at_s = source_s, now_s
        if now_s - source_s - self._offset_s <= MAX_LAG_S:
            self._on_time_at_s = now_s
        elif now_s - self._on_time_at_s > MAX_LAGGING_S:
            raise ClocksDisagree("its clock falls behind the unit's, or the unit cannot keep up with it")
        return source_s + self._offset_s if now_s - self._first_at_s >= SETTLE_S else None
