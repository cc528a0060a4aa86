"""The states that depend on who has been heard."""

import pytest

from epc_server.core.progress import Standing, stored_standing
from epc_server.folder.state import running_state
from tests.support.recorded_road import SMALL
from tests.support.road import Road


def car(heard_s_ago, missing=None):
    present = heard_s_ago is not None and heard_s_ago < 75
    return {"revoked": False, "heard_s_ago": heard_s_ago, "present": present, "missing": missing}


@pytest.mark.parametrize(
    ("cars", "state", "cause"),
    [
        ([], "waiting", "no car is enrolled"),
        ([car(None)], "waiting", "no car has been heard yet"),
        ([car(None), car(99)], "unreachable", "no car has been heard lately"),
        (
            [car(1), *[car(99, "off")] * 5],
            "stalled",
            "the round needs two. 1: off. 2: off. 3: off. And 2 more",
        ),
    ],
)
def test_a_fleet_that_makes_no_rounds_says_why(cars, state, cause):
    found, why = running_state(Standing("stalled"), None, False, "two", dict(enumerate(cars)))
    assert found == state and why.startswith(cause)


def test_neither_a_fleet_that_has_not_begun_nor_a_slow_one_is_stalled():
    road = Road({"rounds.deadline_s": 10}, SMALL)
    road.train_s = {"a": 30, "b": 30}
    road.add("a")
    road.run(40)
    assert stored_standing(road.stored["epc"]).pace == "waiting" and not road.events("stalled")
    road.add("b", 5000)
    road.run_to_round(1)
    road.log.clear()  # how long a round takes is known only now
    road.run_to_round(4)
    assert not road.events("stalled")
