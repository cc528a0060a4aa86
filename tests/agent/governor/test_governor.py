import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from agent.governor import Governor, GovernorSettings
from agent.governor.sensors import Board, Sensors
from agent.governor.throttle import Readings, Throttle
from fleetlink.io.unit_folder import UnitFolder


def waits(*readings, **settings):
    """Whether training waits, for readings a second apart."""
    policy = Throttle(GovernorSettings(**settings), "pause")
    return [bool(policy.reasons(reading, now_s)) for now_s, reading in enumerate(readings)]


def sysfs(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return Board(root)


def test_heat_pauses_with_hysteresis_and_a_lost_sensor_is_not_hot():
    readings = [Readings(temperature_c=c) for c in (77, 79, 75, 72, 77, 90, None)]
    assert waits(*readings) == [False, True, True, False, False, True, False]


def test_power_must_be_steady_for_half_a_minute():
    assert waits(Readings(under_voltage=True), *[Readings()] * 31) == [True] * 30 + [False] * 2


def test_memory_that_ending_the_trainer_frees_does_not_start_it_again():
    states = [(800, 0), (300, 500), (100, 500), (600, 0), (680, 0), (700, 0)]
    readings = [Readings(available_mib=free, trainer_mib=held) for free, held in states]
    assert waits(*readings) == [False, False, True, True, True, False]


def test_a_burst_of_load_is_ignored_and_lasting_load_never_shuts_training_out():
    assert not any(waits(*[Readings(load=1)] * 10, *[Readings(load=0.2)] * 10))
    waiting = waits(*[Readings(load=1)] * 800)
    assert sum(waiting[50:]) / 750 == pytest.approx(15 / 75)
    assert not any(waits(*[Readings(load=1)] * 800, max_load=1))


def test_load_must_fall_well_below_the_limit():
    loads = [1.0] * 40 + [0.85] * 60 + [0.5] * 20
    waiting = waits(*(Readings(load=load) for load in loads), max_load_wait_s=600)
    assert waiting[99] and not waiting[-1]


def test_a_trainer_that_never_rests_gets_its_budget():
    policy, waiting, used_s = Throttle(GovernorSettings(cpu_budget_cores=0.25), "pause"), False, 0
    for now_s in range(4000):
        used_s += not waiting
        waiting = bool(policy.reasons(Readings(trainer_cpu_s=float(not waiting)), now_s))
    assert used_s == pytest.approx(0.25 * (4000 + 60), abs=2)


def test_the_hottest_believable_zone_counts(tmp_path):
    zones = [("cpu", 61500), ("gpu", 48000), ("PMIC-Die", 100000), ("cv0", -256000), ("a", 255000), ("b", "")]
    files = {}
    for index, (kind, temp) in enumerate(zones):
        files |= {f"thermal/thermal_zone{index}/type": kind, f"thermal/thermal_zone{index}/temp": temp}
    files["thermal/thermal_zone9/temp/cannot-be-read"] = ""
    assert sysfs(tmp_path, files).temperature_c() == 61.5


def test_a_board_without_sensors_is_neither_hot_nor_short_of_power(tmp_path):
    assert (Board(tmp_path).temperature_c(), Board(tmp_path).under_voltage()) == (None, False)


@pytest.mark.parametrize(
    ("chip", "alarm", "low"), [("rpi_volt", 1, True), ("rpi_volt", 0, False), ("x", 1, False)]
)
def test_under_voltage_on_a_raspberry_pi(tmp_path, chip, alarm, low):
    board = sysfs(tmp_path, {"hwmon/hwmon1/name": chip, "hwmon/hwmon1/in0_lcrit_alarm": alarm})
    assert board.under_voltage() == low


def test_the_trainers_own_work_and_niced_work_are_not_load(tmp_path, monkeypatch):
    machine = SimpleNamespace(user=0, system=0, nice=0, idle=0, irq=0, softirq=0, iowait=0, steal=0)
    monkeypatch.setattr(psutil, "cpu_times", lambda: machine)
    monkeypatch.setattr(psutil.Process, "cpu_times", lambda _: SimpleNamespace(user=1.5, system=0.5))
    monkeypatch.setattr(psutil.Process, "nice", lambda _: 0)
    sensors = Sensors(tmp_path / "pause", tmp_path)
    machine.user, machine.system, machine.nice = 2.5, 0.5, 1
    readings = sensors.read(os.getpid())
    assert (readings.load, readings.trainer_cpu_s) == (0.25, 2)


def test_the_pause_file_is_named_and_a_trainer_that_has_ended_is_no_error(tmp_path):
    with subprocess.Popen([sys.executable, "-c", ""]) as trainer:
        pass
    settings = GovernorSettings(max_temperature_c=150, min_free_memory_mib=0)
    governor = Governor(settings, UnitFolder(tmp_path))
    (tmp_path / "pause").touch()
    [reason] = governor.poll(0, trainer.pid)
    assert str(tmp_path / "pause") in reason
    (tmp_path / "pause").unlink()
    assert governor.poll(1, None) == []
