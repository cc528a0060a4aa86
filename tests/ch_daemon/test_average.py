"""A cluster's mean, against sums that are worked out here."""

import msgspec
import numpy as np
import pytest

from ch_daemon.average import cluster_mean
from fleetlink.protocol.messages import Contribution, Receipt
from fleetlink.weights.codec import decode_parts, exact
from tests.support import cars


def averaged(values, evidence, codec="float32", residual=None):
    road = cars.lone_cars("abc")
    base = msgspec.structs.replace(road["epc"].replica.version, clip={}, evidence_caps={"camera": 1000})
    updates = {}
    for name, each, samples in zip("abc", values, evidence, strict=True):
        receipt = Receipt(name, base.number, bytes(12), "a", {"camera": 1.0}, {"camera": samples})
        parts = {"camera": exact(np.broadcast_to(np.float32(each), cars.SIZE))}
        updates[name.encode()] = Contribution(
            road.keys.sign(base), parts, (cars.keys(road, name).sign(receipt),)
        )
    return cluster_mean(updates, residual or {}, cars.SMALL, codec)


def camera(coded):
    return decode_parts(coded, cars.SMALL)["camera"]


def test_each_update_weighs_its_evidence_up_to_the_cap():
    mean = averaged([0.01, 0.02, 0.04], [200, 800, 10**6])
    assert camera(mean.parts) == pytest.approx((0.2 * 0.01 + 0.8 * 0.02 + 0.04) / 2)
    assert mean.updates == [b"a", b"b", b"c"]


def test_an_update_that_opposes_the_others_stays_out_of_the_mean():
    noise = np.random.default_rng(0).normal(0.01, 0.01, (3, cars.SIZE))
    mean = averaged(noise * [[1], [1], [-1]], [1000] * 3)
    assert mean.updates == [b"a", b"b"]
    assert camera(mean.parts) == pytest.approx(noise[:2].mean(0), abs=1e-7)


def test_what_quantising_drops_is_the_residual():
    noise = np.random.default_rng(0).normal(0.01, 0.01, (3, cars.SIZE))
    mean = averaged(noise, [1000] * 3, codec="compact")
    sent, dropped = camera(mean.parts), camera(mean.residual)
    assert np.abs(sent + dropped - noise.mean(0)).max() < np.abs(sent - noise.mean(0)).max() / 4
