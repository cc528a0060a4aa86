"""`rounds.max_vehicles`: the cars take turns."""

from collections import Counter

import pytest

from fleetlink.errors import UserError
from fleetlink.protocol.turns import is_invited, next_turn
from tests.support.road import Road, policy


@pytest.mark.parametrize(("cars", "most"), [(7, 3), (100, 10), (50, 49), (3, 1)])
def test_no_car_is_invited_twice_before_every_other_has_been(cars, most):
    names, turn = [f"car{number}" for number in range(cars)], None
    counts = Counter(dict.fromkeys(names, 0))
    for _ in range(40):
        turn = next_turn(turn, names, most)
        invited = [name for name in names if is_invited(name, turn)]
        counts.update(invited)
        assert len(invited) == most and max(counts.values()) - min(counts.values()) <= 1


def capped(spacing_m):
    road = Road({"rounds.max_vehicles": 2, "rounds.deadline_s": 20})
    for index, name in enumerate("abcde"):
        road.add(name, spacing_m * index)
    return road


@pytest.mark.parametrize("spacing_m", [10, 1000])
def test_only_the_invited_train_and_nobody_waits_for_the_rest(spacing_m):
    road = capped(spacing_m)
    road.run_to_round(11)
    rounds = road.events("round")[1:]  # the first version is signed before any car is known
    assert {(each["vehicles"], each["seconds"]) for each in rounds} == {(2, 10)}
    assert Counter(name for name, base in road.counted() if base) == dict.fromkeys("abcde", 4)
    assert sum(0 < each["base"] < 11 for each in road.events("update_trained")) == 20


def test_the_turn_passes_on_when_the_invited_cars_are_switched_off():
    road = capped(1000)
    road.run_to_round(2)
    for name in "abcde":
        if is_invited(name, road["epc"].replica.version.turn):
            road.stop(name)
    road.run(35)
    assert [each["reason"] for each in road.events("reissued")] == ["too few of the invited cars answered"]
    assert road["epc"].replica.version.step == 3


def test_a_cap_that_no_round_could_meet_is_refused():
    with pytest.raises(UserError, match="no round could close"):
        policy({"rounds.max_vehicles": 1})
