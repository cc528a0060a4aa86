"""Each against its published equations, written out for one value."""

import math

import numpy as np
import pytest

from epc_server.optimizers import OPTIMIZERS
from epc_server.rules import RULES
from fleetlink.config.fleet import Aggregation

UPDATES = [0.5, -0.25, 0.125]


def changes(name, **settings):
    state, steps = {}, []
    for update in UPDATES:
        change, state = OPTIMIZERS[name](Aggregation(**settings)).step(np.float32([update]), state)
        assert change.dtype == np.float32
        steps.append(change.item())
    return steps


def test_fedavg_moves_by_the_mean_update():
    assert changes("fedavg") == UPDATES


def test_momentum():
    assert changes("momentum", momentum=0.5, server_rate=2) == [1.0, 0.0, 0.25]


def test_fedadam():
    m, v, expected = 0.0, 0.001**2, []
    for update in UPDATES:
        m = 0.9 * m + 0.1 * update
        v = 0.99 * v + 0.01 * update**2
        expected.append(0.1 * m / (math.sqrt(v) + 0.001))
    assert changes("fedadam", server_rate=0.1) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"), [("mean", 14), ("paper", 22.4), ("median", 4), ("trimmed_mean", 4)]
)
def test_rules(name, expected):
    rule = RULES[name](1, Aggregation())
    for value, vehicles in [(0, 4), (1, 1), (4, 1), (7, 1), (100, 1)]:
        rule.add(np.float32([value]), vehicles)
    assert rule.result().item() == pytest.approx(expected)


def test_the_order_of_arrival_changes_no_bit():
    means = np.random.default_rng(0).normal(size=(30, 100)).astype("f4")
    results = set()
    for seed in range(5):
        rule = RULES["mean"](100, Aggregation())
        for index in np.random.default_rng(seed).permutation(30):
            rule.add(means[index], 1 + index % 5)
        results.add(rule.result().tobytes())
    assert len(results) == 1
