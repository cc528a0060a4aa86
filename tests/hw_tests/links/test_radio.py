from dataclasses import replace

import numpy as np
import pytest

from hw_tests.clock import VirtualClock
from hw_tests.links.coverage import CellularSettings, Coverage, Hole
from hw_tests.links.profiles import PROFILES
from hw_tests.links.propagation import blocked_loss_db, friis_loss_db, line_of_sight_loss_db
from hw_tests.links.radio import QUEUE_FRAMES, SharedChannel
from hw_tests.links.reach import RadioSettings, Reach
from hw_tests.mobility.poses import Map

DISTANCES_M = [10, 50, 100, 200, 300, 500]
ITS = replace(PROFILES["802.11p"], header_bytes=86)  # the published figures are for IPv6


def poses(*places, heading=90):
    return np.array([[east, north, 10, heading] for east, north in places], dtype=float)


def delivery_ratio(distance_m, range_m=300, **settings):
    """Over 20,000 pairs that are too far apart to hear other pairs."""
    places = [(east, 5000 * pair) for pair in range(20_000) for east in (0, distance_m)]
    hearers = Reach(ITS, RadioSettings(**settings), range_m, seed=1).hearers(poses(*places))
    return np.mean([heard[0][1] if heard else 0 for heard in hearers])


class Road:
    def __init__(self, *easts, profile=ITS, range_m=300):
        self.clock = VirtualClock()
        self.names = [f"car{index}" for index in range(len(easts))]
        self.poses = poses(*((east, 0) for east in easts))
        self.radio = SharedChannel(
            self.clock, self.names, profile, Reach(profile, RadioSettings(), range_m, 1), seed=1
        )
        self.radio.move(self.poses)
        self.heard = {name: [] for name in self.names}
        for name, log in self.heard.items():
            self.radio.switch(name, lambda frame, log=log: log.append((self.clock.now_s, frame)))

    def flood(self, senders, seconds, size=1400, every_s=0.01):
        for step in range(round(seconds / every_s)):
            for name in senders:
                self.radio.send(name, bytes(size))
            self.clock.run_until(self.clock.now_s + every_s)
            if step % 20 == 19:
                self.radio.move(self.poses)


def test_path_loss_matches_the_published_models():
    line_of_sight = [67.82, 81.80, 89.64, 101.68, 108.72, 117.60]
    assert line_of_sight_loss_db(DISTANCES_M, 5.89) == pytest.approx(line_of_sight, abs=0.006)
    assert blocked_loss_db([10, 50, 100], 5.89) == pytest.approx([80.87, 111.44, 124.61], abs=0.006)
    friis = [63.33, 77.31, 83.33, 89.35, 92.87, 97.31]
    assert friis_loss_db(DISTANCES_M, 3.5) == pytest.approx(friis, abs=0.01)


@pytest.mark.parametrize(
    ("distance_m", "ratio"), list(zip(DISTANCES_M, [0.999, 0.999, 0.998, 0.966, 0.365, 0.001], strict=True))
)
def test_delivery_ratio_at_23_dbm(distance_m, ratio):
    assert delivery_ratio(distance_m, power_dbm=23) == pytest.approx(
        ratio, abs=0.006 if 0.1 < ratio < 0.99 else 0.001
    )


@pytest.mark.parametrize(("range_m", "power_dbm"), [(100, 4.6), (500, 32.6)])
def test_the_range_sets_the_power_and_46_percent_cross_it(range_m, power_dbm):
    assert ITS.power_dbm(range_m) == pytest.approx(power_dbm, abs=0.05)
    assert delivery_ratio(range_m, range_m) == pytest.approx(0.46, abs=0.01)


def test_buildings_block_only_cars_on_different_streets():
    reach = Reach(ITS, RadioSettings(buildings=True), 300, seed=1)
    along, _, across = reach.hearers(poses((0, 0), (150, 0), (0, 150)))
    assert [hearer for hearer, _, _ in along] == [1]
    assert across == []


@pytest.mark.parametrize(("driven_m", "correlation"), [(0, 1), (5, np.exp(-1)), (100, 0)])
def test_shadowing_fades_with_the_distance_that_both_cars_drive(driven_m, correlation):
    reach = Reach(ITS, RadioSettings(), 300, seed=1)
    start = poses(*[(east, 5000 * pair) for pair in range(4000) for east in (0, 50)])
    before, after = (
        [heard[0][2] for heard in reach.hearers(start + np.array([east, 0, 0, 0]))] for east in (0, driven_m)
    )
    assert np.std(after) == pytest.approx(3, abs=0.1)
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(correlation, abs=0.04)


def test_air_time():
    assert ITS.air_time_s(1400) == pytest.approx(2032e-6)


def test_the_duty_limit_gives_a_car_20_kB_a_second():
    road = Road(0, 20)
    road.flood(["car0"], seconds=20)
    assert len(road.heard["car1"]) * 1400 / 20 == pytest.approx(20_700, rel=0.01)
    assert road.radio.frames["overflowed"] == 2000 - road.radio.frames["sent"] - QUEUE_FRAMES
    assert road.radio.sent_bytes["car0"] == road.radio.frames["sent"] * 1486


def test_small_frames_start_25_ms_apart():
    road = Road(0, 20)
    road.flood(["car0"], seconds=1, size=50)
    assert np.diff([time_s for time_s, _ in road.heard["car1"]]).min() == pytest.approx(0.025)


def test_a_crowd_lowers_each_duty_until_the_channel_has_room():
    road = Road(*range(60))
    road.flood(road.names, seconds=20, every_s=0.02)
    before = road.radio.frames["sent"]
    road.flood(road.names, seconds=5, every_s=0.02)
    assert (road.radio.frames["sent"] - before) * 2032e-6 / 5 == pytest.approx(0.57, abs=0.05)


def test_wifi_neighbours_share_one_channel_and_distant_cars_do_not():
    def frames(*easts):
        road = Road(*easts, profile=PROFILES["wifi"])
        road.flood(road.names, seconds=1, every_s=0.001)
        return road.radio.frames["sent"]

    assert frames(0) * 1400 > 600_000
    assert frames(0, 10) == pytest.approx(frames(0), rel=0.15)
    assert frames(0, 5000) == pytest.approx(2 * frames(0), rel=0.02)


def test_senders_that_cannot_hear_each_other_collide_between_them():
    def received(gap_m):
        road = Road(-gap_m, 0, gap_m, profile=PROFILES["wifi"])
        road.flood(["car0", "car2"], seconds=1)
        return len(road.heard["car1"])

    assert received(20) > 190
    assert received(220) < 20


def test_a_radio_that_is_off_neither_hears_nor_finishes_its_queue():
    road = Road(0, 20, 40)
    road.radio.switch("car2", None)
    for _ in range(10):
        road.radio.send("car0", b"x")
    road.clock.run_until(0.03)
    road.radio.switch("car0", None)
    road.clock.run_until(1)
    assert (len(road.heard["car1"]), len(road.heard["car2"])) == (2, 0)


def test_cellular_slows_with_distance_and_stops_in_a_hole():
    ground = Map()
    hole = ground.fix(0, 300)
    settings = CellularSettings(mast_spacing_m=100_000, holes=(Hole(50, hole.lat, hole.lon),))
    near, far, beyond, inside = Coverage(settings, ground).rates(
        poses((100, 0), (6000, 0), (20_000, 0), (0, 340))
    )
    assert near == (10e6 / 8, 50e6 / 8)
    assert 0 < far.up < near.up
    assert beyond == inside == (0, 0)
