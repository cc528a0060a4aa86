"""Stored state that is damaged or out of date, and what ends with a lineage."""

import numpy as np
import pytest

from epc_server.core.commands import Restart, SetPolicy
from fleetlink.errors import Refused
from fleetlink.protocol.jobs import TrainResult
from fleetlink.protocol.messages import Report
from fleetlink.weights.layout import Layout, Part
from fleetlink.wire import unpack
from tests.agent.core.test_privacy import a_unit_of_epsilon_a_round
from tests.support import cars
from tests.support.cars import NO_MODEM, cluster, lone_cars
from tests.support.road import Road, policy, random_step


def flip(stored, key="checkpoint/encoder", at=-9):
    damaged = bytearray(stored[key])
    damaged[at] ^= 1
    stored[key] = bytes(damaged)


def restore(road, name, backup):
    road.stop(name)
    road.stored[name] = dict(backup)
    road.start(name)


@pytest.mark.parametrize("new_trial", [False, True])
def test_nothing_of_an_ended_lineage_moves_the_encoder(new_trial):
    road = cluster()
    road.run_to_round(3)
    road.run(2)  # an update to round 3 is under way
    road.train = lambda name, job: TrainResult(dict(job.encoder))
    first = {"camera": np.ones(cars.SIZE, "f4")}
    road.tell("epc", Restart(first, 0, new_trial))
    road.run_to_round(7)
    np.testing.assert_array_equal(road["epc"].replica.encoder["camera"], first["camera"])
    assert not road.events("contribution_refused") and not road["a"].head.forwarder.refusal


@pytest.mark.parametrize("name", ["a", "b", "epc"], ids=["head", "member without a modem", "EPC"])
@pytest.mark.parametrize("key", ["checkpoint/encoder", "delta/0000000000000002"])
def test_a_flipped_bit_in_the_stored_encoder_is_mended(name, key):
    road = cluster()
    road.run_to_round(3)
    road.tell("epc", SetPolicy(policy(cars.DEFAULTS, paused=True)))
    road.policy = policy(cars.DEFAULTS, paused=True)
    road.run(5)
    road.stop(name)
    flip(road.stored[name], key)
    road.start(name)
    assert road.events("encoder_mended" if name == "epc" else "encoder_damaged", node=name)
    road.run(60, until=lambda: not road[name].replica.damaged)
    road.stop(name)
    road.start(name)
    assert road.hashes() == {road["epc"].replica.version.sha256} and not road[name].replica.damaged


def test_damage_to_layers_that_never_travel_is_named_at_both_ends():
    layout = Layout({"camera": Part("weights", {"w": (50,)}), "ice": Part("frozen", {"i": (50,)})})
    road = lone_cars(layout=layout)
    road.run_to_round(1)
    for name in ("c", "epc"):
        road.stop(name)
        flip(road.stored[name])
        if name == "c":
            road.start(name)
            road.run(60)
    assert "frozen layers are damaged" in str(unpack(road.stored["epc"]["report/c"], Report).waiting_for)
    with pytest.raises(Refused, match="does not match its signed hash"):
        road.start("epc")


@pytest.mark.parametrize("name", "ab", ids=["with a modem", "without"])
def test_a_restored_unit_is_heard_on_v2v_again(name):
    road = cluster()
    backup = dict(road.stored[name])
    for round in (1, 2):
        road.run_to_round(round)
        road.stop(name)
        road.start(name)
    road.run_to_round(3)
    restore(road, name, backup)
    road.run_to_round(6)
    assert road.roles() == {"a": "CH", "b": "a", "c": "a"} and cars.counted(road, 5) == ["a", "b", "c"]
    assert not road["epc"].roster.account(name).problem


@pytest.mark.parametrize("more", [{}, NO_MODEM], ids=["with a modem", "without"])
def test_a_restored_private_unit_gets_back_what_it_has_spent(more):
    road = Road(cars.DEFAULTS, layout=cars.SMALL, train=a_unit_of_epsilon_a_round)
    for name in "abc":
        road.add(name, settings={"privacy.epsilon": 5} | more if name == "c" else {})
    backup = dict(road.stored["c"])
    road.run_to_round(3)
    road.run(8)
    spent = road["c"].privacy.spent
    restore(road, "c", backup)
    assert "what privacy this unit has spent" in str(road["c"].status(road.now_s)["waiting_for"])
    road.run(100, until=lambda: road.events("privacy_recovered"))
    assert road["c"].privacy.spent == spent and spent.rounds >= 3
    road.run_to_round(12)
    assert len(road.events("update_trained", node="c")) == 5


def test_a_unit_restored_to_a_time_without_privacy_stops_training():
    road = Road(cars.DEFAULTS, layout=cars.SMALL, train=a_unit_of_epsilon_a_round)
    for name in "abc":
        road.add(name, settings={"privacy.epsilon": 5} if name == "c" else {})
    backup = dict(road.stored["c"])
    road.run_to_round(2)
    road.cars["c"][1] = road.cars["a"][1]
    restore(road, "c", backup)
    road.run_to_round(4)
    assert "has trained privately" in str(road["c"].status(road.now_s)["waiting_for"])
    assert not road.events("update_counted", vehicle="c", base=3)


def test_a_car_whose_training_fails_still_publishes_each_version():
    def train(name, job):
        return TrainResult(problem="diverged") if name == "c" else random_step(name, job)

    road = lone_cars(train=train)
    road.run_to_round(3)
    road.run(5)
    assert road["c"].learner.progress.scored_round == 3 and road["c"].learner.problem == "diverged"


def test_stored_positions_go_when_sharing_is_turned_off():
    road = lone_cars(settings={"share_positions": True})
    road.run(5)
    road.stop("c")
    assert unpack(road.stored["epc"]["report/c"], Report).position
    road.tell("epc", SetPolicy(policy(cars.DEFAULTS)))
    road.run(2)
    assert not any(unpack(road.stored["epc"][f"report/{name}"], Report).position for name in "abc")
