"""Learning without the EPC, on a road where each car's training adds a step in a direction of its own."""

from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from ch_daemon.mix import mean_offline_delta
from epc_server.core.commands import Restart
from fleetlink.errors import UserError
from fleetlink.protocol.jobs import TrainResult
from fleetlink.protocol.messages import OfflineParcel
from fleetlink.weights.codec import Quantised, decode_parts, exact, norm
from fleetlink.weights.layout import Layout, Part
from tests.support.road import Road, policy

NAMES = "abcd"
SHARE = 500
LAYOUT = Layout({"camera": Part("weights", {"camera.weight": (len(NAMES) * SHARE,)})})
STEP = 0.01


def own_direction(name, job):
    step = np.repeat([name == each for each in NAMES], SHARE) * np.float32(STEP)
    return TrainResult({"camera": job.encoder["camera"] + step})


def steps_in(values):
    """How many of each car's steps are in them."""
    return dict(zip(NAMES, (values.reshape(-1, SHARE).mean(1) / STEP).tolist(), strict=True))


def delta(road, name):
    return steps_in(road[name].offline.delta.parts.get("camera", np.zeros(len(NAMES) * SHARE)))


def cut_off(places, mode="cluster", **settings):
    road = Road(
        {"no_coverage.mode": mode, "no_coverage.round_s": 10, **settings}, LAYOUT, train=own_direction
    )
    for name, east_m in places.items():
        road.add(name, east_m)
    road.run_to_round(2)
    for name in places:
        road.disconnect(name)
    return road


@pytest.mark.parametrize("codec", ["compact", "float32"])
def test_a_cluster_averages_what_its_cars_learn_and_a_car_carries_it_to_the_next(codec):
    road = cut_off({"a": 0, "b": 10, "c": 2000, "d": 2010}, codec=codec)
    road.run(68)
    assert road["a"].offline.delta.rounds == 6
    for name in "ab":
        assert delta(road, name) == pytest.approx({"a": 3, "b": 3, "c": 0, "d": 0}, abs=1)
    road.place("a", 2020)
    road.run(25)
    assert road["a"].election.head in "cd"
    assert delta(road, "d")["b"] == pytest.approx(1, abs=0.4)  # b and d have never met
    assert delta(road, "b")["d"] == 0


@pytest.mark.parametrize(("mode", "own_steps"), [("wait", 0), ("alone", 4)])
def test_in_the_other_modes_nothing_is_averaged(mode, own_steps):
    road = cut_off({"a": 0, "b": 10}, mode)
    road.run(48)
    assert delta(road, "a") == pytest.approx({"a": own_steps, "b": 0, "c": 0, "d": 0}, abs=1e-3)


def test_nobody_leaves_the_line_while_one_car_of_the_cluster_reaches_the_epc():
    road = cut_off({"a": 0, "b": 10, "c": 20}, **{"rounds.min_vehicles": 3})
    road.connect(next(name for name, role in road.roles().items() if role != "CH"))
    road.run(60)
    assert not road.events("trained_cut_off")


def test_an_epc_that_is_silent_behind_a_working_broker_counts_as_out_of_reach():
    road = cut_off({"a": 0, "b": 10})
    road.stop("epc")
    road.connect("a")
    road.connect("b")
    road.run(60)
    assert delta(road, "a")["b"] > 1


def test_back_in_coverage_each_car_sends_its_clipped_drift_once_even_after_a_power_cut():
    road = cut_off(
        {"a": 0, "b": 10, "c": 2000},
        codec="float32",
        **{"aggregation.optimizer": "fedavg", "rounds.min_vehicles": 3},
    )
    road.run(105)
    road.stop("c")
    road.start("c")
    assert road["c"].offline.delta.rounds == 10
    road.connect("a")
    road.connect("b")
    road.run_to_round(3)
    before = road["epc"].replica.encoder["camera"]
    clip = road["epc"].replica.version.clip["camera"]
    road.run_to_round(4)
    assert sorted((each["node"], each["base"]) for each in road.events("drift_sent")) == [
        (n, 3) for n in "abc"
    ]
    # a and b each send half of a's direction and half of b's, and c its own, all as long as the clip.
    long = clip / (STEP * SHARE**0.5) / 3
    expected = {"a": 2**0.5 * long, "b": 2**0.5 * long, "c": long, "d": 0}
    assert steps_in(road["epc"].replica.encoder["camera"] - before) == pytest.approx(expected, abs=0.05)
    road.run_to_round(6)
    assert sorted(road.counted()) == [(name, base) for name in "abc" for base in range(6)]
    assert len(road.hashes()) == 1
    assert not any("delta" in road.stored[name] for name in "abc")


@pytest.mark.parametrize("meanwhile", ["rollback", "new trial", "many rounds"])
def test_a_drift_that_the_fleet_has_left_behind_is_dropped(meanwhile):
    road = cut_off({"a": 0, "b": 10, "c": 2000}, **{"rounds.max_age": 2, "rounds.deadline_s": 10})
    road.connect("a")
    road.connect("b")
    road.run(25 if meanwhile != "many rounds" else 90)
    if meanwhile != "many rounds":
        step = 0 if meanwhile == "rollback" else 5
        road.tell("epc", Restart(road["epc"].replica.encoder, step, meanwhile == "new trial"))
    assert road["c"].offline.delta.rounds
    road.connect("c")
    road.run(8)
    assert [each["node"] for each in road.events("drift_dropped")] == ["c"]
    assert not road.events("drift_sent") and road["c"].learner.has_trained


@pytest.mark.parametrize("seed", range(4))
def test_through_power_cuts_and_patchy_coverage_no_update_counts_twice_and_all_rejoin(seed):
    road, random = cut_off({name: 10 * index for index, name in enumerate(NAMES)}), Random(seed)
    road.loss = 0.1
    for _ in range(25):
        name = random.choice(NAMES)
        match random.choice(["reboot", "move", "move", "coverage"]):
            case "reboot":
                road.stop(name)
                road.start(name)
                road.disconnect(name)
            case "move":
                road.place(name, random.choice([0, 2000]))
            case "coverage" if name not in road.subscriptions:
                road.connect(name)
                road.run(random.uniform(0, 8))
                road.disconnect(name)
        road.run(random.uniform(0, 15))
    for name in NAMES:
        road.connect(name)
    road.run_to_round(road["epc"].replica.version.number + 3)
    assert road.events("drift_mixed") and road.events("drift_sent")
    assert len(road.counted()) == len(set(road.counted())) and len(road.hashes()) == 1
    assert not any(road[name].offline.delta.rounds for name in NAMES)


def test_a_car_in_a_garage_stops():
    road = cut_off({"a": 0, "b": 2000}, **{"no_coverage.max_rounds": 3})
    road.run(100)
    assert len(road.events("trained_cut_off", node="a")) == 3


def test_drifts_cross_a_lossy_link_and_other_clusters_do_not_collect_them():
    road = cut_off({"a": 0, "b": 10})
    road.add("c", 20, heading_deg=270)
    road.run(3)
    road.disconnect("c")
    road.loss = 0.15
    road.run(120)
    assert delta(road, "b")["a"] > 2
    assert delta(road, "c")["a"] == 0 and not road["c"].drops.totals


def test_a_mean_weighs_by_rounds_cuts_what_is_too_long_and_leaves_out_what_is_damaged():
    version = replace(cut_off({"a": 0, "b": 10})["epc"].replica.version, clip={"camera": 100.0})
    ones = np.ones(len(NAMES) * SHARE, np.float32)

    def mean_with(rounds, coded):
        offers = {b"1" * 12: OfflineParcel(version.sha256, rounds, {"camera": coded})}
        offers[b"2" * 12] = OfflineParcel(version.sha256, 9, {"camera": Quantised(1.0, b"", b"junk")})
        mean = mean_offline_delta(({"camera": ones}, 1), offers, version, LAYOUT, "float32")
        assert mean.answers == (b"1" * 12,)
        return decode_parts(mean.parts, LAYOUT)["camera"]

    assert mean_with(3, exact(5 * ones)) == pytest.approx(4 * ones)
    assert norm(2 * mean_with(1, exact(1000 * ones)) - ones) == pytest.approx(100, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"topology": "flat"}, "needs clusters"),
        ({"aggregation.rule": "paper"}, "needs updates to be clipped"),
        ({"aggregation.clip_ratio": 0}, "needs updates to be clipped"),
    ],
)
def test_what_cannot_work_with_it_is_refused(settings, reason):
    with pytest.raises(UserError, match=reason):
        policy({"no_coverage.mode": "cluster", **settings})
