"""A small fleet as real processes, on real sockets, with real data."""

import signal
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from agent import Predictor
from epc_server.cli import main as epc_server
from fleetlearn.model_file import load_model
from hw_tests.datasets import DIGITS_MODEL, load_digits
from hw_tests.local_fleet import EPC, LocalFleet
from tests.support import needs

pytestmark = pytest.mark.long

QUICK = {
    "rounds.min_interval_s": 1,
    "rounds.min_vehicles": 3,
    "training.steps": 10,
    "dashboard.enabled": False,
}
SPEEDS_MPS = {"slow": 10, "middle": 12, "no-modem": 20}


def operator(*arguments):
    result = CliRunner().invoke(epc_server, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def reaches(local, number):
    local.wait_until(
        lambda: (local.agreed_round() or 0) >= number, f"all to agree on round {number} or later"
    )


def start(local, data, link):
    hands = {"slow": ["digits"], "middle": ["parity"], "no-modem": ["digits", "parity"]}
    for name, speed_mps in SPEEDS_MPS.items():
        local.add_car(name, {task: data[task].train for task in hands[name]})
        position = f"fixed:44.49,11.330{speed_mps},{speed_mps},90"
        local.start_car(
            name, {"position.source": position, "v2v.link": link, "uplink.enabled": name != "no-modem"}
        )
    local.start_epc({**QUICK, "rounds.stop_at": 3})
    reaches(local, 3)


def test_a_fleet_learns_over_udp_survives_restarts_and_follows_its_operator(tmp_path):
    data = load_digits()
    with LocalFleet(tmp_path, load_model(str(DIGITS_MODEL), 0)) as local:
        start(local, data, local.v2v_link)
        assert local.car_status("no-modem")["head"] in ("slow", "middle")
        assert local.car_status("no-modem")["bytes"]["cellular_up"] == 0
        assert {car["updates_counted"] for car in local.epc_status()["vehicles"].values()} == {3}
        with Predictor(local.units["slow"].path, "digits") as predictor:
            local.wait_until(lambda: predictor.round == 3, "the model of round 3")
            assert (predictor.predict(data["digits"].test.x).argmax(1) == data["digits"].test.y).mean() > 0.6

        daemon = psutil.Process(local.processes["slow"].pid)
        loaded = Path(f"/proc/{daemon.pid}/maps").read_text()
        assert "numpy" in loaded and "libtorch" not in loaded and "onnxruntime" not in loaded
        [trainer] = daemon.children()
        held = local.car_status("slow")["encoder_sha256"]
        assert local.stop("slow", signal.SIGINT) == local.stop(EPC, signal.SIGTERM) == 0
        assert not trainer.is_running()
        assert local.car_status("slow")["encoder_sha256"] == local.epc_status()["encoder_sha256"] == held

        local.start("slow")
        local.start_epc({**QUICK, "rounds.stop_at": 4})
        reaches(local, 4)
        assert {car["updates_counted"] for car in local.epc_status()["vehicles"].values()} == {4}

        grown = tmp_path / "grown.toml"
        grown.write_text(
            DIGITS_MODEL.read_text() + '[tasks.size]\nshape = [8, 8]\nclasses = ["small", "large"]\n'
        )
        learnt = local.epc_status()["encoder_sha256"]
        operator("update-model", local.fleet.path, grown)
        local.wait_until(lambda: "size" in local.units["no-modem"].model().tasks, "the new task")
        assert local.epc_status()["encoder_sha256"] == learnt

        operator("new-trial", local.fleet.path, "--seed", 5, "--set", "training.batch_size=8")
        reaches(local, 9)
        assert (local.epc_status()["trial"], local.epc_status()["step"]) == (1, 4)
        assert local.units["no-modem"].model().seed == 5
        assert (local.units["no-modem"].models / "size.onnx").exists()
        assert (local.fleet.path / "trials/0/report.html").exists()
    for name in (EPC, *SPEEDS_MPS):
        assert "Traceback" not in local.output_file(name).read_text()


@pytest.mark.parametrize("broker", ["mosquitto", "embedded"])
def test_cars_without_a_radio_cluster_through_the_broker(tmp_path, broker):
    mosquitto = needs.program("mosquitto") if broker == "mosquitto" else None
    with LocalFleet(tmp_path, load_model(str(DIGITS_MODEL), 0), mosquitto) as local:
        start(local, load_digits(), "mqtt")
        assert local.car_status("no-modem")["role"] == "CM"
        assert {car["updates_counted"] for car in local.epc_status()["vehicles"].values()} == {3}
