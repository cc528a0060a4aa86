"""Whole rounds, through the real cores, codec, frames and transfers."""

import numpy as np
import pytest

from epc_server.core.commands import Restart, SetPolicy
from fleetlink.protocol.jobs import TrainResult
from fleetlink.protocol.serving import Score
from fleetlink.transport.pacing import air_time_s
from fleetlink.weights.layout import Layout, Part
from tests.support.road import Road, policy, random_step

EXACT = {"codec": "float32", "aggregation.optimizer": "fedavg", "aggregation.clip_ratio": 0}
SMALL = Layout({"camera": Part("weights", {"camera.weight": (30, 30)})})
CLUSTERS = {"a": ["a", "b", "c"], "d": ["d", "e"], "lone": ["lone"]}


def three_clusters(settings, **options):
    """Round 0's updates leave before any election, so it is round 1 that has clusters."""
    road = Road({"rounds.min_interval_s": 20, **settings}, **options)
    for index, names in enumerate(CLUSTERS.values()):
        for name in names:
            road.add(name, 5000 * index)
    return road


def second_round(settings):
    trained = {}

    def train(name, job):
        result = random_step(name, job)
        trained[name, job.round] = result.parts["camera"].astype(np.float64)
        return result

    road = three_clusters(settings, layout=SMALL, train=train)
    road.run_to_round(2)
    assert {line["head"] for line in road.events("update_counted", base=1)} == set(CLUSTERS)
    assert len(road.hashes()) == 1
    return road["epc"].replica.encoder["camera"], [
        [trained[name, 1] for name in each] for each in CLUSTERS.values()
    ]


def test_an_exact_round_equals_algorithms_2_and_3():
    encoder, clusters = second_round({"codec": "float32", "aggregation.rule": "paper"})
    cluster_encoders = [sum(members) / len(members) for members in clusters]
    np.testing.assert_allclose(encoder, sum(cluster_encoders) / len(cluster_encoders), rtol=0, atol=2e-7)


def test_by_default_each_car_weighs_the_same_however_they_cluster():
    encoder, clusters = second_round(EXACT)
    cars = [car for members in clusters for car in members]
    np.testing.assert_allclose(encoder, sum(cars) / len(cars), rtol=0, atol=2e-7)


def adding(steps):
    """A trainer that adds a constant to the named parts."""
    return lambda name, job: TrainResult(
        {part: job.encoder[part] + step for part, step in steps[name].items()}
    )


def test_parts_are_averaged_over_the_cars_that_trained_them():
    kinds = {
        "camera": "weights",
        "motion": "weights",
        "idle": "weights",
        "stats": "statistics",
        "ice": "frozen",
    }
    layout = Layout({name: Part(kind, {f"{name}.w": (50,)}) for name, kind in kinds.items()})
    steps = {"a": {"camera": 0.25, "stats": 2}, "b": {"camera": 0.75, "motion": 0.125, "stats": 4}}
    road = Road(
        {**EXACT, "aggregation.optimizer": "momentum", "aggregation.momentum": 0.5},
        layout,
        train=adding(steps),
    )
    road.add("a")
    road.add("b")
    road.run_to_round(2)
    values = {name: set(part.tolist()) for name, part in road["b"].replica.encoder.items()}
    # Two steps with momentum make 2.5; statistics are plain values, and take none. One car takes half a step.
    assert values == {"camera": {2.25}, "motion": {1.15625}, "idle": {1}, "stats": {7}, "ice": {1}}


def test_a_fleet_whose_cars_are_all_behind_settles():
    """Each car trains all the way to the best encoder, which is 2. With full momentum the swings grow."""

    def train(_name, job):
        return TrainResult({"camera": np.full_like(job.encoder["camera"], 2)})

    settings = {
        **EXACT,
        "aggregation.optimizer": "momentum",
        "rounds.min_interval_s": 0,
        "rounds.quorum": 0.5,
    }
    road = Road(settings, SMALL, train=train)
    for index, name in enumerate("abcd"):
        road.train_s[name] = 10
        road.add(name, 5000 * index)
        road.run(5 * (index == 1))
    road.run_to_round(40)
    np.testing.assert_allclose(road["epc"].replica.encoder["camera"], 2, atol=0.05)


def test_a_thin_round_takes_a_small_step_and_a_late_update_counts_less():
    steps = {"a": {"camera": 0.5}, "b": {"camera": 0.5}, "slow": {"camera": 2.0}}
    road = Road({**EXACT, "rounds.deadline_s": 30, "rounds.quorum": 1}, SMALL, train=adding(steps))
    road.train_s["slow"] = 35
    for index, name in enumerate(steps):
        road.add(name, 5000 * index)
    road.run_to_round(1)
    assert road.now_s == pytest.approx(30, abs=1.5)
    first = 1 + (0.5 + 0.5) / 3
    np.testing.assert_allclose(road["epc"].replica.encoder["camera"], first, rtol=1e-6)
    road.run_to_round(2)
    np.testing.assert_allclose(
        road["epc"].replica.encoder["camera"], first + (0.5 + 0.5 + 2 / 2**0.5) / 3, rtol=1e-6
    )


def test_compact_updates_are_small_and_add_up_to_the_exact_ones():
    def steady(name, job):
        step = np.random.default_rng(list(name.encode())).normal(0, 0.01, job.encoder["camera"].size)
        return TrainResult({"camera": job.encoder["camera"] + step.astype("f4")})

    moved = {}
    for codec in ("compact", "float32"):
        road = three_clusters(
            {**EXACT, "codec": codec, "rounds.min_interval_s": 0}, layout=SMALL, train=steady
        )
        road.run_to_round(40, within_s=1000)
        moved[codec] = road["epc"].replica.encoder["camera"] - 1
        assert len(road.hashes()) == 1
    assert np.linalg.norm(moved["compact"] - moved["float32"]) < 0.2 * np.linalg.norm(moved["float32"])
    road = three_clusters({})
    road.run_to_round(5)
    assert (
        max(line["bytes"] for line in road.events("update_trained"))
        < road["epc"].replica.layout.whole_bytes / 35
    )


def test_members_use_no_cellular_link_for_updates_or_versions():
    road = three_clusters({})
    road.add("no-modem", settings={"uplink.enabled": False})
    road.run_to_round(3)
    assert {line["node"] for line in road.events("contribution_sent", base=2)} == set(CLUSTERS)
    by_radio = {line["node"] for line in road.events("version_adopted", round=3, via="v2v")}
    assert by_radio == {"b", "c", "e", "no-modem"}
    assert all(sender != "no-modem" for sender, _ in road.published)
    assert road["epc"].roster.account("no-modem").updates_counted == 3
    assert len(road.hashes()) == 1


def test_transfers_keep_the_duty_limit_and_are_repaired():
    road = three_clusters({})
    road.add("no-modem", settings={"uplink.enabled": False})
    road.loss = 0.2
    road.run_to_round(6)
    assert len(road.counted()) == len(set(road.counted())) >= 6 * 7 - 2
    assert len(road.hashes()) == 1
    sent = [(at_s, len(effect.frame)) for at_s, name, effect in road.frames if name == "a"]
    assert max(size for _, size in sent) <= 1400
    for (at_s, size), (next_s, _) in zip(sent, sent[1:], strict=False):  # noqa: RUF007
        assert next_s - at_s >= max(0.025, air_time_s(size) / 0.03) - 1e-9


def test_a_member_uses_its_modem_for_what_v2v_cannot_carry_in_time():
    road = Road({"codec": "float32"})
    for name in "ab":
        road.add(name, settings={"v2v.patience_s": 4})
    road.run_to_round(3)
    assert road.roles() == {"a": "CH", "b": "a"}
    assert road.events("update_counted", vehicle="b", base=2)[0]["head"] == "b"
    assert road.events("version_adopted", node="b", round=3)[0]["via"] == "cellular"


@pytest.mark.parametrize("name", ["epc", "a", "b"])
@pytest.mark.parametrize("after_s", [0.5, 1.2, 1.4, 5])
def test_a_restart_in_the_middle_of_a_round_loses_no_update(name, after_s):
    road = three_clusters({"rounds.quorum": 1})
    road.run_to_round(1)
    road.run(after_s)
    road.stop(name)
    road.start(name)
    road.run_to_round(4)
    assert sorted(each for each in road.counted() if each[1] < 3) == sorted(
        (car, base) for car in road.cars for base in range(3)
    )
    assert len(road.hashes()) == 1


def test_learning_stops_at_a_round_count_and_goes_on_when_it_is_raised():
    road = three_clusters({"rounds.stop_at": 2})
    road.run(70)
    assert {core.replica.version.number for core in road.cores.values()} == {2}
    assert len(road.events("update_trained")) == len(road.counted()) == 12
    road.tell("epc", SetPolicy(policy({"rounds.stop_at": 3})))
    road.run(70)
    assert {core.replica.version.number for core in road.cores.values()} == {3}


def test_learning_stops_at_convergence_and_not_on_a_short_plateau():
    def train(name, job):
        accuracy = 0.5 if job.round < 10 else 0.7
        return TrainResult(random_step(name, job).parts, {"signs": Score(10, accuracy)})

    settings = {"rounds.stop_at_convergence": True, "rounds.min_interval_s": 1}
    road = three_clusters(settings, layout=SMALL, train=train)
    while not road.events("converged") and road.now_s < 600:
        road.run(10)
    road.run(10)
    [converged] = road.events("converged")
    assert 39 <= converged["round"] == road["epc"].replica.version.number - 1 <= 41
    assert all(core.replica.policy.paused for core in road.cores.values())


def test_a_rollback_reaches_every_car_under_a_higher_number():
    road = three_clusters({}, layout=SMALL)
    road.add("no-modem", settings={"uplink.enabled": False})
    road.run_to_round(1)
    earlier, [earlier_hash] = road["epc"].replica.encoder, road.hashes()
    road.run_to_round(3)
    road.tell("epc", Restart(earlier, step=1))
    road.run_to_round(4)
    assert road.hashes() == {earlier_hash}
    road.run_to_round(5)
    assert {line["base"] for line in road.events("update_counted", round=5)} == {4}


def test_a_rounds_acknowledgements_are_spread_out_and_all_arrive(monkeypatch):
    monkeypatch.setattr("epc_server.core.replies.ACKNOWLEDGE_AT_ONCE", 2)
    road = Road({"topology": "flat", "rounds.stop_at": 1}, SMALL)
    for name in "abcde":
        road.add(name)

    def unacknowledged():
        return sum(bool(road[name].head.forwarder.sent) for name in road.cars)

    road.run_to_round(1)
    road.run(0.01)
    assert unacknowledged() == 3
    road.run(0.2)
    assert unacknowledged() == 0
