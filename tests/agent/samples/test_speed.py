import msgspec
import numpy as np
import pytest

from agent.samples.gnss_recorder import GnssRecorder
from agent.samples.speed import SpeedWindows
from agent.samples.store.sample_store import SampleStore
from fleetlink.protocol.geo import Fix
from tests.agent.samples.tasks import MODEL, SIGNS


def speeding_up(time_s):
    return 2 + time_s / 10


def drive(times, speed=speeding_up, windows=None):
    windows = windows or SpeedWindows()
    return [sample for time_s in times for sample in windows.feed(Fix(0, 0, speed(time_s)), time_s)]


@pytest.mark.parametrize(("rate_hz", "least"), [(0.5, 35), (1, 74), (5, 74), (10, 74)])
def test_any_receiver_gives_20_s_at_1_hz_and_the_speed_5_s_later(rate_hz, least):
    times = np.arange(0, 100, 1 / rate_hz)
    samples = drive(times + np.random.default_rng(0).uniform(0, 0.04, len(times)))
    assert least <= len(samples) <= 76
    for x, y, _ in samples:
        assert (x.shape, y.shape) == ((1, 20), (1, 1))
        np.testing.assert_allclose(np.diff(x), 0.1, atol=1e-4)
        np.testing.assert_allclose(y - x[0, -1], 0.5, atol=1e-4)


def test_a_slow_receivers_window_ends_on_a_real_fix():
    samples = drive(range(0, 60, 2), speed=lambda time_s: time_s)
    assert samples and all(x[0, -1] % 2 == 0 for x, _, _ in samples)


def test_the_receivers_time_wins_over_the_time_of_arrival():
    windows = SpeedWindows()
    fixes = [Fix(0, 0, speeding_up(n), None, 1.7e9 + n) for n in range(25) for _repeat in range(2)]
    [sample] = [sample for fix in fixes for sample in windows.feed(fix, now_s=0)]
    assert sample.y[0, 0] == pytest.approx(4.4)


@pytest.mark.parametrize("later", [range(28, 52), range(24)], ids=["gap", "clock steps back"])
def test_no_window_spans_a_break_in_time(later):
    assert drive([*range(24), *later]) == []


def test_no_window_spans_a_lost_fix():
    windows = SpeedWindows()
    drive(range(24), windows=windows)
    windows.feed(None, 23.5)
    assert len(drive(range(24, 49), windows=windows)) == 1


@pytest.mark.parametrize("speed", [lambda t: t % 7 / 10, lambda _: 13.9, lambda _: None, lambda _: np.nan])
def test_a_parked_or_fixed_car_gives_nothing(speed):
    assert drive(np.arange(0, 100, 0.3), speed) == []


def test_groups_share_no_measurement():
    seconds = {}
    for x, y, [group] in drive(range(500)):
        seconds.setdefault(group, set()).update(np.r_[x[0], y[0]].tolist())
    assert len(seconds) == 3
    assert sum(map(len, seconds.values())) == len(set().union(*seconds.values()))


def test_the_recorder_stores_a_drive_in_one_write_once_the_model_asks_for_it(unit):
    recorder = GnssRecorder(msgspec.structs.replace(MODEL, tasks={"signs": SIGNS}))
    store = SampleStore(unit.samples)
    for time_s in range(100):
        if time_s == 50:
            recorder.follow(MODEL)
        recorder.observe(Fix(0, 0, speeding_up(time_s)), time_s)
    assert store.counts() == {}
    recorder.flush(store)
    assert store.counts() == {"speed": {"train": 26, "holdout": 0, "test": 0}}
