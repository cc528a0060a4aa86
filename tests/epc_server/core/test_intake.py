"""Intake needs no state of the EPC's, and its sums can be made in several places."""

import numpy as np
import pytest

from epc_server.core.intake import check_contribution
from epc_server.core.rounds import Round
from fleetlink.config.fleet import Aggregation
from tests.support import cars


@pytest.fixture
def checked():
    road = cars.lone_cars("abcde")
    terms, stored = road["epc"].terms(), dict(road.stored["epc"])
    found = {}
    for index, name in enumerate("abcde"):
        update = cars.contribution(road, cars.receipt(road, name, name), value=0.01 / (3 + index))
        found[name.encode()] = check_contribution(name, cars.keys(road, name).sign(update), terms)
    assert road.stored["epc"] == stored and not road["epc"].round.senders
    return found


def summed(checked, names, rule="mean"):
    round = Round(cars.SMALL, Aggregation(rule), 0)
    for name in names:
        round.add(name.encode(), checked[name.encode()])
    return round


@pytest.mark.parametrize("rule", ["mean", "paper"])
def test_merged_sums_give_the_same_bits_as_one(checked, rule):
    whole, merged = summed(checked, "abcde", rule), summed(checked, "", rule)
    for names in ("eb", "dca"):
        merged.merge(summed(checked, names, rule))
    means = (each.mean(5, 2, {"camera": 0.5})["camera"] for each in (whole, merged))
    np.testing.assert_array_equal(*means)
    assert (merged.updates, merged.shares, merged.examined) == (whole.updates, whole.shares, whole.examined)


def test_a_rule_that_keeps_every_update_cannot_merge(checked):
    with pytest.raises(NotImplementedError, match="Median"):
        summed(checked, "a", "median").merge(summed(checked, "b", "median"))
