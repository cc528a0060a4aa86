"""Frames from the car's software, through the store, to a page or an npz file and back."""

import base64
import re
from io import BytesIO

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from agent.cli import main
from agent.samples.store.sample_store import SampleStore
from agent.samples.writer import SampleWriter
from fleetlearn.tasks import Boxes
from tests.agent.samples.frames import LANES, TASKS, everything, frame, labelled, use_camera_model
from tests.agent.samples.tasks import change_task

BIG = frame(0, 100, 200)


@pytest.fixture(autouse=True)
def camera(unit):
    use_camera_model(unit)


def stored(unit, task):
    return everything(SampleStore(unit.samples), task, unit.model().tasks[task])


def export(unit, task, file):
    result = CliRunner().invoke(main, ["samples", task, "--out", str(file), "--home", str(unit.path)])
    assert result.exit_code == 0, result.output
    return file


def test_a_writer_takes_masks_and_values_for_frames_of_any_size(unit):
    mask = np.repeat([0, 255, 1, 2], 25)[:, None].repeat(200, 1)
    with SampleWriter(unit.path, "lanes") as lanes, SampleWriter(unit.path, "steering") as steering:
        assert lanes.add(BIG, mask) and lanes.add([frame(1, 50, 100), frame(2)], [mask, mask[:96:4, :32]])
        assert steering.add(BIG, 0.5) and steering.add(np.stack([frame(1), frame(2)]), [1, 2])
    x, y = stored(unit, "lanes")
    assert np.abs(x[0] - frame(0).astype(int)).mean() < 3
    assert y[:, 2::7, 0].tolist() == [[0, 255, 1, 2]] * 3
    assert stored(unit, "steering")[1].ravel().tolist() == [0.5, 1, 2]


def test_a_writer_takes_boxes_in_pixels(unit):
    with SampleWriter(unit.path, "things") as writer:
        assert writer.add(BIG, [(50, 25, 100, 75, "Traffic Light"), (150, -5, 210, 50, 0)])
        assert writer.add(frame(1), None) and writer.add(frame(2), [])
        assert writer.add(np.stack([frame(3), frame(4)]), [np.zeros((0, 5)), np.array([[8.0, 6, 16, 12, 1]])])
        assert writer.add(frame(5), np.array([[8, 6, 16, 12, "car"]]))
    assert [boxes[Boxes.used(boxes), :5].tolist() for boxes in stored(unit, "things")[1]] == [
        [[0.25, 0.25, 0.5, 0.75, 1], [0.75, 0, 1, 0.5, 0]],
        [],
        [],
        [],
        [[0.25, 0.25, 0.5, 0.5, 1]],
        [[0.25, 0.25, 0.5, 0.5, 0]],
    ]


@pytest.mark.parametrize(
    ("task", "x", "y", "message"),
    [
        ("lanes", BIG, np.zeros((200, 100), int), "needs 100×200"),
        ("lanes", BIG, None, "needs 100×200"),
        ("lanes", BIG, np.full((100, 200), 3), "holds 3"),
        ("lanes", BIG[..., 0], np.zeros((100, 200), int), "H×W×3"),
        ("steering", BIG / 255, 0, "uint8"),
        ("steering", [BIG, BIG], 0, "2 samples, but y has 1"),
        ("things", BIG, [(0.1, 0.1, 0.5, 0.5, 0)], "not shares"),
        ("things", BIG, [(50, 50, 20, 20, 0)], "covers nothing"),
        ("things", BIG, [(5, 5, 20, 20, 0.9, 0)], "K×5"),
        ("things", BIG, [("car", 5, 5, 20, 20)], "four numbers"),
        ("things", BIG, [(5, 5, 20, np.nan, 0)], "NaN"),
        ("things", BIG, [(5, 5, 20, 20, "bus")], "not a class"),
        ("things", BIG, [(5, 5, 20, 20, 0)] * 101, "at most 100"),
    ],
)
def test_a_writer_says_what_does_not_fit(unit, task, x, y, message):
    with SampleWriter(unit.path, task) as writer, pytest.raises(ValueError, match=message):
        writer.add(x, y)


def test_a_writer_warns_of_a_black_and_white_mask(unit, caplog):
    with SampleWriter(unit.path, "free") as writer:
        writer.add(frame(), np.eye(24, 32, dtype=int) * 255)
    assert "mask > 0" in caplog.text


def test_after_classes_have_moved_a_writer_takes_a_new_one_only_by_name(unit):
    with SampleWriter(unit.path, "things") as writer:
        change_task(unit, "things", classes=("bus", "traffic light", "car"))
        assert writer.add(frame(0), [(1, 1, 9, 9, 0)]) and writer.add(frame(1), [(1, 1, 9, 9, "bus")])
        with pytest.raises(ValueError, match="could mean two"):
            writer.add(frame(2), [(1, 1, 9, 9, 2)])
    assert stored(unit, "things")[1][:, 0, 4].tolist() == [2, 0]


@pytest.mark.parametrize("task", ["lanes", "things", "steering"])
def test_an_export_reads_back_also_when_the_classes_have_moved(unit, add_data, tmp_path, task):
    SampleStore(unit.samples).add(task, TASKS[task], [labelled(TASKS[task], 20)])
    file = export(unit, task, tmp_path / "out.npz")
    change_task(unit, task, classes=TASKS[task].classes[::-1])
    before = stored(unit, task)[1]
    assert "Skipped 20 already stored" in add_data(task, file).output
    assert "Added 20" in add_data(task, file, "--replace").output
    np.testing.assert_array_equal(stored(unit, task)[1], before)


def test_an_npz_file_may_have_frames_of_another_size(unit, add_data, tmp_path):
    x = np.stack([frame(seed, 48, 64) for seed in range(40)])
    np.savez(file := tmp_path / "in.npz", x=x, y=np.ones((40, 48, 64), int))
    assert "37 to train on, 3 held out" in add_data("lanes", file).output
    assert (stored(unit, "lanes")[1] == np.ones(LANES.shape[:2])).all()
    np.savez(file, x=x, y=(x[..., 0] > 128) * 255)
    assert "only 0 and 255" in add_data("free", file).output


def test_the_page_draws_a_box_where_it_is(unit, tmp_path):
    with SampleWriter(unit.path, "things") as writer:
        writer.add(np.zeros((24, 32, 3), np.uint8), [(16, 12, 28, 20, "car")])
    [source] = re.findall(r'base64,([^"]+)', export(unit, "things", tmp_path / "a.html").read_text())
    drawn = Image.open(BytesIO(base64.b64decode(source))).convert("L").point(lambda value: value > 60)
    left, _, right, bottom = drawn.getbbox()
    np.testing.assert_allclose([left, right, bottom], [160, 280, 200], atol=2)
