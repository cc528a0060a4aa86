import numpy as np
import pytest

from fleetlink.errors import Refused
from fleetlink.security.masks import UpdateSecret
from fleetlink.weights.codec import Masked, exact
from fleetlink.weights.layout import Part
from fleetlink.weights.ring import Ring, bits_for, most_updates
from fleetlink.weights.whole_steps import STATISTICS_STEP, read_sum, ring_of, round_statistics, round_weights

PART = Part("weights", {"w": (1001,)})
NOTHING = np.zeros(PART.size, "f4")


def secret(car, nonce=b"n" * 12, base=1):
    return UpdateSecret(car.encode().ljust(32), b"fleet", b"terms", car, base, nonce)


@pytest.mark.parametrize("cars", [2, 3, 15, 16, 127, 128, 300])
def test_the_unmasked_sum_is_the_plain_sum_exactly(cars):
    ring = Ring(bits_for(cars), 77)
    plain = np.random.default_rng(cars).integers(-1, 2, (cars, ring.size))
    plain[:, 0], plain[:, 1] = 1, -1  # the extremes
    total, masks = np.zeros((2, ring.size), ring.dtype)
    for car, values in enumerate(plain):
        mask = secret(str(car)).mask("camera", ring)
        total = ring.unpack(ring.pack(total + ring.unpack(ring.pack(values.astype(ring.dtype) + mask))))
        masks += mask
    assert (ring.signed(total - ring.unpack(ring.pack(masks))) == plain.sum(axis=0)).all()
    assert most_updates(ring.bits) >= cars > most_updates(ring.bits - 1)


def test_a_masked_update_is_evenly_spread_whatever_it_holds():
    ring = Ring(5, 64_000)
    sent = ring.unpack(ring.pack(np.ones(ring.size, ring.dtype) + secret("a").mask("camera", ring)))
    assert np.ptp(np.bincount(sent, minlength=32)) < 300  # of 2,000 each


def test_anything_that_differs_gives_another_mask():
    ring = Ring(5, 64)
    masks = [
        secret("a").mask("camera", ring),
        secret("b").mask("camera", ring),
        secret("a").mask("lidar", ring),
        secret("a", base=2).mask("camera", ring),
        secret("a", nonce=b"m" * 12).mask("camera", ring),
        secret("a").mask("camera", Ring(8, 64)),
    ]
    assert len({mask.tobytes() for mask in masks}) == len(masks)


@pytest.mark.parametrize("coded", [Masked(b""), Masked(bytes(41)), exact(np.zeros(64, "f4"))])
def test_another_shape_is_refused(coded):
    with pytest.raises(Refused):
        Ring(5, 64).unpack(coded)


def test_what_rounding_drops_is_sent_later():
    change = np.random.default_rng(0).uniform(-0.4, 0.4, PART.size).astype("f4")
    sent, carried = 0, NOTHING
    for _ in range(50):
        steps, carried = round_weights(change, 1, carried, 1.0)
        assert set(steps) <= {-1, 0, 1}
        sent = sent + steps[: PART.size].astype(int)
    assert np.abs(sent - 50 * change).max() <= 0.501


def test_the_votes_give_the_median_size_whatever_one_car_does():
    noise = np.random.default_rng(0).standard_normal(PART.size).astype("f4")
    total = sum(round_weights(rms * noise, 1, NOTHING, 0.1)[0] for rms in (0.0, 0.02, 0.03, 0.04, 900.0))
    assert read_sum(total, PART, 0.1, 5)[1] == pytest.approx(0.03, rel=0.2)


def test_statistics_keep_their_values():
    part = Part("statistics", {"variance": (3,)})
    values = np.array([[1e-3, 65000, -3], [0, 64000, 1]], "f4")
    ring = ring_of(part, bits_for(2))
    total = ring.unpack(ring.pack(sum(round_statistics(each).astype(ring.dtype) for each in values)))
    mean, _ = read_sum(ring.signed(total), part, STATISTICS_STEP, 2)
    assert mean == pytest.approx(values.mean(axis=0), abs=1e-5)


@pytest.mark.parametrize(("place", "value"), [(0, 4), (0, -4), (-1, 1), (-1, -1), (PART.size, 4)])
def test_a_sum_that_honest_cars_cannot_give_is_refused(place, value):
    total = np.zeros(ring_of(PART, 5).size, np.int64)
    read_sum(total, PART, 1, 3)
    total[place] = value
    with pytest.raises(Refused, match="beyond"):
        read_sum(total, PART, 1, 3)
