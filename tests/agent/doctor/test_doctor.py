import json
import re
import shutil
import socket
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from agent.cli import main
from agent.doctor import CHECKS, board, learning, links, training
from agent.governor.sensors import Board
from agent.samples import Batch
from epc_server.admin.certificates import Authority
from fleetlearn.model_file import load_model
from hw_tests.datasets import DIGITS_MODEL
from hw_tests.local_fleet import EPC, LocalFleet
from tests.support import needs

DATA = {"digits": Batch(np.arange(640).reshape(10, 8, 8).astype(np.uint8), np.arange(10), np.arange(10))}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    model = load_model(str(DIGITS_MODEL), seed=0)
    with LocalFleet(tmp_path_factory.mktemp("doctor"), model, needs.program("mosquitto")) as fleet:
        fleet.add_car("spare", DATA)
        yield fleet


@pytest.fixture
def home(fleet, tmp_path):
    return shutil.copytree(fleet.units["spare"].path, tmp_path / "unit")


@pytest.fixture(autouse=True)
def without_the_self_test(monkeypatch):
    """It takes seconds."""
    monkeypatch.delitem(CHECKS, "training")


def doctor(home, *settings):
    result = CliRunner().invoke(
        main, ["doctor", "--home", str(home), "--json", *(f"--set={s}" for s in settings)]
    )
    findings = {each["check"]: each for each in map(json.loads, result.stdout.splitlines())}
    assert all(each["remedy"] for each in findings.values() if each["result"] in ("warning", "failed"))
    assert result.exit_code == any(each["result"] == "failed" for each in findings.values()), result.output
    return {name: f"{each['result']}: {each['detail']}" for name, each in findings.items()}


def test_a_running_unit_is_examined_without_being_cut_off(fleet, monkeypatch):
    settings = {"position.source": "fixed:44.5,11.3,10,90", "v2v.link": fleet.v2v_link}
    one, _ = fleet.add_car("one"), fleet.add_car("two")
    fleet.start_epc()
    assert doctor(one.path)["agent"] == "warning: it is not running"
    fleet.wait_until(lambda: doctor(one.path)["broker"].startswith("ok"), "the broker")
    for name in ("one", "two"):
        fleet.start_car(name, settings)
    fleet.wait_until(
        lambda: (now := fleet.car_status("one"))["neighbours"] and now["epc_answered_s_ago"], "both"
    )
    connections = fleet.output_file("broker").read_text().count(" as one ")
    found = doctor(one.path)  # agent.toml has no radio: the agent was started with --set
    for check in ("certificate", "broker", "EPC", "radio", "neighbours", "fix", "model", "inference"):
        assert found[check].startswith("ok"), found
    assert "two" in found["neighbours"] and "ExecutionProvider" in found["inference"]
    assert found["data"].startswith("failed: there are no training samples")
    assert fleet.output_file("broker").read_text().count(" as one ") == connections > 0
    assert doctor(one.path, "v2v.link=udp://no0:5")["radio"] == "failed: there is no interface no0"

    for name in (EPC, "one", "two"):
        fleet.stop(name)
    fleet.start("one")
    fleet.wait_until(lambda: fleet.car_status("one")["online"], "the broker")
    monkeypatch.setattr(links, "ANSWER_WITHIN_S", 0.5)
    found = doctor(one.path)
    assert found["EPC"].startswith("failed") and found["neighbours"] == "warning: no other car is heard"


def test_each_missing_link_is_named(home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        found = doctor(
            home,
            f"uplink.broker=mqtts://{address}",
            f"position.source=gpsd://{address}",
            "v2v.link=udp://no0:5",
        )
    assert found["broker"].startswith("failed") and address in found["broker"]
    assert found["fix"] == f"failed: gpsd://{address}: Connection refused"
    assert found["radio"] == "failed: there is no interface no0"
    assert found["data"].startswith("ok")


@pytest.mark.parametrize("fault", ["missing", "other fleet", "other car"])
def test_wrong_keys(fleet, home, tmp_path, fault):
    if fault == "missing":
        (home / "keys/tls.key").unlink()
    elif fault == "other fleet":
        Authority.create(tmp_path)
        shutil.copy(tmp_path / "ca.crt", home / "keys")
    else:
        Authority.load(fleet.fleet.keys).equip(home / "keys", "stranger")
    found = doctor(home)
    cause = {"missing": "missing", "other fleet": "different fleets", "other car": "CN=stranger"}[fault]
    assert found["certificate"].startswith("failed") and cause in found["certificate"]
    assert found["broker"].startswith("skipped")


def test_damaged_files_do_not_stop_the_other_checks(home):
    (home / "models/digits.onnx").write_bytes(b"half")
    (home / "state.db").write_bytes(b"not a database" * 100)
    model = json.loads((home / "model.json").read_text())
    model["encoder"]["camera"]["module"] = "my_lab.nets:Encoder"
    (home / "model.json").write_text(json.dumps(model))
    found = doctor(home)
    for check, cause in {"inference": "digits.onnx", "agent": "state.db", "model": "my_lab"}.items():
        assert found[check].startswith("failed") and cause in found[check]
    assert found["certificate"].startswith("ok")


def test_a_hot_full_board_with_a_weak_supply_and_an_unused_gpu(home, tmp_path, monkeypatch):
    files = {"thermal/thermal_zone0/temp": "85000", "hwmon/hwmon0/name": "rpi_volt"}
    for name, text in (files | {"hwmon/hwmon0/in0_lcrit_alarm": "1"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(board, "Board", lambda: Board(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3e6))
    monkeypatch.setattr(learning, "NVIDIA_SIGNS", [tmp_path])
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    found = doctor(home)
    assert found["temperature"].startswith("failed: 85 °C")
    assert found["power"] == "failed: the board reports under-voltage"
    assert found["disk"] == "failed: only 3 MB are free"
    assert found["inference"].startswith("warning: this board has an NVIDIA GPU")


@pytest.mark.parametrize(
    ("opacus", "settings", "expected"),
    [
        (None, ["privacy.epsilon=8"], "ok: a private round with Opacus"),
        ("raise AttributeError('no RMSNorm')", [], "ok: a round"),
        ("raise AttributeError('no RMSNorm')", ["privacy.epsilon=8"], "failed: .*Opacus.*no RMSNorm"),
        ("import signal; signal.raise_signal(signal.SIGILL)", ["privacy.epsilon=8"], "failed: .*Illegal"),
    ],
)
@pytest.mark.long
def test_training_is_tried_with_the_libraries_that_the_settings_need(
    home, tmp_path, monkeypatch, opacus, settings, expected
):
    if opacus:
        (tmp_path / "opacus.py").write_text(opacus)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setitem(CHECKS, "training", training.self_test)
    assert re.match(expected, doctor(home, *settings)["training"])
