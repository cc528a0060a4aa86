"""The choice of a head by its link's life, and of members by their tasks."""

import math

import pytest

from agent.core.clustering.link_life import link_life_s
from agent.core.clustering.membership import choose_members, tasks_if_a_member_is_spare
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.protocol.events import Conditions
from fleetlink.protocol.geo import Fix, moved
from tests.support.road import Road

HERE = Fix(44.49, 179.9999, 10, 90)


@pytest.mark.parametrize(
    ("east_m", "north_m", "speed_mps", "heading_deg", "life_s"),
    [
        (100, 0, 20, 90, 20),  # pulls away
        (100, 0, 0, None, 40),  # parked: we pass it first
        (0, 180, 10, 270, 12),  # oncoming, on a parallel road
        (0, 0, 10, 0, 300 / math.hypot(10, 10)),
        (400, 0, 5, 90, 0),
        (100, 0, 10, 90, math.inf),
        (100, 0, None, None, math.inf),
    ],
)
def test_a_links_life(east_m, north_m, speed_mps, heading_deg, life_s):
    other = moved(HERE, east_m, north_m)._replace(speed_mps=speed_mps, heading_deg=heading_deg)
    assert link_life_s(HERE, other, 300) == pytest.approx(life_s, rel=1e-3)


@pytest.mark.parametrize(("by_link_life", "head"), [(False, "a"), (True, "c")])
def test_a_head_that_stays_is_preferred_to_a_steadier_one_that_leaves(by_link_life, head):
    road = Road()
    for name, east_m, speed_mps in [("a", 250, 35), ("b", 260, 35), ("c", -250, 40), ("d", -260, 40)]:
        road.add(name, east_m, speed_mps)
    road.run(15)
    road.add("new", 0, 5, settings={"clustering.by_link_life": by_link_life})
    road.run(10)
    assert road.roles()["new"] == head


@pytest.mark.parametrize(("by_link_life", "head"), [(False, "a"), (True, "b")])
def test_an_update_takes_the_modem_when_its_head_is_about_to_leave(by_link_life, head):
    road = Road()
    road.add("a")
    road.add("b", 10, settings={"clustering.by_link_life": by_link_life})
    road.run_to_round(1)
    road.run(5)
    road.place("b", 290, 30)
    road.run_to_round(3)
    assert road.roles()["b"] == "a"
    assert road.events("update_sent", node="b", base=2)[0]["head"] == head


def test_choosing_members():
    assert choose_members(0, dict.fromkeys("abc", 0), {"c"}, 2) == ["c", "a"]
    assert choose_members(1, {"a": 1, "b": 2, "new": 4}, {"a", "b"}, 2) == ["b", "new"]
    assert choose_members(1, {"a": 2, "b": 4, "new": 8}, {"a", "b"}, 2) == ["a", "b"]
    assert tasks_if_a_member_is_spare(1, {"a": 1, "b": 2}) == 3
    assert tasks_if_a_member_is_spare(1, {"a": 2, "b": 4}) == 0


@pytest.mark.parametrize(("by_tasks", "members"), [(False, {"b", "c"}), (True, {"b", "lanes"})])
def test_a_full_head_makes_room_for_a_task_that_it_lacks(by_tasks, members):
    task = TaskSpec(classes=("x", "y"))
    road = Road(model=ModelSpec("two", {"signs": task, "lanes": task}))
    for name in ("a", "b", "c", "signs", "lanes"):
        road.add(name, settings={"clustering.by_tasks": by_tasks, "clustering.max_members": 2})
        road.tell(name, Conditions(tasks=frozenset(["lanes" if name == "lanes" else "signs"])))
        road.run(0 if name in "ab" else 12)
    road.run(30)
    assert set(road["a"].election.members) == members
    assert len(road.counted()) == len(set(road.counted())) > 20
