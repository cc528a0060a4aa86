"""The recorder's own work, in this process."""

import threading
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest

from agent import SampleWriter
from agent.cli import main
from agent.recorder.mistakes import Mistakes
from agent.recorder.recording import Recording
from agent.samples.store.counts import skipped_counts
from agent.samples.store.waiting import WaitingFrames
from agent.sensors.labels.pairing import STALE
from agent.serving.inference import ServedModel
from agent.settings import load_settings
from fleetlink.errors import UserError
from tests.agent.teacher.made_up import one_car
from tests.support import blocks, drives

pytestmark = pytest.mark.long

REPLAY = ["camera.source=drive.mp4", "can.source=drive.log", "can.dbc=car.dbc", "can.start_s=500"]
ANGLE = "labels.steering.signal=ANGLE"


@pytest.fixture
def unit(tmp_path):
    unit = drives.fleet(tmp_path).add_car("car")
    (unit.path / "car.dbc").write_text(drives.DBC)
    return unit


@contextmanager
def recording(unit, *settings):
    """Gives a function that works until the progress meets a condition."""
    running = threading.Event()
    running.set()
    orders = load_settings(unit, ["samples.frames_per_minute=6000", *settings]).recording

    def until(condition):
        for _ in range(300):
            recorder.work(0.2)
            if condition(progress := recorder.progress()):
                return progress
        pytest.fail(f"still {progress}")

    until.running = running
    with closing(Recording(unit, orders, running)) as recorder:
        yield until


def is_in(state, sensor="camera"):
    return lambda progress: progress.sensors[sensor].state == state


def says(words):
    return lambda progress: words in str(progress.problems)


def test_a_replay_keeps_its_pace_and_labels_as_add_data_does(unit):
    drives.write_drive(unit.path, missing=lambda t: 1.02 < t < 1.98)
    before_s = time.monotonic()
    with recording(unit, *REPLAY, ANGLE, "labels.steering.max_age_s=0.005") as until:
        progress = until(is_in("ended"))
        assert progress.problems == [] and progress.signals == {"steering": ["STEERING.ANGLE"]}
        assert time.monotonic() - before_s > 2.9
    stored = drives.stored(unit)
    assert len(stored) > 30 and stored == pytest.approx({number: number / 20 for number in stored})
    assert skipped_counts(unit.samples)["steering"][STALE] >= 19


def test_a_pause_does_not_shift_a_replay(unit):
    drives.write_drive(unit.path)
    with recording(
        unit, *REPLAY, ANGLE, "labels.steering.ahead_s=0.5", "labels.steering.max_age_s=0.005"
    ) as until:
        until(lambda progress: progress.sensors["camera"].read > 20)
        until.running.clear()
        read, resume_s = until(is_in("paused")).sensors["camera"].read, time.monotonic() + 2
        assert until(lambda _: time.monotonic() > resume_s).sensors["camera"].read <= read + 1
        until.running.set()
        until(is_in("ended"))
    stored = drives.stored(unit)
    assert max(stored) > 40 and stored == pytest.approx({number: number / 20 + 0.5 for number in stored})


def test_a_bag_is_replayed_once_it_is_there(unit, tmp_path):
    with recording(unit, "camera.source=bag", "labels.steering.signal=/angle") as until:
        until(says("camera: "))
        drives.write_bag(tmp_path / "bag").rename(unit.path / "bag")
        until(is_in("ended"))
    stored = drives.stored(unit)
    assert len(stored) > 30 and stored == pytest.approx({number: number / 20 for number in stored})


def test_a_live_camera_and_bus_are_paired_and_picked_up_again(unit, tmp_path):
    start_s = time.time()

    def adapter():
        return drives.Adapter(tmp_path / "tty", lambda time_s: (time_s - start_s) / 10)

    with drives.RtspCamera() as camera:
        live = [f"camera.source={camera.source}", f"can.source=can:slcan:{tmp_path}/tty", "can.dbc=car.dbc"]
        live.append("camera.latency_s=0.05")  # FFmpeg knows that a frame is whole when the next one begins
        with recording(unit, *live, ANGLE, "camera.stale_after_s=1", "can.stale_after_s=1") as until:
            until(says("CAN: the bus cannot be opened"))
            until(says("frames for steering get no label: no fresh STEERING.ANGLE"))
            with adapter() as plugged:
                until(lambda progress: progress.kept["steering"] > 20 and not progress.problems)
                sent = dict(camera.sent)
                plugged.stalled = camera.stalled = True
                until(says("CAN: no STEERING message for 1 s"))
                assert "secret" not in str(until(says("camera: ")))
            camera.stalled = False
            with adapter():
                until(lambda progress: is_in("ok")(progress) and is_in("ok", "CAN")(progress))
    x, y = (each[:20] for each in drives.samples(unit))
    shifts_s = [
        10 * label[0] - (sent[drives.number_of(frame)] - start_s) for frame, label in zip(x, y, strict=True)
    ]
    assert abs(np.median(shifts_s)) < 0.05


def test_frames_from_the_cars_software_get_their_label_by_time(unit):
    start_s = time.time()
    (unit.path / "now.log").write_text(
        "".join(drives.log_lines(start_s + n / 50, n / 50) for n in range(1500))
    )
    with (
        recording(unit, "can.source=now.log", "can.dbc=car.dbc", ANGLE) as until,
        SampleWriter(unit.path, "steering") as writer,
    ):
        until(lambda _: time.time() > start_s + 4)
        handed = [n for n in range(8) if writer.add(drives.frame(n, 96, 144), time=start_s + n / 2)]
        until(lambda progress: progress.kept["steering"] == len(handed) > 4)
        with SampleWriter(unit.path, "steering") as wrong:
            assert wrong.add(drives.frame(99), time=12345.0)
        until(says("the clocks disagree"))
    assert drives.stored(unit) == pytest.approx({number: number / 2 for number in handed})
    assert len(WaitingFrames(unit.samples, "steering")) == 0


def test_a_cameras_frames_reach_a_teacher(tmp_path):
    unit = blocks.fleet(tmp_path).add_car("car")
    drives.write_video(unit.path / "drive.mp4", (drives.frame(number, 64, 96) for number in range(20)))
    one_car(unit.path / "big.onnx")
    drives.configure(unit, '[teacher.things]\nmodel = "big.onnx"\nclasses = { block = "car" }')
    with recording(unit, "camera.source=drive.mp4") as until:
        progress = until(is_in("ended"))
    frames = [each.pixels() for each in WaitingFrames(unit.samples, "things").frames()]
    assert not progress.problems and len(frames) > 15 and frames[0].shape == (64, 96, 3)
    said = blocks.run(main, "teach", "things", "--home", unit.path).output
    assert f"Labelled {len(frames)} frames" in said


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ([*REPLAY[:3], ANGLE], "camera: the clocks disagree"),
        ([*REPLAY[1:3], ANGLE], "CAN: the clocks disagree"),
        ([*REPLAY, "labels.steering.signal=ANGEL"], "CAN: the DBC has no signal ANGEL"),
        ([*REPLAY, "labels.stearing.signal=ANGLE"], "has no task 'stearing'"),
        ([REPLAY[0], ANGLE], "labels need signals"),
        ([REPLAY[0]], "nothing labels its frames"),
        (["camera.source=v4l2:{home}/video0", *REPLAY[1:], ANGLE], "camera: it cannot be read: No such file"),
    ],
)
def test_what_cannot_work_is_named(unit, settings, words):
    drives.write_drive(unit.path, seconds=1)
    with recording(unit, *(each.format(home=unit.path) for each in settings)) as until:
        assert str(unit.path) not in str(until(says(words)))
    assert drives.stored(unit) == {}


@pytest.mark.parametrize(
    ("setting", "words"),
    [("labels.steering.signal=A B", "not a signal"), ("can.source=can:can0", "needs dbc")],
)
def test_a_wrong_setting_stops_the_start(unit, setting, words):
    with pytest.raises(UserError, match=words):
        load_settings(unit, [setting])


def test_only_a_trained_models_mistakes_count(unit, monkeypatch):
    frame, target = drives.frame(0), np.array([0.5])
    answer = ServedModel(unit.models / "steering.onnx").predict(frame[None])[0, 0]
    with closing(Mistakes(unit, "steering", unit.model().tasks["steering"])) as mistakes:
        assert mistakes.on(frame, target) is None
        monkeypatch.setattr(mistakes._predictor.model, "trained", True)
        assert mistakes.on(frame, target) == pytest.approx(abs(answer - 0.5))
