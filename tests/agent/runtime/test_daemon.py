"""A unit's disk, clock, keys and links, with the real daemon."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from agent import Predictor
from agent.cli import main as vehicle_agent
from epc_server.admin.certificates import Authority
from epc_server.cli import main as epc_server
from fleetlink.io.event_log import EventLog
from fleetlink.io.store import StateStore
from fleetlink.io.unit_folder import UnitFolder
from hw_tests.chaos.disk import fill, remount, small_disk
from hw_tests.chaos.kills import CAR_SETTINGS, MODEL, TASK, bars
from hw_tests.cli import main as vehicle_hil
from hw_tests.local_fleet import EPC, LocalFleet
from tests.support import needs
from tests.support.cars import lone_cars


def run(main, *arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with LocalFleet(tmp_path_factory.mktemp("unit"), MODEL) as fleet:
        fleet.start_epc({"dashboard.enabled": False})
        yield fleet


@pytest.fixture
def fleet(running):
    yield running
    for name in set(running.processes) - {EPC}:
        running.stop(name)


def idle_car(fleet, name):
    """Paused, so that no trainer has to load torch."""
    unit = fleet.add_car(name)
    (unit.path / "pause").touch()
    return unit


def until(fleet, name, holds, what):
    return fleet.wait_until(lambda: holds(status := fleet.car_status(name)) and status, what, within_s=120)


def answered(status):
    return status["epc_answered_s_ago"] is not None


def says(words):
    return lambda status: status["running"] and words in " ".join(status["waiting_for"])


@pytest.mark.parametrize("broker", ["embedded", "mosquitto"])
@pytest.mark.long
def test_kills_and_a_full_disk_lose_nothing(broker):
    needs.root()
    needs.program("mosquitto")
    result = run(vehicle_hil, "kills", "--count", 5, "--broker", broker, "--seed", 1)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("fault", ["full", "read-only"])
@pytest.mark.long
def test_the_daemon_comes_up_on_a_disk_that_cannot_be_written_and_goes_on_when_it_can(fleet, tmp_path, fault):
    needs.root()
    name = f"disk-{fault}"
    with small_disk(tmp_path) as disk:
        unit = fleet.units[name] = UnitFolder(Path(shutil.move(idle_car(fleet, name).path, disk)))
        fill(disk) if fault == "full" else remount(disk, writable=False)
        fleet.start_car(name)
        until(fleet, name, says("a disk that can be written"), "the reason")
        fleet.wait_until(lambda: "storage_failed" in fleet.output_file(name).read_text(), "the log line")
        assert Predictor(unit.path, TASK).predict(bars(1, 0).x).shape == (1, 3)
        fill(disk).unlink() if fault == "full" else remount(disk, writable=True)
        until(fleet, name, answered, "the EPC's answer")
        assert fleet.stop(name) == 0


@pytest.mark.long
def test_a_clock_that_says_1970_then_jumps_and_steps_back_disturbs_nothing(fleet, tmp_path, monkeypatch):
    preload = subprocess.check_output([needs.program("faketime"), "-m", "now", "printenv", "LD_PRELOAD"])
    clock = tmp_path / "clock"
    clock.write_text("@1970-01-01 00:00:05")
    for name in ("steady", "jumpy"):
        idle_car(fleet, name)
    fleet.start_car("steady", CAR_SETTINGS)
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", preload.decode().strip())
        patch.setenv("FAKETIME_TIMESTAMP_FILE", str(clock))
        for key in ("FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC"):
            patch.setenv(key, "1")
        fleet.start_car("jumpy", CAR_SETTINGS)
    until(fleet, "jumpy", lambda status: answered(status) and status["role"] in ("CH", "CM"), "a cluster")
    with StateStore(fleet.units["jumpy"].state_file) as store:
        assert store.written_at_s("boot") < 86_400
    for moment in ("@2040-06-01 12:00:00", "@2001-01-01 00:00:00"):
        clock.with_name("next").write_text(moment)
        clock.with_name("next").replace(clock)
        sent = fleet.car_status("jumpy")["bytes"]["v2v"]
        until(fleet, "jumpy", lambda status, sent=sent: status["bytes"]["v2v"] > sent + 3000, "more HELLOs")
    for name in ("steady", "jumpy"):
        status = until(fleet, name, lambda status: status["role"] in ("CH", "CM"), "the cluster")
        assert status["online"] and not status["dropped"]


def test_keys_are_for_their_owner_only_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        with LocalFleet(tmp_path, MODEL, mosquitto="never started") as fleet:
            unit = fleet.add_car("car")
        run(vehicle_agent, "make-key", "--home", tmp_path / "own", "--out", tmp_path / "request")
    finally:
        os.umask(before)
    secrets = [
        path for path in tmp_path.rglob("*") if path.suffix in (".key", ".secret") or path.name == "state.db"
    ]
    folders = [fleet.fleet.keys, fleet.fleet.broker, unit.keys, tmp_path / "own/keys"]
    assert len(secrets) == 10
    assert [path for path in secrets + folders if path.stat().st_mode & 0o077] == []


def test_a_unit_enrols_with_keys_that_never_leave_it(fleet, tmp_path):
    home, request, reply = tmp_path / "home", tmp_path / "request", tmp_path / "reply"
    made = run(vehicle_agent, "make-key", "--home", home, "--out", request)
    request.write_text(request.read_text().replace("\n", "\r\n"), encoding="utf-16")  # by way of Windows
    enrolled = run(epc_server, "enroll", fleet.fleet.path, "own", "--request", request, "--out", reply)
    assert made.output.partition("fingerprint is ")[2][:29] in enrolled.output
    assert sorted(file.name for file in (home / "keys").iterdir()) == ["tls.key", "unit.secret"]
    assert sorted(file.name for file in (reply / "keys").iterdir()) == ["ca.crt", "credentials", "tls.crt"]
    assert "make-key" in run(vehicle_agent, "start", "--home", reply).output

    shutil.copytree(reply, home, dirs_exist_ok=True)
    (home / "pause").touch()
    fleet.units["own"] = UnitFolder(home)
    fleet.start_car("own")
    until(fleet, "own", answered, "the EPC's answer")
    assert "enrolled already" in run(vehicle_agent, "make-key", "--home", home, "--out", request).output
    for file, cause in ((request, "already enrolled, as own"), (home / "model.json", "is not a request")):
        again = run(
            epc_server, "enroll", fleet.fleet.path, "twin", "--request", file, "--out", tmp_path / "x"
        )
        assert cause in again.output and not (tmp_path / "x").exists()


def test_a_unit_that_dials_another_fleets_broker_says_so(fleet):
    unit = idle_car(fleet, "foreign")
    Authority.create(unit.keys).equip(unit.keys, "foreign")
    fleet.start_car("foreign")
    until(fleet, "foreign", says("is another fleet's"), "the reason")


def test_another_fleets_state_and_a_later_format_are_refused_by_name(fleet):
    unit = idle_car(fleet, "mixed")
    unit.state_file.unlink()
    StateStore.create(unit.state_file, lone_cars("a").stored["a"])
    assert "are of different fleets" in run(vehicle_agent, "start", "--home", unit.path).output
    with closing(sqlite3.connect(unit.state_file)) as database:
        database.execute("PRAGMA user_version = 2")
    assert (
        "has format 2, and this release reads format 1"
        in run(vehicle_agent, "start", "--home", unit.path).output
    )
    unit.state_file.write_bytes(b"")
    assert "has format 0" in run(vehicle_agent, "status", "--home", unit.path).output


WRITER = """
import itertools, sys
from pathlib import Path
from fleetlink.io.files import write_atomically
from fleetlink.io.store import StateStore
folder = Path(sys.argv[1])
with StateStore(folder / "state.db") as store:
    for number in itertools.count(int(store["number"]) + 1):
        text = b"%08d" % number
        store.change({"number": text, "large": text * 100_000})
        write_atomically(folder / "file", text * 100_000)
        print(number, flush=True)
"""


@pytest.mark.parametrize("shared", [False, True])
def test_a_writer_that_is_killed_leaves_the_last_whole_state(tmp_path, shared):
    StateStore.create(tmp_path / "state.db", {"number": b"0"}, shared)
    for delay_s in (0, 0.001, 0.002, 0.004, 0.008):
        with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE) as writer:
            said = [writer.stdout.readline()]
            time.sleep(delay_s)
            writer.send_signal(signal.SIGKILL)
            said += writer.stdout.readlines()
        with StateStore(tmp_path / "state.db") as store:
            assert int(store["number"]) >= int(said[-1]) and store["large"] == store["number"] * 100_000
        file = (tmp_path / "file").read_bytes()
        assert file == file[:8] * 100_000 and int(file[:8]) >= int(said[-1])


def test_logs_are_pruned_to_their_size(tmp_path):
    with closing(EventLog(tmp_path / "logs", "car", max_mb=0.02)) as log:
        for number in range(2000):
            log.write("bytes", number=number)
    files = list((tmp_path / "logs").iterdir())
    assert 15_000 < sum(file.stat().st_size for file in files) <= 20_000
    assert '"number": 1999' in (tmp_path / "logs/events.jsonl").read_text()
