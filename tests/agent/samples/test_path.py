import json
import math

import msgspec
import numpy as np
import pytest

from agent import RecentTrack
from agent.evidence.unit_log import UnitLog
from agent.samples import read_inputs, read_labelled
from agent.samples.gnss_recorder import GnssRecorder
from agent.samples.path import PathWindows
from agent.samples.store.sample_store import SampleStore
from agent.settings import UnitSettings
from fleetlearn.model_file import load_model
from fleetlink.errors import UserError
from fleetlink.protocol.geo import Fix, distance_m, moved
from tests.agent.samples.tasks import MODEL, SPEED
from tests.support import needs

PATH = load_model("path", 1).tasks["path"]
BOTH = msgspec.structs.replace(MODEL, tasks={"speed": SPEED, "path": PATH})
RADIUS_M, SPEED_MPS = 50, 10
START_S = 1_700_000_000


def circling(time_s, origin=Fix(48, 11)):  # noqa: B008
    """To the left, so the heading falls through north once a lap."""
    angle = time_s * SPEED_MPS / RADIUS_M
    place = moved(origin, RADIUS_M * math.cos(angle), RADIUS_M * math.sin(angle))
    return Fix(place.lat, place.lon, SPEED_MPS, -math.degrees(angle) % 360, START_S + time_s)


def on_the_circle(seconds):
    angles = np.array(seconds) * SPEED_MPS / RADIUS_M
    return np.column_stack([RADIUS_M * np.sin(angles), RADIUS_M * (1 - np.cos(angles)), angles])


def speeding_up(time_s):
    return moved(Fix(48, 11, 5 + time_s / 5, 90, START_S + time_s), 5 * time_s + time_s**2 / 10, 0)


def drive(fixes):
    windows = PathWindows()
    return [sample for fix in fixes for sample in windows.feed(fix, 0)]


@pytest.mark.parametrize("origin", [Fix(48, 11), Fix(-70, 180)], ids=["inland", "date line"])
@pytest.mark.parametrize(("step_s", "count"), [(0.1, 53), (0.4, 44), (1, 53), (2, 26)])
def test_every_rate_gives_the_same_bend_across_north(step_s, count, origin):
    samples = drive(circling(time_s, origin) for time_s in np.arange(0, 59.05, step_s))
    assert len(samples) == count
    for x, y, _ in samples:
        assert x[0, :, :3] == pytest.approx(on_the_circle(range(-4, 1)), abs=0.02)
        assert x[0, :, 3] == pytest.approx(SPEED_MPS)
        assert y.reshape(3, 2) == pytest.approx(on_the_circle([1, 2, 3])[:, :2], abs=0.02)


def test_a_slow_receivers_next_fix_is_not_in_the_input():
    fixes = [circling(time_s) for time_s in range(0, 10, 2)]
    [usual], [swerved] = drive(fixes), drive([*fixes[:3], *(moved(fix, 3, 0) for fix in fixes[3:])])
    assert np.array_equal(usual.x, swerved.x)
    assert not np.allclose(usual.y, swerved.y)


@pytest.mark.parametrize(
    "rest",
    [
        [None, *map(circling, range(10, 20))],
        list(map(circling, range(12, 22))),
        list(map(circling, range(10))),
        [moved(circling(time_s), 0, 30) for time_s in range(10, 20)],
    ],
    ids=["lost fix", "gap", "back in time", "jump"],
)
def test_no_sample_crosses_a_break(rest):
    assert len(drive([*map(circling, range(10)), *rest])) == 3 + 3


def test_a_cycle_that_gpsd_reports_twice_counts_once_with_all_that_it_holds():
    fixes = list(map(circling, range(20)))
    twice = drive(each for fix in fixes for each in (fix._replace(speed_mps=None, heading_deg=None), fix))
    assert np.array([x for x, *_ in twice]) == pytest.approx(np.array([x for x, *_ in drive(fixes)]))


def test_without_speed_and_heading_both_come_from_the_steps():
    samples = drive(moved(Fix(48, 11, time_s=time_s), -6 * time_s, 8 * time_s) for time_s in range(10))
    assert np.array([y[0] for _, y, _ in samples]) == pytest.approx(
        np.tile([10, 0, 20, 0, 30, 0], (3, 1)), abs=0.01
    )


@pytest.mark.parametrize("speed_mps", [0.3, 13.9, 2, None])
def test_a_parked_or_fixed_car_gives_nothing(speed_mps):
    assert drive(Fix(48, 11, speed_mps, 90, time_s / 2) for time_s in range(60)) == []


def test_a_car_that_stops_keeps_its_heading_whatever_the_receiver_says():
    def braking(time_s):
        moving_s = min(time_s, 5)
        fix = Fix(48, 11, 10 - 2 * moving_s, 90 if time_s < 5 else time_s * 77 % 360, time_s)
        return moved(fix, 10 * moving_s - moving_s**2, 0)

    samples = drive(map(braking, range(30)))
    assert len(samples) == 5
    assert samples[-1].x[0] == pytest.approx(np.array([[-1, 0, 0, 2], *[[0] * 4] * 4]), abs=1e-3)
    assert samples[-1].y == pytest.approx(0, abs=1e-3)


def test_groups_share_no_measurement():
    samples = drive(map(circling, range(400)))
    _, counts = np.unique([groups for *_, groups in samples], return_counts=True)
    assert sorted(counts) == [40 - 7, 180 - 7, 180 - 7]


def test_an_application_gets_the_input_that_was_trained_on_and_places_for_the_answer():
    track, [(x, y, _)] = RecentTrack(), drive(map(circling, range(8)))
    for time_s in range(5):
        assert track.window() is None
        track.add(START_S + time_s, *circling(time_s)[:4])
    assert np.array_equal(track.window(), x)
    for time_s, place in enumerate(track.places(y), 5):
        assert distance_m(Fix(*place), circling(time_s)) < 0.01


def test_the_recorder_gives_each_task_its_own_samples(unit):
    recorder, store = GnssRecorder(BOTH), SampleStore(unit.samples)
    for time_s in range(40):
        recorder.observe(speeding_up(time_s), time_s)
    recorder.flush(store)
    assert {task: sum(counts.values()) for task, counts in store.counts().items()} == {
        "speed": 16,
        "path": 33,
    }


def write_nmea(folder, fixes):
    def minutes(degrees):
        return 100 * int(degrees) + degrees % 1 * 60

    lines = [
        f"$GPRMC,1200{second:02},A,{minutes(fix.lat):.6f},N,0{minutes(fix.lon):.6f},E,"
        f"{fix.speed_mps * 3600 / 1852:.3f},{fix.heading_deg:.2f},010124,,\r\n"
        for second, fix in enumerate(fixes)
    ]
    (folder / "Drive.TXT").write_text("".join(lines))
    return folder / "Drive.TXT"


def write_gpx(folder, fixes):
    points = "".join(
        f'<trkpt lat="{fix.lat}" lon="{fix.lon}"><time>2024-01-01T12:00:{second:02}Z</time>'
        f"<course>{fix.heading_deg}</course><speed>{fix.speed_mps}</speed></trkpt>"
        for second, fix in enumerate(fixes)
    )
    (folder / "drive.gpx").write_text(f'<gpx version="1.0"><trk><trkseg>{points}</trkseg></trk></gpx>')
    return folder / "drive.gpx"


def write_log(folder, fixes):
    """Each fix arrives a little late, and a power cut ends the last line."""
    clock = [0.0]
    log = UnitLog(folder, type("Identity", (), {"name": "car"}), UnitSettings(), lambda: clock[0])
    for second, fix in enumerate(fixes):
        clock[0] = second + second % 2 * 0.08
        log.on_fix(fix)
    log.close()
    with (folder / "events.jsonl").open("a") as file:
        file.write('{"t": 1, "node": "car", "event": "position", "la')
    return folder


@pytest.mark.parametrize("write", [write_nmea, write_gpx, write_log])
def test_a_recorded_drive_gives_what_the_live_one_would(write, tmp_path, unit, add_data):
    fixes = list(map(speeding_up, range(40)))
    (tmp_path / "drives").mkdir()
    path = write(tmp_path / "drives", fixes)
    for read, live in zip(read_labelled(path, PATH)[:2], zip(*drive(fixes), strict=True), strict=False):
        assert read == pytest.approx(np.concatenate(live), abs=0.06)
    assert sum(map(len, read_inputs(path, PATH))) == 36
    unit.model_file.write_bytes(msgspec.json.encode(BOTH))
    assert "Added 33 samples to path" in add_data("path", path).output
    assert "Added 16 samples to speed" in add_data("speed", tmp_path / "drives").output


def test_a_drive_that_gives_nothing_is_explained(tmp_path):
    with pytest.raises(UserError, match="without 7 s of driving"):
        read_labelled(write_gpx(tmp_path, map(circling, range(6))), PATH)
    with pytest.raises(UserError, match="whose source is gnss_speed or gnss_path"):
        read_labelled(tmp_path / "drive.gpx", msgspec.structs.replace(PATH, source="user"))
    events = ({"t": 0, "node": node, "event": "position", "lat": 1, "lon": 2} for node in "ab")
    (tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    with pytest.raises(UserError, match="several cars"):
        read_labelled(tmp_path / "events.jsonl", PATH)


def test_a_real_drive_ends_up_about_where_its_speed_leads():
    x, y, _ = read_labelled(needs.data("gnss/drive/nevada_drive.nmea"), PATH)
    assert len(x) > 3000
    assert np.median(np.abs(y[:, 4] - 3 * x[:, -1, 3])) < 2
