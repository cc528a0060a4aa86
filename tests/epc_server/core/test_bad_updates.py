"""Cars that send bad updates, under the fleet's default settings."""

import numpy as np
import pytest
from msgspec.structs import replace

from agent.core.member import OwnUpdate
from epc_server.core.commands import Restart, SetPolicy
from epc_server.folder.fleet import Fleet
from epc_server.folder.status import fleet_status
from epc_server.rules import RULES
from fleetlink.io.store import StateStore
from fleetlink.protocol.jobs import TrainResult
from fleetlink.weights.codec import Exact, Quantised, exact, norm
from fleetlink.weights.layout import Layout, Part
from tests.support import cars
from tests.support.cars import SIZE, cluster, counted, lone_cars, reasons
from tests.support.road import Road, random_step

BOMB = bytes.fromhex("28b52ffde00000000000010000") + b"\x02\x00\x10\x00" * 50  # zstd that claims a terabyte
SPOILT = {
    "values are not finite": lambda update: with_values(update, np.nan),
    "values are too large": lambda update: with_values(update, 1e30),
    "wrong shape": lambda update: replace(update, parts={"camera": Exact(bytes(8))}),
    "made for another model": lambda update: replace(update, parts={"lidar": update.parts["camera"]}),
    "expands beyond": lambda update: replace(update, parts={"camera": Quantised(1.0, BOMB, BOMB)}),
    "empty": lambda update: replace(update, parts={}),
    "bad signature": lambda update: replace(update, base=Road(seed=9)["epc"].replica.signed_version),
}


def with_values(update, value):
    return replace(update, parts={"camera": exact(np.full(SIZE, value, "f4"))})


def spoil_updates(road, name, spoil):
    """Between a car's own checks and its link."""
    member = road[name].member
    road[name].learner._on_update = lambda own: member.add(
        OwnUpdate(*spoil(own.update, own.norms), own.evidence, own.tasks)
    )


def standing_out(road, folder):
    StateStore.create(Fleet(folder).state_file, road.stored["epc"])
    vehicles = fleet_status(Fleet(folder))["vehicles"]
    return [name for name, car in vehicles.items() if "far longer" in " ".join(car["problems"])]


def next_change(road):
    before = road["epc"].replica
    number, encoder = before.version.number, before.encoder
    road.run_to_round(number + 1)
    return {part: values - encoder[part] for part, values in road["epc"].replica.encoder.items()}


@pytest.mark.parametrize("reason", SPOILT)
def test_a_head_refuses_a_spoilt_update_and_the_others_count(reason):
    road = cluster()
    spoil_updates(road, "c", lambda update, norms: (SPOILT[reason](update), norms))
    road.run_to_round(2)
    assert counted(road, 1) == ["a", "b"]
    assert reason in reasons(road, "update_refused", node="a", vehicle="c")[0]
    assert reason in reasons(road, "update_rejected", node="c")[0]
    assert np.isfinite(road["epc"].replica.encoder["camera"]).all()


@pytest.mark.parametrize("reason", SPOILT)
def test_the_epc_refuses_a_lone_cars_spoilt_update_and_says_why(reason):
    road = lone_cars()
    spoil_updates(road, "c", lambda update, norms: (SPOILT[reason](update), norms))
    road.run_to_round(1)
    assert counted(road, 0) == ["a", "b"]
    refusal = road["epc"].roster.account("c").refusal
    assert reason in refusal or "its base is not" in refusal or "do not match its parts" in refusal
    assert refusal in " ".join(road["c"].status(road.now_s)["waiting_for"])


def test_infinity_is_refused_like_nan():
    road = lone_cars()
    spoil_updates(road, "c", lambda update, norms: (with_values(update, -np.inf), norms))
    road.run_to_round(1)
    assert reasons(road, "contribution_refused") == ["values are not finite"]


@pytest.mark.parametrize("claim", [np.nan, 0.0, 1e6])
def test_a_member_that_lies_about_its_norm_costs_only_its_own_update(claim):
    road = cluster()
    spoil_updates(road, "c", lambda update, _: (update, {"camera": claim}))
    road.run_to_round(2)
    assert counted(road, 1) == ["a", "b"]


@pytest.mark.parametrize("claim", [1e-20, 1e6])
def test_the_clip_follows_measured_norms_not_claimed_ones(claim):
    honest, lied_to = lone_cars(), lone_cars()
    for name in "bc":
        spoil_updates(lied_to, name, lambda update, _: (update, {"camera": claim}))
    for road in (honest, lied_to):
        road.run_to_round(1)
    assert lied_to["epc"].replica.version.clip == honest["epc"].replica.version.clip


def with_a_second_receipt():
    road = cluster()
    road.run_to_round(1)
    cars.send_up(road, "c", cars.contribution(road, cars.receipt(road, "c", head="c")))
    road.run(30, until=lambda: road.events("contribution_sent", base=1))
    return road


def test_if_the_head_also_reboots_the_mean_is_reported_as_lost_and_learning_goes_on():
    road = with_a_second_receipt()
    road.start("a")
    road.run_to_round(3)
    assert sorted(line["vehicle"] for line in road.events("update_dropped", base=1, node="a")) == [
        "a",
        "b",
        "c",
    ]
    assert counted(road, 2) == ["a", "b", "c"]


def test_a_member_with_two_receipts_costs_the_others_nothing():
    road = with_a_second_receipt()
    road.run_to_round(2)
    assert counted(road, 1) == ["a", "b", "c"]
    assert road.events("update_counted", vehicle="c", base=1)[0]["head"] == "c"
    assert reasons(road, "contribution_refused") == ["a second update to one version, from c"]


def test_a_member_that_is_revoked_while_its_update_travels_costs_the_others_nothing():
    road = cluster()
    road.run_to_round(1)
    road.run(5)
    road.tell("epc", SetPolicy(replace(road.policy, revoked=("c",))))
    road.run(120, until=lambda: road["epc"].replica.version.number == 2)
    assert counted(road, 1) == ["a", "b"]


@pytest.mark.parametrize("value", [np.nan, 1e9])
def test_a_car_that_diverges_sends_nothing_says_so_and_tries_again(value):
    sick = {"c"}

    def train(name, job):
        return TrainResult({"camera": np.full(SIZE, value, "f4")}) if name in sick else random_step(name, job)

    road = lone_cars(train=train)
    road.run_to_round(4)
    assert not road.events("contribution_sent", node="c")
    assert "diverged" in " ".join(road["c"].status(road.now_s)["waiting_for"])
    gaps_s = np.diff([line["t"] for line in road.events("training_failed")])
    assert gaps_s[-1] > 4 * gaps_s[0]
    sick.clear()
    road.run(300, until=lambda: "c" in dict(road.counted()))


@pytest.mark.parametrize("factor", [1e4, -1e4])
@pytest.mark.parametrize("fleet", [lone_cars, cluster])
def test_a_huge_or_flipped_update_has_a_bounded_pull_and_its_car_stands_out(fleet, factor, tmp_path):
    honest, road = fleet(), fleet(train=cars.times(factor, "c"))
    for _ in range(5):
        assert norm(next_change(road)["camera"]) < 3 * norm(next_change(honest)["camera"])
    assert standing_out(road, tmp_path) == ["c"]


def test_without_clipping_the_same_update_takes_the_fleet_with_it():
    honest, road = lone_cars(), lone_cars(settings={"aggregation.clip_ratio": 0}, train=cars.times(1e4, "c"))
    assert norm(next_change(road)["camera"]) > 1000 * norm(next_change(honest)["camera"])


def test_huge_running_statistics_are_bounded_too():
    def train(name, job):
        return TrainResult({"means": np.full(10, 6e4 if name == "c" else 1, "f4")})

    road = lone_cars(layout=Layout({"means": Part("statistics", {"mean": (10,)})}), train=train)
    for number in (1, 2, 3):
        road.run_to_round(number)
        assert road["epc"].replica.encoder["means"].max() < 7


def test_a_head_that_scales_its_clusters_mean_stands_out(tmp_path):
    road = lone_cars("abcd")
    for name in "cd":
        road.stop(name)
    for number in (1, 2, 3):
        receipts = [cars.receipt(road, name, head="c") for name in "cd"]
        cars.send_up(road, "c", cars.contribution(road, *receipts, value=100))
        road.run_to_round(number)
    assert standing_out(road, tmp_path) == ["c"]


@pytest.mark.parametrize("rule", ["median", "trimmed_mean"])
def test_a_robust_rule_leaves_out_the_car_that_pulls_the_other_way(rule):
    def train(name, job):
        return TrainResult({"camera": job.encoder["camera"] + np.float32(-1 if name == "e" else 0.01)})

    road = lone_cars("abcde", {"aggregation.rule": rule}, train=train)
    np.testing.assert_allclose(next_change(road)["camera"], 0.01, rtol=1e-3)


def test_senders_beyond_a_robust_rules_limit_are_told_so(monkeypatch):
    monkeypatch.setattr(RULES["median"], "max_senders", 3)
    road = lone_cars("abcd", {"aggregation.rule": "median"})
    road.train_s["d"] = 2
    road.run_to_round(1)
    assert counted(road, 0) == ["a", "b", "c"]
    assert "as many senders" in reasons(road, "update_dropped", vehicle="d")[0]


def test_a_rollback_undoes_what_bad_cars_did():
    road = lone_cars(train=cars.times(-50, "bc"))
    good = road["epc"].replica.encoder
    road.run_to_round(3)
    road.run(5)
    road.tell("epc", Restart(good, 0))
    road.run_to_round(4)
    assert road.hashes() == {cars.SMALL.sha256(good)}
    road.run_to_round(5)
    assert not counted(road, 3)


def test_a_refusal_is_forgotten_once_the_car_is_counted_as_a_member():
    road = cluster()
    cars.send_up(road, "c", cars.contribution(road, cars.receipt(road, "c", "c"), value=np.nan))
    assert road["epc"].roster.account("c").refusal
    road.run_to_round(2)
    assert not road["epc"].roster.account("c").refusal
