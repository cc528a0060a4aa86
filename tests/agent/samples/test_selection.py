import numpy as np
import pytest

from agent.samples.selection import NEAR_COPY, OVER_RATE, PARKED, Selector
from tests.agent.samples.frames import frame

FPS = 20


def view(number):
    """Each is another street in the same light."""
    return np.random.default_rng(number).integers(40, 140, (12, 16, 1), np.uint8).repeat(3, 2)


def kept(selector, seconds, frames=view, target=lambda n: (), error=lambda n: None, **known):
    return np.array(
        [
            n
            for n in range(seconds * FPS)
            if selector.keeps(frames(n), n / FPS, target(n), error=lambda n=n: error(n), **known)
        ]
    )


@pytest.mark.parametrize("bound", [1, 30, 180])
def test_no_minute_has_more_than_the_bound_even_if_all_is_rare(bound):
    selector = Selector(bound)
    numbers = kept(selector, 150, target=lambda n: 1.01**n)
    most = max(((numbers >= n) & (numbers < n + 60 * FPS)).sum() for n in numbers)
    assert 0.6 * bound <= most <= bound
    assert selector.skipped == {OVER_RATE: 150 * FPS - len(numbers)}


def test_a_standing_car_is_known_by_its_speed_or_by_its_view_despite_noise_and_passers_by():
    def street(n):
        pixels = frame(1, 48, 64) * 0.8 + np.random.default_rng(n).normal(20, 2, (48, 64, 3))
        pixels[20:40, n % 60 : n % 60 + 4] = 0
        return pixels.astype(np.uint8)

    assert not len(kept(by_speed := Selector(180), 10, speed_mps=0.1))
    assert kept(by_view := Selector(180), 60, street).max() < 3 * FPS
    assert by_speed.skipped[PARKED] == 10 * FPS and by_view.skipped[PARKED] > 55 * FPS


def test_a_view_that_comes_again_is_a_copy_unless_its_value_differs():
    selector = Selector(180)
    assert len(kept(selector, 30, lambda n: view(n // 40 % 3), speed_mps=9)) == 3
    assert selector.skipped[NEAR_COPY] > 20 * FPS
    assert len(kept(Selector(180), 30, lambda n: view(0), lambda n: n // 200, speed_mps=9)) == 3


def odd(n):
    return n // FPS % 20 >= 18


@pytest.mark.parametrize(
    "how",
    [
        {"target": lambda n: 0.5 * odd(n)},
        {"error": lambda n: 1.0 if odd(n) else 0.02},
        {"frames": lambda n: view(n) // (4 if odd(n) else 1)},
    ],
    ids=["a rare value", "the model's errors", "rare light"],
)
def test_more_is_kept_of(how):
    assert odd(kept(Selector(180), 120)).mean() == pytest.approx(0.1, abs=0.02)
    assert odd(kept(Selector(180), 120, **how)).mean() > 0.17


def test_it_goes_on_after_the_clock_is_set_back():
    selector = Selector(180)
    assert selector.keeps(view(10**6), 1e9)
    assert len(kept(selector, 10)) >= 18
