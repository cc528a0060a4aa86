import asyncio
import json

import pytest
from click.testing import CliRunner

from agent.cli import main
from agent.sensors.position import open_source, read_track
from fleetlink.errors import UserError
from fleetlink.protocol.geo import Fix
from tests.agent.sensors.position.receiver import listen, rmc
from tests.support import needs


def gpx(*segments):
    point = '<trkpt lat="{}" lon="{}"><time>2026-03-15T12:{}Z</time></trkpt>'
    body = "".join(f"<trkseg>{''.join(point.format(*p) for p in points)}</trkseg>" for points in segments)
    return f'<?xml version="1.0"?><gpx version="1.1"><trk>{body}</trk></gpx>'


def saved(tmp_path, content):
    path = tmp_path / "my drive.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("start", ["", "\ufeff", "\r\n"])
def test_gpx_motion_comes_from_the_step_before_even_across_the_180th_meridian(tmp_path, start):
    path = saved(tmp_path, start + gpx([(0, 179.9995, "00:00"), (0, -179.9995, "00:10")]))
    first, second = read_track(path)
    assert first[2:4] == (None, None)
    assert second[2:4] == pytest.approx((11.12, 90), abs=0.01)
    filled = list(read_track(path, fill_s=1))
    assert [fix.time_s - first.time_s for fix in filled] == pytest.approx(list(range(11)))
    assert all(abs(fix.lon) > 179.999 for fix in filled)


def test_a_jump_a_break_or_a_new_segment_is_not_a_speed(tmp_path):
    track = gpx([(0, 0, "00:00"), (1, 0, "00:01"), (1.001, 0, "30:00")], [(1.0011, 0, "30:01")])
    assert [fix.speed_mps for fix in read_track(saved(tmp_path, track), fill_s=1)] == [None] * 4


@pytest.mark.parametrize("start", [0, 3, 4])
def test_gpx_points_that_share_a_whole_second_are_spread_over_it(tmp_path, start):
    points = [(n * 2 / 111_195, 0, f"00:0{n // 5}") for n in range(start, 17)]
    speeds = [fix.speed_mps for fix in read_track(saved(tmp_path, gpx(points)))]
    assert speeds[1:] == pytest.approx([10] * (len(points) - 1), abs=0.05)


@pytest.mark.parametrize(
    "inside",
    ["<speed>7.5</speed><course>45</course>", '<a xmlns="urn:x"><Speed>7.5</Speed><bearing>45</bearing></a>'],
)
def test_the_speed_and_course_in_gpx_extensions_count(tmp_path, inside):
    track = gpx([(0, 0, "00:00"), (0.0001, 0, "00:01")])
    track = track.replace("</trkpt>", f"<extensions>{inside}</extensions></trkpt>")
    assert [fix[2:4] for fix in read_track(saved(tmp_path, track))] == [(7.5, 45)] * 2


@pytest.mark.parametrize("padding", ["", "\0" * 99])
def test_a_gpx_file_that_was_cut_off_anywhere_gives_its_whole_points(tmp_path, padding):
    track = gpx([(0, 0, "00:00"), (0.0001, 0, "00:01"), (0.0002, 0, "00:02")])
    for end in range(track.index("</trkpt>") + 8, len(track) + 1):
        fixes = list(read_track(saved(tmp_path, track[:end] + padding)))
        assert len(fixes) == track[:end].count("</trkpt>")


def test_no_problem_holds_a_place(tmp_path):
    assert "44" not in open_source("fixed:44.49,11.34").problem
    (path := tmp_path / "44.49.gpx").write_text(gpx([(44.49, 11.34, "00:00")]))
    source = open_source(f"replay:{path}")
    assert "44" not in source.problem
    path.write_text(gpx([("44,49", 11.34, "00:00")]))
    assert listen(source, len) == [None] and "44" not in source.problem


def test_a_real_gpx_drive():
    fixes = list(read_track(needs.data("gnss/gpx/around-visnjan-with-car.gpx")))
    assert len(fixes) == 104
    assert 15 < max(fix.speed_mps for fix in fixes[1:]) < 35


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "no position"), (rmc(status="V"), "no position"), (gpx(), "no position"), ("<gpx><trk>", "GPX")],
)
def test_a_file_without_a_position_is_refused_at_once(tmp_path, content, cause):
    with pytest.raises(UserError, match=f"my drive.txt.*{cause}"):
        open_source(f"replay:{saved(tmp_path, content)}")


def test_replay_keeps_the_pace_through_midnight_goes_stale_in_a_gap_and_starts_again(tmp_path, monkeypatch):
    times = [("235958", "150326"), ("000000", "160326"), ("000010", "160326")]
    source = open_source(f"replay:{saved(tmp_path, b''.join(rmc(t, date=d) for t, d in times))}")
    clock_s, heard_at_s, real_sleep = [0.0], [], asyncio.sleep

    async def sleep(duration_s):
        clock_s[0] += duration_s
        await real_sleep(0)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda _: clock_s[0])
    heard = listen(source, lambda heard: heard_at_s.append(clock_s[0]) or len(heard) == 5)
    assert [fix is not None for fix in heard] == [True, True, False, True, True]
    assert heard_at_s == [0, 2, 6.5, 12, 13]


def test_a_replay_whose_file_has_gone_says_so(tmp_path):
    path = saved(tmp_path, rmc())
    source = open_source(f"replay:{path}")
    path.unlink()
    assert listen(source, len) == [None]
    assert source.problem == "replay: the recording is gone or damaged"


@pytest.mark.parametrize(
    "text",
    [
        *("fixed:", "fixed:1", "fixed:91,0", "fixed:nan,0", "fixed:1,2,-3", "fixed:1,2,3,400", "fixed:a,b"),
        *("gpsd://h:port", "gpsd://h:70000", "gpsd://a..b:1", "serial:", "serial:/dev/x,fast", "gps"),
        *("replay:", "replay:/", "replay:no-such-file"),
    ],
)
def test_a_wrong_source_gets_one_line(text):
    result = CliRunner().invoke(main, ["track", text])
    assert result.exit_code == 1
    assert result.output.startswith("Error: ") and result.output.count("\n") == 1


def test_a_fixed_position_stays_put_whatever_its_speed():
    source = open_source(" Fixed: -33.9, 151.2, 20, 90 ", stale_after_s=0.2)
    assert {fix for fix in listen(source, lambda heard: len(heard) == 3) if fix} == {
        Fix(-33.9, 151.2, 20, 90)
    }


def test_track_prints_a_line_per_fix_without_a_unit(tmp_path):
    path = saved(tmp_path, rmc(knots="0", course="") + rmc("130000", knots="", course=""))
    result = CliRunner().invoke(main, ["track", f"replay:{path}", "--json", "--home", "/nowhere"])
    assert list(map(json.loads, result.output.splitlines())) == [
        {"lat": 44.5, "lon": 11.25, "speed_mps": 0, "heading_deg": None},
        {"lat": 44.5, "lon": 11.25, "speed_mps": None, "heading_deg": None},
    ]
