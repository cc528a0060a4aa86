import gzip
from contextlib import closing

import numpy as np
import pytest

from fleetlink.errors import UserError
from fleetlink.protocol.geo import Fix, distance_m
from hw_tests.mobility import roads
from hw_tests.mobility.poses import Map
from hw_tests.mobility.sources import drive_for
from hw_tests.mobility.traffic import Traffic
from tests.support import needs


def traffic(source, cars, seed=1):
    return closing(Traffic(drive_for(str(source), cars, seed, grid_m=600)))


def write_fcd(path, steps):
    row = '<vehicle id="{}" x="{}" y="{}" speed="{}" angle="{}"/>'
    moments = ("".join(row.format(name, *pose) for name, pose in rows.items()) for rows in steps)
    body = "".join(f'<timestep time="{time_s}">{rows}</timestep>' for time_s, rows in enumerate(moments))
    text = f"<fcd-export>{body}</fcd-export>".encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def write_gpx(path, lats, first_second):
    points = "".join(
        f'<trkpt lat="{lat}" lon="11"><time>2024-01-01T00:00:{first_second + second:02}Z</time></trkpt>'
        for second, lat in enumerate(lats)
    )
    path.write_text(f'<gpx version="1.1" creator="t"><trk><trkseg>{points}</trkseg></trk></gpx>')


def test_metres_and_degrees_convert_both_ways_across_the_date_line():
    ground = Map(Fix(-17, 179.999))
    fix = ground.fix(500, -300)
    assert fix.lon < 0
    assert fix.speed_mps is fix.heading_deg is None
    assert ground.metres(fix.lat, fix.lon) == pytest.approx((500, -300))


def test_poses_between_steps_turn_the_short_way(tmp_path):
    trace = write_fcd(tmp_path / "t.xml", [{"a": (0, 0, 10, 350)}, {"a": (0, 10, 12, 10)}])
    with traffic(trace, 1) as road:
        assert road.at(0.75)[0] == pytest.approx([0, 7.5, 11.5, 5])


def test_a_teleport_is_not_a_speed(tmp_path):
    trace = write_fcd(tmp_path / "t.xml", [{"a": (0, 0, 5, 0)}, {"a": (900, 0, 5, 0)}])
    with traffic(trace, 1) as road:
        assert road.at(0.9)[0] == pytest.approx([0, 0, 5, 0])
        assert road.at(1)[0] == pytest.approx([900, 0, 5, 0])


def test_a_car_parks_until_a_vehicle_is_free_and_the_trace_starts_again(tmp_path):
    steps = [
        {"a": (1000, 0, 9, 0)},
        {"a": (1000, 9, 9, 0), "b": (2000, 0, 9, 0)},
        {"b": (2000, 9, 9, 0)},
        {"b": (2000, 18, 9, 0), "c": (3000, 0, 9, 0)},
    ]
    with traffic(write_fcd(tmp_path / "t.xml.gz", steps), 2) as road:
        seen = [sorted(road.at(second)[:, :3].tolist()) for second in range(4)]
    assert seen == [
        [[1000, 9, 9], [2000, 0, 9]],
        [[1000, 9, 0], [2000, 9, 9]],
        [[2000, 18, 9], [3000, 0, 9]],
        seen[0],
    ]


def test_a_trace_in_degrees_keeps_its_place(tmp_path):
    steps = [{"a": (-70.6, -33.4 + second * 1e-4, 11, 0)} for second in range(3)]
    with traffic(write_fcd(tmp_path / "t.xml", steps), 1) as road:
        assert distance_m(road.map.fix(*road.at(2)[0]), Fix(-33.3998, -70.6)) < 0.01


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<routes/>", "holds <routes>"),
        ("<fcd-export><timestep", "not SUMO floating car data"),
        ('<fcd-export><timestep time="0"><vehicle id="a" x="1"/></timestep></fcd-export>', "'y' is missing"),
        ("<fcd-export/>", "at most 0 vehicles"),
    ],
)
def test_a_wrong_trace_is_explained(tmp_path, text, cause):
    (tmp_path / "t.xml").write_text(text)
    with pytest.raises(UserError, match=cause):
        traffic(tmp_path / "t.xml", 1)


@pytest.mark.parametrize(("second_starts_s", "gap_m"), [(2, 22.2), (40, 0)])
def test_recorded_drives_keep_their_timing_only_if_they_overlap(tmp_path, second_starts_s, gap_m):
    lats = [44 + step * 1e-4 for step in range(10)]
    write_gpx(tmp_path / "a.gpx", lats, 0)
    write_gpx(tmp_path / "b.GPX", lats, second_starts_s)
    with traffic(tmp_path, 2) as road:
        first, second = road.at(5)
    assert first[1] - second[1] == pytest.approx(gap_m, abs=0.1)
    with pytest.raises(UserError, match="drives for 2 cars, not 3"):
        traffic(tmp_path, 3)


def test_a_generated_town_replays():
    with traffic("grid", 8) as road:
        start = road.at(0)
        with traffic("grid", 8) as resumed:
            assert np.array_equal(road.at(60.5), resumed.at(60.5))
        assert np.abs(road.at(61)[:, :2]).max() < 310
        assert np.abs(road.at(61) - start)[:, :2].sum(axis=1).min() > 10


def test_a_users_city_outlasts_its_demand_and_its_folder_stays_clean(tmp_path):
    config = roads.generate("grid", 3, 400, 1, tmp_path)
    config.write_text(
        config.read_text().replace('<end value="1800"/>', '<end value="30"/><log value="log.txt"/>')
    )
    files = sorted(tmp_path.iterdir())
    with traffic(config, 3) as road:
        assert road.at(200)[:, 2].max() > 1
    assert sorted(tmp_path.iterdir()) == files
    with pytest.raises(UserError, match="at most 6 vehicles on the road at once, not 7"):
        traffic(config, 7)


def test_sumos_own_complaint_is_passed_on(tmp_path):
    (tmp_path / "x.sumocfg").write_text('<configuration><net-file value="gone.net.xml"/></configuration>')
    with pytest.raises(UserError, match=r"SUMO cannot run .*gone\.net\.xml"):
        traffic(tmp_path / "x.sumocfg", 1)


def test_bologna_is_in_bologna_and_headings_point_where_cars_go():
    with traffic(needs.data("sumo/acosta/run.sumocfg"), 50) as road:
        assert distance_m(road.map.origin, Fix(44.494, 11.343)) < 3000
        before, after = road.at(0), road.at(1)
    east, north = (after - before)[:, :2].T
    errors = (np.degrees(np.arctan2(east, north)) - after[:, 3] + 180) % 360 - 180
    assert abs(np.median(errors[after[:, 2] > 5])) < 0.2
