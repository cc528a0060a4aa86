"""Real agents that record and label their own frames."""

import json
import signal

import numpy as np
import psutil
import pytest
from PIL import Image

from agent import Predictor
from agent.cli import main
from agent.doctor import CHECKS
from epc_server.cli import main as epc_main
from tests.support import blocks, drives, needs

pytestmark = pytest.mark.long

ROUNDS = 12
TRAINING = """
mirror = true
share_decoder = true

[policy.training]
optimizer = "adamw"
learning_rate = 0.002
"""
SETTINGS = """
[camera]
source = "drive.mp4"

[can]
source = "drive.log"
dbc = "car.dbc"
start_s = 500

[labels.steering]
signal = "ANGLE"
when = "SPEED > 5"
"""


def udacity():
    """Frames and angles, and which of them to train on and to test: blocks of 10 s, with a margin."""
    folder = needs.data("udacity_steering")
    rows = np.genfromtxt(folder / "CH2_final_evaluation.csv", delimiter=",", names=True, dtype=None)
    numbers = np.arange(0, len(rows), 4)
    files = (folder / "center" / f"{name}.jpg" for name in rows["frame_id"][numbers])
    frames = np.stack([Image.open(file).resize((48, 32), Image.Resampling.BILINEAR) for file in files])
    held = numbers // 200 % 5 == 2
    return frames, rows["steering_angle"][numbers], ~held, held & (abs(numbers % 200 - 100) < 80)


def test_two_cars_with_empty_stores_learn_to_steer_from_their_camera_and_bus(tmp_path):
    frames, angles, train, test = udacity()
    local = drives.fleet(tmp_path, drives.MODEL + TRAINING)
    for name, part in zip(("one", "two"), np.array_split(np.flatnonzero(train), 2), strict=True):
        unit = local.add_car(name)
        drives.write_video(unit.path / "drive.mp4", frames[part], rate_hz=50)  # ten times as fast as it was
        lines = (drives.log_lines(500 + place / 50, angle) for place, angle in enumerate(angles[part]))
        (unit.path / "drive.log").write_text("".join(lines))
        (unit.path / "car.dbc").write_text(drives.DBC)
        drives.configure(unit, SETTINGS)
        assert drives.stored(unit) == {}

    def has_driven(name):
        recorder = local.car_status(name).get("recorder") or {}
        ended = recorder.get("sensors", {}).get("camera", {}).get("state") == "ended"
        return ended and len(drives.samples(local.units[name])[1]) > 0.8 * train.sum() / 2

    def error(predictor):
        return np.sqrt(np.mean((predictor.predict(frames[test])[:, 0] - angles[test]) ** 2))

    with local:
        for name in local.units:
            local.start_car(name, {"v2v.link": "off", "samples.frames_per_minute": 12_000})
        local.wait_until(lambda: all(map(has_driven, local.units)), "both cars to store their drive")
        local.start_epc({"rounds.min_interval_s": 0.2, "rounds.stop_at": ROUNDS, "dashboard.enabled": False})
        local.wait_until(lambda: local.agreed_round() == ROUNDS, "the last round")
        blocks.run(epc_main, "release", local.fleet.path, ROUNDS)
        for unit in local.units.values():
            with Predictor(unit.path, "steering") as predictor:
                local.wait_until(lambda: predictor.round == ROUNDS, "the last round to be served")
                assert error(predictor) < np.sqrt(np.mean(angles[test] ** 2))
    for name in ("epc", *local.units):
        assert "Traceback" not in local.output_file(name).read_text()


def test_a_lost_camera_is_named_everywhere_and_the_governor_rules_the_recorder(tmp_path):
    local = drives.fleet(tmp_path)
    unit = local.add_car("car")
    (unit.path / "car.dbc").write_text(drives.DBC)
    with drives.RtspCamera() as gone:
        pass
    can = f'[can]\nsource = "can:slcan:{tmp_path}/tty"\ndbc = "car.dbc"\n[labels.steering]\nsignal = "ANGLE"'
    drives.configure(unit, f'[camera]\nsource = "{gone.source}"\n{can}')

    def doctor():
        checks = blocks.run(main, "doctor", "--json", "--home", unit.path).stdout.splitlines()
        return {each["check"]: f"{each['result']}: {each['detail']}" for each in map(json.loads, checks)}

    def states():
        sensors = (local.car_status("car").get("recorder") or {}).get("sensors", {})
        return {name: sensor["state"] for name, sensor in sensors.items()}

    def recorder():
        children = psutil.Process(local.processes["car"].pid).children()
        return next((each for each in children if "agent.recorder.child" in each.cmdline()), None)

    lost = "camera: it cannot be read: Connection refused"
    with pytest.MonkeyPatch.context() as patch, local, drives.Adapter(tmp_path / "tty"):
        for name in set(CHECKS) - {"camera", "CAN"}:
            patch.delitem(CHECKS, name)
        found = doctor()
        assert found["camera"] == "failed: it cannot be read: Connection refused"
        assert found["CAN"] == "ok: it gives wanted messages, and only listens"
        local.start_car("car", {"v2v.link": "off"})
        local.wait_until(lambda: lost in str(local.car_status("car").get("waiting_for")), "the car to notice")
        local.start_epc({"dashboard.enabled": False})  # only now, so that the car's first report tells it
        local.wait_until(lambda: lost in str(local.epc_status()["vehicles"]), "the EPC to hear of it")
        assert lost in blocks.run(main, "status", "--home", unit.path).output
        assert doctor()["camera"] == found["camera"]
        with drives.RtspCamera(gone.port):
            local.wait_until(lambda: drives.stored(unit), "a sample")
            assert lost not in str(local.car_status("car")) and doctor()["camera"] == "ok: it gives frames"
            assert "libav" not in str(psutil.Process(local.processes["car"].pid).memory_maps())
            (unit.path / "pause").touch()
            local.wait_until(lambda: set(states().values()) == {"paused"}, "the recorder to pause")
            local.wait_until(lambda: not recorder().net_connections(), "the camera to be freed")
            (first := recorder()).send_signal(signal.SIGKILL)
            local.wait_until(lambda: "recorder crashed" in str(local.car_status("car")), "the crash to show")
            (unit.path / "pause").unlink()
            local.wait_until(lambda: states() == {"camera": "ok", "CAN": "ok"}, "recording to go on")
            assert (last := recorder()) != first and last.nice() >= 10
    assert not last.is_running()
    written = [local.output_file("car"), local.output_file("epc"), *unit.logs.iterdir()]
    assert not [
        file for file in written if b"secret" in file.read_bytes() or b"Traceback" in file.read_bytes()
    ]
