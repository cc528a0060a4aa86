import itertools
from datetime import datetime, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.sensors.position import read_track
from agent.sensors.position.nmea import NmeaStream
from fleetlink.protocol.geo import Fix, distance_m, relative_speed_mps
from tests.agent.sensors.position.receiver import agrees, gga, gpsd_readings, rmc, sentence, time_of
from tests.support import needs

NOON_S = datetime(2026, 3, 15, 12, tzinfo=timezone.utc).timestamp()


def parse(*chunks):
    stream = NmeaStream()
    return [fix for chunk in chunks for fix in stream.feed(chunk)] + list(stream.finish())


@pytest.fixture
def track(tmp_path):
    def read(*lines):
        (tmp_path / "drive.nmea").write_bytes(b"".join(lines))
        return list(read_track(tmp_path / "drive.nmea"))

    return read


def test_a_cycle_gives_one_fix_as_soon_as_it_is_whole():
    [fix] = NmeaStream().feed(gga() + rmc())
    assert fix == pytest.approx(Fix(44.5, 11.25, 10.28889, 90.0, NOON_S), abs=1e-5)
    assert parse(rmc(), gga()) == [fix]


def test_a_void_rmc_or_no_satellite_is_no_fix_whatever_position_comes_with_it():
    void = sentence("GPRMC,120000,V,4430.000,N,01115.000,E,10.8,0.0,150326,,,S")
    assert parse(void, gga()) == parse(gga(), void) == [None]
    assert parse(sentence("GPGGA,120000,4430.000,N,01115.000,E,1,00,3.3,10.8,M,-33.3,M,,")) == [None]


def test_south_and_west_are_negative():
    assert parse(rmc(place="3352.500,S,07039.000,W"))[0][:2] == (-33.875, -70.65)


@pytest.mark.parametrize("talker", ["GP", "GN", "GL", "GA", "GB", "BD", "QZ", "IN"])
def test_any_talker_counts(talker):
    assert parse(rmc(talker=talker)) == parse(rmc())


def test_what_the_receiver_does_not_say_stays_unknown():
    fixes = parse(rmc(), rmc("120001", knots="", course=""), gga("120002"), rmc("120003", course=""))
    assert [(fix.speed_mps is None, fix.heading_deg) for fix in fixes] == [
        (False, 90),
        (True, None),
        (True, None),
        (False, None),
    ]


def test_time_is_unknown_until_the_date_is():
    assert [fix.time_s for fix in parse(gga("115959"), rmc())] == [None, NOON_S]


def test_a_file_dates_its_first_fixes_from_a_later_sentence(track):
    fixes = track(gga("235959"), rmc("000000", date="160326"))
    assert [fix.time_s - NOON_S for fix in fixes] == [43199, 43200]


def test_a_receiver_without_rmc_gives_motion_in_vtg_and_the_date_in_zda():
    [fix] = parse(gga(), sentence("GPVTG,45.0,T,,M,10.0,N,18.5,K,A"), sentence("GPZDA,120000,15,03,2026,,"))
    assert fix == pytest.approx(Fix(44.5, 11.25, 5.14444, 45.0, NOON_S), abs=1e-5)


@pytest.mark.parametrize(
    "void",
    [
        rmc(status="V"),
        rmc(time="", place=",,,", knots="", course="", date="", status="V"),
        rmc(place="9130.000,N,01115.000,E"),
        rmc(place="4430.000,,01115.000,"),
        gga(quality=0),
        sentence("GPGLL,4430.000,N,01115.000,E,120000,V,N"),
        sentence("GNGNS,120000,4430.000,N,01115.000,E,NNN,00,,,,,"),
    ],
)
def test_no_fix_is_none(void):
    assert parse(void) == [None]


@pytest.mark.parametrize(
    "noise",
    [
        b"*** program startup ***\r\n",
        bytes(range(256)),
        rmc("120001")[:30],
        rmc("120001")[:-5] + b"\r\n",
        rmc("120001").replace(b"4430", b"4530"),
        rmc("120001", knots="fast"),
        sentence("PGRMC,A,218.8,100,6378137.000,298.257223563,0.0,0.0,0.0,A,3,1,1,4,30"),
        b"$GPRMC," + b"1" * 100_000,
    ],
    ids=["banner", "binary", "half", "no checksum", "bad checksum", "word", "proprietary", "endless"],
)
def test_noise_is_skipped_and_the_next_sentence_counts(noise):
    assert parse(rmc(), noise, rmc("120002")) == parse(rmc(), rmc("120002"))


def test_a_receiver_that_never_sends_checksums_is_read():
    assert parse(rmc()[:30] + b"\r\n", rmc()[:-5] + b"\r\n") == parse(rmc())


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.integers(1, 200), st.binary(max_size=40))
def test_fixes_do_not_depend_on_how_the_bytes_arrive(size, noise):
    lines = [line for second in range(4) for line in (gga(f"12000{second}"), rmc(f"12000{second}"))]
    text = noise.join(lines)
    assert parse(*(text[at : at + size] for at in range(0, len(text), size))) == parse(*lines)


def test_heading_at_a_standstill_is_the_last_one_taken_while_moving(track):
    motions = [("0.1", "10"), ("20", "359"), ("0.2", "180"), ("0.0", "0"), ("20", "1")]
    fixes = track(*(rmc(f"12000{at}", knots=kn, course=deg) for at, (kn, deg) in enumerate(motions)))
    assert [fix.heading_deg for fix in fixes] == [None, 359, 359, 359, 1]
    assert relative_speed_mps(fixes[1], fixes[4]) == pytest.approx(0.359, abs=0.001)


def test_distance_across_the_180th_meridian(track):
    east, west = track(rmc(place="0000.000,N,17959.990,E"), rmc("120001", "0000.000,N,17959.990,W"))
    assert distance_m(east, west) == pytest.approx(37.07, abs=0.01)


@pytest.mark.parametrize("line", [gga, lambda time: rmc(time, date="150326" if time > "1" else "160326")])
def test_time_runs_on_through_utc_midnight(track, line):
    fixes = track(*map(line, ["235958", "235959", "000000", "000001"]))
    assert [b.time_s - a.time_s for a, b in itertools.pairwise(fixes)] == [1, 1, 1]


def test_every_recorded_log_agrees_with_gpsds_own_reading():
    logs = sorted(needs.data("gnss/gpsd").glob("*.log"))
    assert logs
    for log in logs:
        fixes = {round(fix.time_s, 3): fix for fix in read_track(log)}
        reports = gpsd_readings(log.with_suffix(".log.chk"))
        last_of_cycle = {round(time_of(report), 3): report for report in reports if "time" in report}
        assert [at for at, report in last_of_cycle.items() if not agrees(fixes[at], report)] == [], log
        # gpsd leaves out the time until it has the date, and says nothing of a cycle that was cut off.
        places = [Fix(report["lat"], report["lon"]) for report in reports]
        others = [fix for at, fix in fixes.items() if at not in last_of_cycle]
        assert len(others) <= 3, log
        assert all(min(distance_m(fix, place) for place in places) < 10 for fix in others), log


def test_a_three_hour_drive_with_banners_and_midnight():
    fixes = list(read_track(needs.data("gnss/drive/nevada_drive.nmea")))
    assert len(fixes) == 4469
    assert all(0 < b.time_s - a.time_s < 3600 for a, b in itertools.pairwise(fixes))
    assert max(fix.speed_mps for fix in fixes) * 3.6 == pytest.approx(108, abs=1)
