"""The rules of the paper's section II, and those added for the road."""

import pytest

from tests.support.road import Road


def convoy(*speeds_mps, **settings):
    road = Road()
    for index, (name, speed_mps) in enumerate(zip("abcdefgh", speeds_mps, strict=False)):
        road.add(name, 10 * index, speed_mps, settings=settings)
    return road


@pytest.mark.parametrize("link", ["udp://lo:1", "mqtt"])
@pytest.mark.parametrize(("speeds", "head"), [((10, 12, 20), "b"), ((30, 10, 21), "c"), ((9, 9, 9), "a")])
def test_the_lowest_mean_relative_speed_wins_and_the_name_breaks_ties(speeds, head, link):
    road = convoy(*speeds, **{"v2v.link": link})
    road.run(15)
    assert road.roles() == {name: "CH" if name == head else head for name in "abc"}
    assert [line["role"] for line in road.events("role", node=head)] == ["SE", "CH"]


@pytest.mark.parametrize("link", ["udp://lo:1", "mqtt"])
def test_cars_out_of_range_or_oncoming_stay_alone_and_still_count(link):
    road = Road()
    road.add("a", settings={"v2v.link": link})
    road.add("far", 400, settings={"v2v.link": link})
    road.add("oncoming", 20, heading_deg=270, settings={"v2v.link": link})
    road.run_to_round(2)
    assert set(road.roles().values()) == {"SE"}
    assert set(road["a"].vib.neighbours) == {"oncoming"}
    assert set(road.counted()) == {(name, base) for name in road.cars for base in (0, 1)}


def test_a_head_needs_a_modem():
    road = Road()
    road.add("a", 0, 10)
    road.add("b", 10, 12, settings={"uplink.enabled": False})
    road.add("c", 20, 20)
    road.run(15)
    assert road.roles() == {"a": "CH", "b": "a", "c": "a"}


def test_a_car_joins_the_most_stable_head():
    road = Road()
    for name, east_m, speed_mps in [("a", 0, 10), ("b", 10, 10), ("c", 400, 20), ("d", 410, 20)]:
        road.add(name, east_m, speed_mps)
    road.run(15)
    road.add("slow", 200, 11)
    road.run(15)
    road.add("fast", 200, 19)
    road.run(15)
    assert road.roles() == {"a": "CH", "b": "a", "slow": "a", "c": "CH", "d": "c", "fast": "c"}


@pytest.mark.parametrize("leave", [lambda road: road.stop("b"), lambda road: road.place("b", 2000)])
def test_members_elect_another_head_when_theirs_is_gone(leave):
    road = convoy(10, 12, 20)
    road.run(15)
    leave(road)
    road.run(3)
    assert {line["node"] for line in road.events("role", reason="head_lost")} == {"a", "c"}
    road.run(10)
    assert (road.roles()["a"], road.roles()["c"]) == ("CH", "a")


def test_a_member_that_turns_away_leaves_and_its_head_resigns():
    road = convoy(10, 10)
    road.run(15)
    road.place("b", 10, heading_deg=270)
    road.run(15)
    assert road.roles() == {"a": "SE", "b": "SE"}


def test_neighbouring_heads_merge_into_the_larger_cluster():
    road = Road()
    for name, east_m in [("a", 0), ("b", 10), ("c", 1000), ("d", 1010), ("e", 1020)]:
        road.add(name, east_m)
    road.run(15)
    assert road.roles() == {"a": "CH", "b": "a", "c": "CH", "d": "c", "e": "c"}
    road.place("a", 980)
    road.place("b", 990)
    road.run(15)
    assert road.roles() == {"a": "c", "b": "c", "c": "CH", "d": "c", "e": "c"}


def test_a_full_cluster_leaves_the_rest_to_form_their_own():
    road = convoy(*[10] * 8)
    road.run(40)
    assert sorted(len(road[name].election.members) for name in road.cars) == [0] * 6 + [1, 5]
    settled = len(road.events("role"))
    road.run(60)
    assert len(road.events("role")) == settled


def test_the_flat_topology_sends_no_frame():
    road = Road({"topology": "flat"})
    road.add("a")
    road.add("b")
    road.run_to_round(2)
    assert road.frames == []
    assert len(road.counted()) == 4
