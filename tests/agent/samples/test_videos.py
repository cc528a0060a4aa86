"""`add-data` for a video with its CAN log, and for bags."""

import struct
from types import SimpleNamespace

import numpy as np
import pytest

from agent.cli import main
from agent.samples.store.waiting import WaitingFrames
from agent.sensors.ros_images import pixels_of
from agent.sensors.video import Video
from tests.support import blocks, drives, needs
from tests.support.blocks import run


@pytest.fixture
def unit(tmp_path):
    return drives.fleet(tmp_path).add_car("car")


def add(unit, *arguments):
    return run(main, "add-data", "steering", *arguments, "--home", unit.path)


def add_drive(unit, files, *options):
    video, log, dbc = files
    return add(unit, video, "--can", log, "--dbc", dbc, "--signal", "ANGLE", *options)


def test_each_frame_gets_the_signal_of_its_time(unit, tmp_path):
    result = add_drive(unit, drives.write_drive(tmp_path), "--start", 500, "--scale", -2)
    assert "Added 60 samples" in result.output and "STEERING.ANGLE: -5.9 to" in result.output
    assert drives.stored(unit) == pytest.approx({number: -number / 10 for number in range(60)})


def test_ahead_a_condition_and_a_gap(unit, tmp_path):
    files = drives.write_drive(tmp_path, missing=lambda t: 1.52 < t < 1.98)
    result = add_drive(
        unit, files, "--start", 500, "--ahead", 0.5, "--when", "SPEED >= 5", "--max-age", 0.005
    )
    kept = [n for n in range(10, 50) if not 20 < n < 30 and not 30 < n < 40]
    assert drives.stored(unit) == pytest.approx({number: number / 20 + 0.5 for number in kept})
    assert "10 frames that fail the condition" in result.output
    assert "28 frames with no fresh signal" in result.output


def test_frames_keep_their_times_when_the_camera_drops_some(unit, tmp_path):
    files, numbers = drives.write_drive(tmp_path, start_s=0), [0, 1, 2, 20, 21, 50]
    drives.write_video(files[0], map(drives.frame, numbers), times_s=[number / 20 for number in numbers])
    add_drive(unit, files, "--signal", "0.1 * SPEED")
    assert drives.stored(unit) == pytest.approx({number: number / 10 for number in numbers})


@pytest.mark.parametrize(
    ("log_s", "options"), [(500, []), (1.5, []), (500, ["--start=0"]), (500, ["--start=504"])]
)
def test_clocks_that_disagree_are_an_error(unit, tmp_path, log_s, options):
    result = add_drive(unit, drives.write_drive(tmp_path, start_s=log_s), *options)
    assert result.exit_code == 1 and "clocks disagree" in result.output and f"{log_s:.6f}" in result.output
    assert drives.stored(unit) == {}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--scale", "nan"], "scale"),
        (["--ahead", "-1"], "from 0 to 10 s"),
        (["--when", "SPEED = 5"], "not a condition"),
        (["--when", "SPEED > 500"], "60 frames that fail the condition"),
        (["SPEED"], "write --signal SPEED"),
        (["--start", "inf"], "--start is a time"),
    ],
)
def test_a_wrong_option_is_explained(unit, tmp_path, options, cause):
    result = add_drive(unit, drives.write_drive(tmp_path, start_s=0), *options)
    assert result.exit_code == 1 and cause in result.output


def test_two_videos_do_not_get_one_start(unit, tmp_path):
    video, log, dbc = drives.write_drive(tmp_path, seconds=1)
    later = drives.write_video(tmp_path / "later.mp4", map(drives.frame, range(20, 40)))
    result = add(unit, video, later, "--can", log, "--dbc", dbc, "--signal", "ANGLE", "--start", 500)
    assert "with its own --start" in result.output and drives.stored(unit) == {}


@pytest.mark.parametrize(("cos", "sin", "turns"), [(0, 1, -1), (-1, 0, 2), (0, -1, 1)])
def test_a_phones_video_is_turned_upright(tmp_path, cos, sin, turns):
    content = bytearray(drives.write_video(video := tmp_path / "a.mp4", [drives.frame(5)]).read_bytes())
    # The track's matrix. A phone that is held upright writes the first, for a quarter turn clockwise.
    struct.pack_into(
        ">5i", content, content.rindex(b"tkhd") + 44, cos << 16, sin << 16, 0, -sin << 16, cos << 16
    )
    video.write_bytes(content)
    [frame] = Video(video, None).frames()
    assert abs(frame.pixels().astype(int) - np.rot90(drives.frame(5), turns)).mean() < 20


def test_a_containers_own_delay_shifts_no_label(unit, tmp_path):
    _, *log = drives.write_drive(tmp_path, start_s=0)
    add_drive(unit, [drives.write_video(tmp_path / "a.ts", map(drives.frame, range(20))), *log])
    assert drives.stored(unit) == pytest.approx({number: number / 20 for number in range(20)})


@pytest.mark.parametrize(("name", "cause"), [("a.avi", "B-frames"), ("a.h264", "no times")])
def test_a_video_without_true_times_is_refused(unit, tmp_path, name, cause):
    _, *log = drives.write_drive(tmp_path, start_s=0)
    video = drives.write_video(tmp_path / name, map(drives.frame, range(60)))
    assert cause in add_drive(unit, [video, *log]).output and drives.stored(unit) == {}


def test_a_video_that_is_cut_off_or_has_no_log_is_explained(unit, tmp_path):
    video, *_ = files = drives.write_drive(tmp_path, start_s=0)
    assert "--signal" in add(unit, video).output
    assert "need a CAN log" in add(unit, video, "--signal", "ANGLE").output
    video.write_bytes(video.read_bytes()[:5000])
    assert "cut off" in add_drive(unit, files).output


def test_a_videos_frames_wait_for_a_teacher(tmp_path):
    unit = blocks.fleet(tmp_path).add_car("car")
    video = drives.write_video(tmp_path / "a.mkv", (drives.frame(number, 64, 96) for number in range(100)))
    command = "add-data", "ground", video, "--home", unit.path
    assert "A teacher can label" in run(main, *command).output
    drives.configure(unit, '[teacher.ground]\nmodel = "teacher.onnx"')
    said, waiting = run(main, *command).output, WaitingFrames(unit.samples, "ground").frames()
    assert 5 <= len(waiting) <= 15 and waiting[0].pixels().shape == (64, 96, 3)
    assert f"Skipped {100 - len(waiting)} beyond samples.frames_per_minute" in said


@pytest.mark.long
def test_a_real_video_with_a_real_log(unit):
    rav4, video = needs.data("can_rav4"), needs.data("dashcam_video/solidWhiteRight.mp4")
    files = video, "--can", rav4 / "rav4.log", "--dbc", rav4 / "toyota_2017.dbc"
    result = add(unit, *files, "--signal", "STEER_ANGLE", "--signal", "STEER_FRACTION", "--start", 46415)
    times_s, angles = np.loadtxt(rav4 / "expected_steering_angle.csv", delimiter=",", skiprows=1).T
    wanted = [angles[abs(times_s - 46415 - number / 25).argmin()] for number in range(221)]
    assert "Added 221 samples" in result.output
    assert sorted(drives.samples(unit)[1].ravel()) == pytest.approx(sorted(wanted), abs=1e-4)


@pytest.mark.parametrize(
    ("storage", "encoding", "file"),
    [
        ("MCAP", "bgr8", ""),
        ("MCAP", "jpeg", "bag.mcap"),
        ("SQLITE3", "png", ""),
        ("SQLITE3", "bgr8", "bag.db3"),
    ],
)
def test_a_bag_is_paired_by_its_stamps(unit, tmp_path, storage, encoding, file):
    bag = drives.write_bag(tmp_path / "bag", storage, encoding) / file
    result = add(unit, bag, "--signal", "/angle", "--when", "/twist.twist.linear.x >= 5")
    assert drives.stored(unit) == pytest.approx({number: number / 20 for number in range(10, 40)}), (
        result.output
    )
    x = drives.samples(unit)[0][0]
    assert abs(x.astype(int) - drives.frame(drives.number_of(x))).mean() < 20  # red is red


@pytest.mark.parametrize(
    ("bag", "options", "cause"),
    [
        ({"skew_s": 37}, [], "clocks disagree: /camera/image is stamped 36.8 s ahead of /angle"),
        ({"encoding": "32FC1"}, [], "'32FC1' are not read"),
        ({}, ["--topic", "/rear"], "from: /camera/image"),
        ({}, ["--when", "/twist.twist.linear > 0"], "not a number. The fields there: x, y, z"),
        ({}, ["--when", "/speed > 0"], "no topic /speed"),
    ],
)
def test_a_wrong_bag_is_explained(unit, tmp_path, bag, options, cause):
    result = add(unit, drives.write_bag(tmp_path / "bag", **bag), "--signal", "/angle.data", *options)
    assert result.exit_code == 1 and cause in result.output


def test_a_bag_that_is_cut_off_is_explained(unit, tmp_path):
    file = drives.write_bag(tmp_path / "bag") / "bag.mcap"
    file.write_bytes(file.read_bytes()[:9000])
    assert "cannot be read as a bag" in add(unit, file, "--signal", "/angle").output


@pytest.mark.parametrize(
    ("encoding", "rows", "colour"),
    [
        ("bgra8", [[0, 0, 200, 255]], (200, 0, 0)),
        ("mono8", [[90]], (90, 90, 90)),
        ("yuv422", [[90, 81, 240, 81]], (255, 0, 0)),
        ("yuv422_yuy2", [[81, 90, 81, 240]], (255, 0, 0)),
        ("bayer_rggb8", [[200, 100], [100, 0]], (200, 100, 0)),
    ],
)
def test_raw_images_keep_their_colour(encoding, rows, colour):
    step = 16 * {"bgra8": 4, "yuv422": 2, "yuv422_yuy2": 2}.get(encoding, 1)
    data = np.tile(np.array(rows, np.uint8), (8 // len(rows), step // len(rows[0]))).ravel()
    pixels = pixels_of(SimpleNamespace(encoding=encoding, height=8, width=16, step=step, data=data))
    assert pixels.shape == (8, 16, 3) and pixels[4, 8] == pytest.approx(colour, abs=3)
