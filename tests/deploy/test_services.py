"""A unit and its server, installed as the manual says, under the real systemd and confined as shipped."""

import json
import os
import threading
import time
import tty
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import tomli_w

from epc_server.admin.creation import create_fleet, enroll
from epc_server.folder.fleet import Fleet
from epc_server.keyholder.folder import KeyholderFolder
from fleetlearn.model_file import load_model
from fleetlink.config.address import BrokerAddress
from fleetlink.config.settings import merge
from fleetlink.io.files import read_toml
from hw_tests.datasets import DIGITS_MODEL, load_digits
from tests.agent.sensors.position.receiver import rmc
from tests.deploy.bundle import model_wheel, small_bundle
from tests.deploy.container import PYTHON, booted

pytestmark = pytest.mark.long

AGENT, PORT = "vehicle-agent", "/dev/ttyUSB0"
INSTALL = ("bash", "/mnt/bundle/install.sh", "--python", PYTHON)
UNIT_SETTINGS = {
    "position": {"source": f"serial:{PORT},9600"},
    "v2v": {"link": "udp://lo:47000"},
    "governor": {"max_load": 1, "cpu_budget_cores": 1},  # other tests may keep this machine busy
}
FLEET_SETTINGS = {"rounds": {"min_interval_s": 1, "min_vehicles": 1, "stop_at": 2}}


@contextmanager
def receiver():
    """A pseudo-terminal, on which a receiver reports once a second."""
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    os.set_blocking(ours, False)
    unplugged = threading.Event()

    def report():
        while not unplugged.wait(1):
            with suppress(BlockingIOError):  # nobody reads
                os.write(ours, rmc(time=time.strftime("%H%M%S", time.gmtime())))

    thread = threading.Thread(target=report)
    thread.start()
    try:
        yield os.ttyname(theirs)
    finally:
        unplugged.set()
        thread.join()
        os.close(ours)
        os.close(theirs)


def edit(path, settings):
    path.write_text(tomli_w.dumps(merge(read_toml(path), settings)))


@pytest.fixture(scope="module")
def stick(tmp_path_factory):
    """What is carried to the board. It appears there as /mnt."""
    folder = tmp_path_factory.mktemp("stick")
    small_bundle(folder / "bundle")
    create_fleet(folder / "fleet", load_model(str(DIGITS_MODEL), seed=0), BrokerAddress("127.0.0.1", 8883))
    enroll(Fleet.open(folder / "fleet"), "car1", folder / "car1")
    edit(folder / "car1/agent.toml", UNIT_SETTINGS)
    edit(folder / "fleet/epc.toml", FLEET_SETTINGS)
    digits = load_digits()["digits"].train
    np.savez(folder / "digits.npz", x=digits.x, y=digits.y)
    return folder


@pytest.fixture(scope="module")
def board(stick, tmp_path_factory):
    with receiver() as port, booted(tmp_path_factory.mktemp("board"), {"/mnt": stick, PORT: port}) as board:
        board.output("chown", "root:dialout", PORT)  # as udev does
        board.output("chmod", "660", PORT)
        board.output(*INSTALL, "/mnt/car1")
        yield board


def status(board):
    return json.loads(board.output(AGENT, "status", "--json"))


def test_the_agent_reports_ready_as_its_own_user_without_privileges(board):
    assert (board.show(AGENT, "Type"), board.show(AGENT, "SubState")) == ("notify", "running")
    pid = board.show(AGENT, "MainPID")
    process, systemd = (
        dict(line.split(":", 1) for line in board.output("cat", f"/proc/{each}/status").splitlines())
        for each in (pid, 1)
    )
    assert process["Uid"].split()[0] == board.output("id", "-u", AGENT) != "0"
    assert (int(process["CapBnd"], 16), int(process["NoNewPrivs"])) == (0, 1)
    assert int(process["Seccomp_filters"]) > int(systemd["Seccomp_filters"])
    as_it_sees = ("nsenter", "--mount", "--target", pid, "test", "-w")
    assert [board.run(*as_it_sees, path).returncode for path in (f"/var/lib/{AGENT}", "/etc")] == [0, 1]


def test_it_reads_its_position_from_a_serial_port(board):
    position = board.wait_until(lambda: status(board)["position"])
    assert (position["lat"], position["lon"]) == (44.5, 11.25)
    # A list of allowed devices always admits a pseudo-terminal, and would lock out a real port or a GPU.
    assert (board.show(AGENT, "DevicePolicy"), board.show(AGENT, "DeviceAllow")) == ("auto", "")


def test_it_pauses_and_trains_and_the_server_counts_its_rounds(board):
    board.output("touch", f"/run/{AGENT}/pause")
    board.output(AGENT, "add-data", "digits", "/mnt/digits.npz")
    board.output(*INSTALL, "--server", "/mnt/fleet")
    board.wait_until(lambda: "pause" in str(status(board)["waiting_for"]))
    board.output("rm", f"/run/{AGENT}/pause")
    board.wait_until(lambda: status(board)["round"] == 2)
    predict = (AGENT, "predict", "digits", "/mnt/digits.npz", "--json")
    board.wait_until(lambda: json.loads(board.output(*predict).splitlines()[0])["round"] == 2)
    board.output(AGENT, "doctor")  # no check fails
    assert "Traceback" not in board.journal()


def test_a_keyholder_runs_as_a_service_and_a_unit_can_read_the_mask_key_that_root_made(board, stick):
    key = KeyholderFolder.create(stick / "holder").public_key().hex()
    board.output(*INSTALL, "--keyholder", "/mnt/holder")
    assert [board.show("epc-keyholder", each) for each in ("SubState", "User")] == [
        "running",
        "epc-keyholder",
    ]
    board.wait_until(lambda: "keyholder join" in board.journal())

    edit(board.root / f"var/lib/{AGENT}/agent.toml", {"masking": {"keyholder": key}})
    board.output(AGENT, "mask-card", "--out", "/tmp/car1.card")
    board.output("systemctl", "restart", AGENT)
    assert "sends only masked updates" in str(status(board)["waiting_for"])


def test_the_watchdog_hears_a_healthy_agent_and_restarts_a_stuck_one(board):
    sooner = board.root / f"etc/systemd/system/{AGENT}.service.d/sooner.conf"
    sooner.parent.mkdir()
    assert board.show(AGENT, "WatchdogUSec") == "1min"
    sooner.write_text("[Service]\nWatchdogSec=8\n")
    board.output("systemctl", "daemon-reload")
    board.output("systemctl", "restart", AGENT)
    pid, heard_at = board.show(AGENT, "MainPID"), set()
    board.wait_until(
        lambda: heard_at.add(board.show(AGENT, "WatchdogTimestampMonotonic")) or len(heard_at) > 2
    )
    assert board.show(AGENT, "MainPID") == pid

    board.output("sh", "-c", f"kill -STOP {pid}")
    board.wait_until(lambda: board.show(AGENT, "NRestarts") == "1" and status(board)["position"])
    assert "Failed with result 'watchdog'" in board.journal()
    assert board.show(AGENT, "MainPID") != pid
    sooner.unlink()
    board.output("systemctl", "daemon-reload")


def test_an_upgrade_that_does_not_start_brings_the_release_before_it_back(board, stick):
    current = board.root / f"opt/{AGENT}/current"
    before = current.readlink()
    only_as_a_service = {"broken.pth": "import os; 'NOTIFY_SOCKET' in os.environ and os._exit(1)\n"}
    wheel = model_wheel(stick, "1", files=only_as_a_service)
    upgrade = board.run(*INSTALL, "--model-package", Path("/mnt") / wheel.name)
    assert upgrade.returncode == 1 and "the release before it is back" in upgrade.stderr
    assert current.readlink() == before and board.show(AGENT, "SubState") == "running"
