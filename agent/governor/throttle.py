"""When training waits. No I/O: readings and the time come in, reasons go out."""

import math
from dataclasses import dataclass
from typing import Annotated

import msgspec

from fleetlink.config.settings import NotNegative, Positive, Section, Share

COOL_BY_C = 5.0
MEMORY_MARGIN_MIB = 64
FIRST_TRAINER_MIB = 256  # what a trainer is taken to need until one has been seen: torch alone is 216
STEADY_POWER_S = 30.0  # training draws the current that makes a weak supply sag again
LOAD_SMOOTHING_S = 10.0
LOAD_RESUME_SHARE = 0.8
LOAD_TURN_S = 60.0
BUDGET_WINDOW_S = 60.0
BUDGET_RESUME_S = 2.0


class GovernorSettings(Section, frozen=True):
    max_temperature_c: Annotated[float, msgspec.Meta(ge=0, le=150)] = 78.0
    """Training waits above this, until the board is 5 °C cooler. A Raspberry Pi throttles from 80 °C."""
    min_free_memory_mib: Annotated[int, msgspec.Meta(ge=0)] = 128
    """The memory that training must leave available to the car's software."""
    max_load: Share = 0.9
    """Training waits while other programs use more than this share of all cores. 1 never waits."""
    max_load_wait_s: NotNegative = 15.0
    """After waiting this long for load, training has a minute at idle priority, so it is never shut out."""
    cpu_budget_cores: Positive = 0.5
    """The CPU time that the trainer may use per second. Up to a minute's allowance can be saved up."""
    pause_file: Annotated[str, msgspec.Meta(min_length=1)] = "pause"
    """Training waits while this file exists. A relative path starts at the unit's folder."""


@dataclass(frozen=True)
class Readings:
    """What a board cannot measure is None."""

    temperature_c: float | None = None
    under_voltage: bool = False
    available_mib: float | None = None
    load: float | None = None
    """The share of all cores that other programs used since the last reading."""
    trainer_cpu_s: float = 0.0
    """Since the last reading."""
    trainer_mib: float = 0.0
    pause_asked: bool = False


class Throttle:
    def __init__(self, settings: GovernorSettings, pause_file: str) -> None:
        self._settings = settings
        self._pause_file = pause_file
        self._last_s: float | None = None
        self._hot = False
        self._power_steady_at_s = -math.inf
        self.short_of_memory = False
        self._trainer_peak_mib: float = FIRST_TRAINER_MIB
        self._load = 0.0
        self._busy_since_s: float | None = None
        self._allowance_s = settings.cpu_budget_cores * BUDGET_WINDOW_S
        self._over_budget = False

    def reasons(self, readings: Readings, now_s: float) -> list[str]:
        elapsed_s = 0.0 if self._last_s is None else now_s - self._last_s
        self._last_s = now_s
        reasons = [
            f"the car's software to remove the pause file {self._pause_file}" if readings.pause_asked else "",
            self._heat(readings.temperature_c),
            self._power(readings.under_voltage, now_s),
            self._memory(readings.available_mib, readings.trainer_mib),
            self._other_load(readings.load, elapsed_s, now_s),
            self._budget(readings.trainer_cpu_s, elapsed_s),
        ]
        return [reason for reason in reasons if reason]

    def _heat(self, temperature_c: float | None) -> str:
        pause_c = self._settings.max_temperature_c
        resume_c = pause_c - COOL_BY_C
        self._hot = temperature_c is not None and temperature_c > (resume_c if self._hot else pause_c)
        return f"the board's temperature to fall to {resume_c:g} °C: it is too hot" if self._hot else ""

    def _power(self, under_voltage: bool, now_s: float) -> str:
        if under_voltage:
            self._power_steady_at_s = now_s + STEADY_POWER_S
        return "steady power: the board reports under-voltage" if now_s < self._power_steady_at_s else ""

    def _memory(self, available_mib: float | None, trainer_mib: float) -> str:
        # Counting what the trainer has yet to take keeps it from being started and ended in turns.
        self._trainer_peak_mib = max(self._trainer_peak_mib, trainer_mib)
        keep_mib = self._settings.min_free_memory_mib
        margin_mib = MEMORY_MARGIN_MIB if self.short_of_memory else 0
        needed_mib = self._trainer_peak_mib - trainer_mib + keep_mib + margin_mib
        self.short_of_memory = available_mib is not None and available_mib < needed_mib
        return f"memory: training would leave less than {keep_mib} MiB free" if self.short_of_memory else ""

    def _other_load(self, load: float | None, elapsed_s: float, now_s: float) -> str:
        self._load += ((load or 0) - self._load) * (1 - math.exp(-elapsed_s / LOAD_SMOOTHING_S))
        limit, wait_s = self._settings.max_load, self._settings.max_load_wait_s
        if self._load <= (limit if self._busy_since_s is None else limit * LOAD_RESUME_SHARE):
            self._busy_since_s = None
            return ""
        if self._busy_since_s is None:
            self._busy_since_s = now_s
        waiting = (now_s - self._busy_since_s) % (wait_s + LOAD_TURN_S) < wait_s
        return f"the system load to fall: other programs used over {limit:.0%} of the CPU" if waiting else ""

    def _budget(self, used_s: float, elapsed_s: float) -> str:
        cores = self._settings.cpu_budget_cores
        self._allowance_s = min(self._allowance_s + cores * elapsed_s - used_s, cores * BUDGET_WINDOW_S)
        self._over_budget = self._allowance_s < (cores * BUDGET_RESUME_S if self._over_budget else 0)
        return f"its CPU budget of {cores:g} cores to refill" if self._over_budget else ""
