"""Cars that are slow, absent or doubled, and an EPC that has forgotten, under default settings."""

import numpy as np
import pytest
from msgspec.structs import replace

from agent.core.settings import V2V, VehicleSettings
from epc_server.core.commands import SetPolicy
from epc_server.core.epc import Epc
from epc_server.core.roster import STRANGER_PROBLEM, TWIN_PROBLEM, sound_scores
from fleetlink.protocol.events import Conditions
from fleetlink.protocol.messages import Report
from fleetlink.protocol.serving import Score
from fleetlink.wire import pack, stored_under, unpack
from tests.support import cars
from tests.support.cars import cluster, counted, lone_cars


def test_the_round_closes_on_time_without_a_slow_car_whose_update_counts_once_later():
    road = lone_cars()
    road.run_to_round(1)
    road.train_s["c"] = 70
    road.run_to_round(5)
    slow_base = road.events("update_trained", node="c", seconds=70.01)[0]["base"]
    [late] = road.events("update_counted", vehicle="c", base=slow_base)
    assert late["round"] > slow_base + 1
    assert max(line["seconds"] for line in road.events("round")) <= 61


def test_the_round_closes_without_a_dead_member_and_its_update_counts_when_it_returns():
    road = cluster()
    road.run_to_round(1)
    road.run(5, until=lambda: road.events("update_trained", node="c", base=1))
    road.stop("c")
    road.run_to_round(2, within_s=62)
    assert counted(road, 1) == ["a", "b"]
    road.start("c")
    road.run_to_round(4)
    assert counted(road, 1) == ["a", "b", "c"]


@pytest.mark.parametrize("names", ["", "a"])
def test_one_car_left_on_overnight_makes_no_version_and_the_epc_says_what_it_waits_for(names):
    road = lone_cars(names)
    road.run(3600)
    assert road["epc"].replica.version.number == 0
    assert unpack(road.stored["epc"]["waiting_for"], list[str]) == [
        f"updates from at least 2 cars (rounds.min_vehicles); {len(names)} so far"
    ]


def test_a_head_without_data_says_so_and_relays_for_the_others():
    road = cluster()
    road.tell("a", Conditions(has_data=False))
    road.run_to_round(3)
    assert counted(road, 2) == ["b", "c"]
    assert "add-data" in road["a"].status(road.now_s)["waiting_for"][0]


@pytest.mark.parametrize("unit", [{}, cars.NO_MODEM], ids=["cellular", "v2v"])
@pytest.mark.parametrize(("away", "whole"), [(3, False), (70, True)])
def test_a_car_that_was_away_catches_up_from_a_few_deltas_or_one_copy(unit, away, whole):
    road = lone_cars(settings={"rounds.min_interval_s": 1})
    road.add("late", settings=unit)
    road.stop("late")
    road.run_to_round(away)
    road.tell("epc", SetPolicy(replace(road.policy, paused=True)))
    road.cars["c"][1] = VehicleSettings(V2V("udp://lo:1"))
    road.start("c")
    road.start("late")
    road.run_to_round(away, within_s=30)
    adopted = road.events("version_adopted", node="late")
    assert [line["whole"] for line in adopted] == ([True] if whole else [False] * away)
    assert len(road.hashes()) == 1


def test_a_car_fetches_a_policy_that_it_missed_however_fast_versions_come():
    road = lone_cars(settings={"rounds.min_interval_s": 0.3})
    road.train_s = dict.fromkeys("abc", 0.1)
    road.run_to_round(3)
    wanted = road.subscriptions["a"]
    road.subscriptions["a"] = set()  # the one message is lost, and the connection stays
    road.tell("epc", SetPolicy(replace(road.policy, revoked=("z",))))
    road.subscriptions["a"] = wanted
    road.run(10)
    assert road["a"].replica.policy.revoked == ("z",)


def test_cars_follow_an_epc_that_was_restored_from_a_backup_and_revocations_hold():
    road = cluster("bcd")
    road.run_to_round(2)
    backup, restored = dict(road.stored["epc"]), road["epc"].replica.version.sha256
    road.tell("epc", SetPolicy(replace(road.policy, revoked=("d",))))
    road.stop("d")
    road.run_to_round(6)
    road.stored["epc"] = backup
    road.start("epc")
    road.run_to_round(7)
    assert road.hashes() == {restored}
    road.run_to_round(9)
    assert len(road.hashes()) == 1 and not road.events("version_refused")
    assert {core.replica.policy.revoked for core in road.cores.values()} == {("d",)}


def test_a_car_that_the_backup_does_not_know_is_told_so():
    road = lone_cars("ab")
    backup = dict(road.stored["epc"])
    road.add("new")
    road.stored["epc"] = backup
    road.start("epc")
    road.run_to_round(2)
    assert f"the operator: {STRANGER_PROBLEM}" in road["new"].status(road.now_s)["waiting_for"]
    assert [line["vehicle"] for line in road.events("vehicle_problem")] == ["new"]


def test_two_units_with_one_identity_are_named_at_both_ends_and_count_once():
    road = lone_cars()
    disks = [road.stored["c"], dict(road.stored["c"])]
    for turn in range(8):  # the broker lets in one at a time
        road.stored["c"] = disks[turn % 2]
        road.start("c")
        road.run(4)
    assert road["epc"].roster.account("c").problem == TWIN_PROBLEM
    assert f"the operator: {TWIN_PROBLEM}" in road["c"].status(road.now_s)["waiting_for"]
    assert len(road.counted()) == len(set(road.counted()))


def test_scores_that_are_not_numbers_never_reach_the_status():
    road = lone_cars("a")
    road.run(5)
    scores = {"a": Score(1, np.nan), "b": Score(1, None, np.inf), "c": Score(1, 7.0), "d": Score(1, 0.5)}
    report = replace(unpack(road.stored["epc"]["report/a"], Report), scores=scores)
    assert list(sound_scores(unpack(pack(report), Report))) == ["d"]


def test_old_versions_are_pruned_to_their_size_and_the_first_is_kept():
    road = lone_cars("ab", {"rounds.min_interval_s": 1})
    road.cores["epc"] = Epc(road.keys, road.policy, road.stored["epc"], history_bytes=5 * 4 * cars.SIZE)
    road.connect("epc")
    road.run_to_round(10)
    assert [int(number) for number, _ in stored_under(road.stored["epc"], "history/")] == [0, 6, 7, 8, 9, 10]
