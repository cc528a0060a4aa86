import math
import tracemalloc

import pytest

from agent.sensors.events import Frame, Reading
from agent.sensors.labels.clock import ClocksDisagree, SourceClock
from agent.sensors.labels.pairing import STALE, UNMET, NoLabel, Pairing
from agent.sensors.labels.rule import Rule, Sum

RAMP = [Reading(step / 100, {"A": step / 100, "V": step / 10}) for step in range(500)]


def labels(rule, times_s, readings=RAMP):
    pairing, found = Pairing(rule), []
    for event in sorted(
        [*readings, *(Frame(time_s, None) for time_s in times_s)], key=lambda each: each.time_s
    ):
        pairing.add_frame(*event) if isinstance(event, Frame) else pairing.add_reading(event)
        found += [label for *_, label in pairing.due()]
    return found + [label for *_, label in pairing.due(everything=True)]


@pytest.mark.parametrize(
    ("text", "value"),
    [("A", 2), ("A+B.C", 5), (" -A + 0.5*B.C - 1 ", -1.5), ("A*-1e-1", -0.2), ("/a/b.c[0] - A", 5)],
)
def test_a_sum(text, value):
    assert Sum.parse(text).of({"A": 2, "B.C": 3, "/a/b.c[0]": 7}) == pytest.approx(value)


@pytest.mark.parametrize("text", ["", "3", "A B", "A +", "A * B", "(A)", "0,5*A", "1e999*A", "A / 2"])
def test_anything_else_is_no_sum(text):
    with pytest.raises(ValueError, match="is not a signal"):
        Sum.parse(text)


def test_a_label_is_the_nearest_reading_scaled():
    assert labels(Rule.parse(["A + V", "A"], scale=2), [1.004, 1.006]) == [
        pytest.approx((22, 2)),
        pytest.approx((22.22, 2.02)),
    ]


def test_the_label_is_read_ahead_and_the_condition_at_the_frame():
    rule = Rule.parse(["A"], ahead_s=1.5, when="V >= 10 AND A < 4")
    assert labels(rule, [0.5, 1.0, 3.9]) == [NoLabel(UNMET), (2.5,), NoLabel(STALE, "A")]


def test_a_gap_or_a_value_that_is_no_number_gives_no_label():
    readings = [each for each in RAMP if not 1 < each.time_s < 2] + [Reading(6, {"A": math.nan})]
    stale = NoLabel(STALE, "A")
    assert labels(Rule.parse(["A"]), [-1, 1.09, 1.5, 1.95, 6], readings) == [stale, (1,), stale, (2,), stale]


def test_a_frame_may_come_after_its_signals_and_does_not_wait_for_ever():
    pairing = Pairing(Rule.parse(["A"]))
    for reading in RAMP:
        pairing.add_reading(reading)
    pairing.add_frame(1.0, "late")
    pairing.add_frame(7.0, "alone")
    assert list(pairing.due()) == [(1.0, "late", (1.0,))]
    pairing.advance(10.0)
    assert list(pairing.due()) == [(7.0, "alone", NoLabel(STALE, "A"))]


def test_old_signals_are_forgotten():
    pairing = Pairing(Rule.parse(["A"]))
    tracemalloc.start()
    for step in range(30_000):
        pairing.add_reading(Reading(step / 10, {"A": step / 3}))
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes < 100_000


def test_a_busy_moment_does_not_shift_a_live_source():
    clock = SourceClock()
    arrivals = {step / 10: 100.02 + (2.0 if 10 <= step < 20 else step / 10) for step in range(30)}
    placed = {time_s: clock.place(time_s, now_s) for time_s, now_s in arrivals.items()}
    assert placed[0.0] is None
    assert [placed[time_s] for time_s in (1.0, 1.5, 2.9)] == pytest.approx([101.02, 101.52, 102.92], abs=1e-3)


def test_a_crystal_is_followed_for_a_day():
    clock = SourceClock()
    placed = [clock.place(step * 10 * (1 - 1e-4), step * 10) for step in range(8640)]
    assert placed[-1] == pytest.approx(86_390)


@pytest.mark.parametrize("source_s", [lambda t: 0.9 * t, lambda t: t - (t > 5), lambda _t: 0])
def test_a_clock_that_is_slow_or_set_back_is_an_error(source_s):
    clock = SourceClock()
    with pytest.raises(ClocksDisagree):
        for step in range(100):
            clock.place(source_s(step / 10), step / 10)
