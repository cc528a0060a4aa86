"""Frames that wait for a label, from the car's software and from files."""

from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from agent import SampleWriter
from agent.samples.selection import OVER_RATE
from agent.samples.store.counts import skipped_counts
from agent.samples.store.sample_store import SampleStore
from agent.samples.store.settings import SampleSettings
from agent.samples.store.waiting import NO_ROOM, WaitingFrames
from tests.agent.samples.frames import STEERING, everything, frame, use_camera_model

NOW = 1.8e9


@pytest.fixture(autouse=True)
def _camera(unit):
    use_camera_model(unit)


def apply(unit, **settings):
    with closing(SampleStore(unit.samples)) as store:
        store.apply(SampleSettings(**settings))


def test_the_writer_keeps_the_rate_of_the_agents_settings_and_counts_the_rest(unit):
    apply(unit, frames_per_minute=30)
    with SampleWriter(unit.path, "things") as writer:
        times = [NOW + n / 10 for n in range(600) if writer.add(frame(n, 48, 96), time=NOW + n / 10)]
    waiting = WaitingFrames(unit.samples, "things").frames()
    assert 15 <= len(times) <= 30 and not writer.dropped and not writer.problem
    assert [each.time_s for each in waiting] == pytest.approx(times, abs=1e-5, rel=0)
    assert waiting[0].pixels().shape == (48, 96, 3)
    assert skipped_counts(unit.samples) == {"things": {OVER_RATE: 600 - len(times)}}


def test_another_process_takes_frames_by_their_time_and_the_store_knows_them_again(unit):
    with SampleWriter(unit.path, "steering") as writer:
        assert writer.add(frame(1, 48, 64), time=NOW) and writer.add(frame(2), time=NOW + 5)
    waiting = WaitingFrames(unit.samples, "steering")
    [first] = waiting.frames(until_s=NOW + 1)
    with closing(SampleStore(unit.samples)) as store:
        store.add("steering", STEERING, [first.labelled(first.pixels(), np.float32([0.25]), STEERING)])
        first.remove()
        assert everything(store, "steering", STEERING)[1].tolist() == [[0.25]]
        with SampleWriter(unit.path, "steering") as writer:
            writer.add(frame(1, 48, 64), 0.5)
        assert everything(store, "steering", STEERING)[1].tolist() == [[0.5]]
    assert len(waiting) == 1 and first.pixels() is None


def test_frames_that_nobody_takes_stay_within_their_cap_and_span_the_drive(unit):
    apply(unit, waiting_mb=1)
    with SampleWriter(unit.path, "things") as writer:
        added = sum(writer.add(frame(n), time=NOW + n) for n in range(500))
    left = WaitingFrames(unit.samples, "things").frames()
    assert sum(each.file.stat().st_blocks * 512 for each in left) <= 1e6
    assert left[0].time_s < NOW + 100 and left[-1].time_s > NOW + 490
    assert skipped_counts(unit.samples)["things"][NO_ROOM] == added - len(left) > 0


@pytest.mark.parametrize(
    ("x", "given", "why"),
    [
        (frame(), {}, "give a label"),
        (frame(), {"time": NOW * 1000}, "seconds"),
        (frame(), {"time": float("nan")}, "seconds"),
        (frame(), {"time": NOW, "y": 0.5}, "one of the two"),
        (frame() / 255, {"time": NOW}, "uint8"),
        (frame()[None], {"time": NOW}, "H×W×3"),
    ],
)
def test_what_cannot_wait_is_refused(unit, x, given, why):
    with SampleWriter(unit.path, "steering") as writer, pytest.raises(ValueError, match=why):
        writer.add(x, **given)


def test_add_data_leaves_frames_without_labels_to_a_teacher_if_there_is_one(unit, add_data, tmp_path):
    (drive := tmp_path / "drive").mkdir()
    for n in range(3):
        Image.fromarray(frame(n)).save(drive / f"{n}.png")
    (drive / "cut.jpg").write_bytes(b"\xff\xd8")
    assert "no YOLO" in add_data("things", drive).output
    assert "[teacher.things]" in add_data("things", drive, "--unlabelled").output
    unit.settings_file.write_text('[teacher.things]\nmodel = "big.onnx"')
    assert add_data("things", drive, "--test").exit_code
    said = add_data("things", drive).output
    assert "Added 3 frames without labels" in said and "Skipped 1 damaged" in said
    (drive / "0.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert "Skipped 3 already waiting" in add_data("things", drive, "--unlabelled").output
    assert "Added 3 samples" in add_data("things", drive).output
