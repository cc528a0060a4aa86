"""What Linux says of the board and of the trainer."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from agent.governor.throttle import Readings

SYS_CLASS = Path("/sys/class")
PLAUSIBLE_C = (-40, 125)  # what chips are rated for; absent sensors read -256, 127 or 255


class Board:
    """Read from sysfs, since psutil hides the thermal zones on some boards and raises on a Jetson Orin."""

    def __init__(self, sys_class: Path = SYS_CLASS) -> None:
        zones = sys_class.glob("thermal/thermal_zone*")
        # Older Jetsons have a zone that always reads 100 °C.
        self._zones = [zone / "temp" for zone in zones if _text(zone / "type") != "PMIC-Die"]
        chips = sys_class.glob("hwmon/hwmon*")
        self._alarms = [chip / "in0_lcrit_alarm" for chip in chips if _text(chip / "name") == "rpi_volt"]

    def temperature_c(self) -> float | None:
        """Of the hottest zone that gives a believable answer."""
        readings = []
        for zone in self._zones:
            with suppress(ValueError):
                readings.append(int(_text(zone)) / 1000)
        return max((c for c in readings if PLAUSIBLE_C[0] < c < PLAUSIBLE_C[1]), default=None)

    @property
    def watches_voltage(self) -> bool:
        return bool(self._alarms)

    def under_voltage(self) -> bool:
        return any(_text(alarm) == "1" for alarm in self._alarms)


class Sensors:
    def __init__(self, pause_file: Path, sys_class: Path = SYS_CLASS) -> None:
        self._pause_file = pause_file
        self._board = Board(sys_class)
        self._machine_s = _machine_cpu_s()
        self._trainer: psutil.Process | None = None
        self._trainer_s = (0.0, 0.0)

    def read(self, trainer_pid: int | None) -> Readings:
        trainer_cpu_s, trainer_busy_s, trainer_mib = self._read_trainer(trainer_pid)
        before, self._machine_s = self._machine_s, _machine_cpu_s()
        busy_s, total_s = self._machine_s[0] - before[0], self._machine_s[1] - before[1]
        return Readings(
            temperature_c=self._board.temperature_c(),
            under_voltage=self._board.under_voltage(),
            available_mib=psutil.virtual_memory().available / 2**20,
            load=min(1.0, max(0.0, (busy_s - trainer_busy_s) / total_s)) if total_s > 0 else None,
            trainer_cpu_s=trainer_cpu_s,
            trainer_mib=trainer_mib,
            pause_asked=os.path.lexists(self._pause_file),
        )

    def _read_trainer(self, pid: int | None) -> tuple[float, float, float]:
        """Its CPU seconds since the last reading, the part of them that counts as busy, and its MiB."""
        if pid is None:
            return 0.0, 0.0, 0.0
        try:
            if self._trainer is None or self._trainer.pid != pid:
                self._trainer, self._trainer_s = psutil.Process(pid), (0.0, 0.0)
            times, niced = self._trainer.cpu_times(), self._trainer.nice() > 0
            resident_mib = self._trainer.memory_info().rss / 2**20
        except psutil.Error:  # it has just ended
            return 0.0, 0.0, 0.0
        user_s, system_s = times.user - self._trainer_s[0], times.system - self._trainer_s[1]
        self._trainer_s = times.user, times.system
        return user_s + system_s, system_s + (0 if niced else user_s), resident_mib


def _machine_cpu_s() -> tuple[float, float]:
    """Busy and total. Niced work, such as another agent's trainer, yields by itself and is not busy."""
    times = psutil.cpu_times()
    busy_s = times.user + times.system + times.irq + times.softirq
    return busy_s, busy_s + times.nice + times.idle + times.iowait + times.steal


def _text(path: Path) -> str:
    """Empty if the file cannot be read now. Unbuffered, so that a zone's EAGAIN is None, not a TypeError."""
    try:
        with path.open("rb", buffering=0) as file:
            return (file.read(64) or b"").decode(errors="replace").strip()
    except OSError:
        return ""
