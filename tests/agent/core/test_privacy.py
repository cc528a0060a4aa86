"""A private unit: its account, what it tells the EPC, and what it refuses."""

import dataclasses

import msgspec
import pytest
from click.testing import CliRunner

from agent.cli import main as vehicle_agent
from agent.trainer import TrainerSettings
from agent.trainer.child import Worker
from fleetlearn.model_file import load_model
from fleetlearn.privacy import private_round
from fleetlink.config.privacy import Charge, Privacy, Spent
from fleetlink.protocol.events import Conditions
from fleetlink.protocol.jobs import TrainResult
from fleetlink.protocol.messages import Report
from fleetlink.protocol.serving import Score
from fleetlink.wire import unpack
from hw_tests.datasets import DIGITS_MODEL, load_digits
from hw_tests.local_fleet import LocalFleet
from tests.support import toy
from tests.support.own_unit import make_unit
from tests.support.road import Road, random_step


def a_unit_of_epsilon_a_round(name, job):
    result = dataclasses.replace(random_step(name, job), scores={"signs": Score(123, accuracy=0.5)})
    if job.privacy is None:
        return result
    rounds = job.spent.rounds + 1
    used_up = job.privacy if rounds >= job.privacy.epsilon else None
    return dataclasses.replace(result, spent=Spent((Charge(1, 0.05, 2, rounds),), rounds, 1e-5, used_up))


def fleet(settings=None, train=a_unit_of_epsilon_a_round):
    road = Road(settings, train=train)
    for name in "abc":
        road.add(name, settings={"privacy.epsilon": 4} if name == "c" else {})
    return road


def reported(road, name):
    return unpack(road.stored["epc"][f"report/{name}"], Report)


def test_the_budget_holds_through_restarts_and_the_epc_learns_no_score():
    road = fleet()
    road.run_to_round(2)
    road.stop("c")
    road.start("c")
    road.run_to_round(7)
    assert [base for name, base in road.counted() if name == "c"] == [0, 1, 2, 3]
    assert road.events("round")[-1]["seconds"] == 10  # the EPC does not wait for it
    assert reported(road, "c").waiting_for == ("a larger privacy.epsilon: the budget is used up",)
    assert {each["vehicle"] for each in road.events("scores")} == {"a", "b"}


def test_rounds_without_the_epc_are_paid_for_too():
    road = fleet({"no_coverage.mode": "cluster"})
    road.run_to_round(1)
    for name in "abc":
        road.disconnect(name)
    road.run(120)
    assert len(road.events("trained_cut_off", node="c")) == 2 < len(road.events("trained_cut_off", node="a"))


def test_the_text_of_an_error_stays_on_the_unit():
    road = fleet(train=lambda name, job: TrainResult(problem="pixel 17 is 255"))
    road.run(10)
    assert "pixel" in str(reported(road, "a").waiting_for)
    assert reported(road, "c").waiting_for == ("the trainer to recover: see the unit's own status",)


def test_a_car_whose_tasks_give_no_private_update_is_not_waited_for():
    road = fleet()
    road.tell("c", Conditions(tasks=frozenset(["speed"])))
    road.run(5)
    assert not reported(road, "c").learning
    assert reported(road, "c").waiting_for == ("samples of a task that can be trained privately",)


def test_the_trainer_takes_fresh_entropy_and_every_sample_but_the_test_ones(tmp_path, monkeypatch):
    calls, real = [], private_round.private_round

    def spy(job, local, samples, seed, entropy, **more):
        calls.append((len(samples["bars"]), entropy))
        return real(job, local, samples, seed, entropy, **more)

    monkeypatch.setattr(private_round, "private_round", spy)
    unit = make_unit(tmp_path, bars=toy.bars(600))
    result = Worker(unit, TrainerSettings(gpu=False)).run(dataclasses.replace(toy.job(), privacy=Privacy(3)))
    assert result.parts and result.scores["bars"].samples > 0
    assert [(count, entropy.__name__) for count, entropy in calls] == [(600, "urandom")]


def test_a_loss_that_fails_on_the_cars_samples_changes_nothing_that_leaves(tmp_path):
    probe = msgspec.structs.replace(toy.LEVEL, kind="custom", decoder="linear", loss="torch.nn:BCELoss")
    model = toy.with_task("level", msgspec.structs.replace(probe, output_range=None))
    unit = make_unit(tmp_path, model, bars=toy.bars(50), level=toy.levels(600))  # targets beyond 0 to 1
    job = dataclasses.replace(toy.job(model), privacy=Privacy(3))
    result = Worker(unit, TrainerSettings(gpu=False)).run(job)
    assert result.problem is None and result.parts.keys() == {"camera"}
    assert Worker(unit, TrainerSettings(gpu=False)).run(toy.job(model)).problem


@pytest.mark.long
def test_real_units_stop_at_their_budget_and_do_not_start_again_without_it(tmp_path):
    def command(*words):
        return CliRunner().invoke(vehicle_agent, [*words, "--home", str(local.units["a"].path)])

    with LocalFleet(tmp_path, load_model(str(DIGITS_MODEL), 0)) as local:
        local.add_car("a", {"digits": load_digits()["digits"].train})
        local.start_epc({"rounds.min_interval_s": 0, "rounds.min_vehicles": 1, "dashboard.enabled": False})
        local.start_car("a", {"privacy.epsilon": 3, "privacy.rounds": 2})
        local.wait_until(lambda: local.agreed_round() == 2, "two rounds")
        assert local.car_status("a")["privacy"]["used_up"]
        assert "ε 2.99 of 3 spent in 2 rounds" in command("status").output
        local.stop("a")
        assert "ε 2.99 spent in 2 rounds" in command("status").output
        refused = command("start")
        assert refused.exit_code == 1 and "has trained privately" in refused.output
        assert local.epc_status()["vehicles"]["a"]["scores"] == {}


@pytest.mark.parametrize(
    ("model", "setting", "reason"),
    [
        ("paper", "privacy.rounds=9", "of the car's own"),
        ("vision", "clustering.by_tasks=true", "which tasks"),
    ],
)
def test_what_would_undo_the_guarantee_is_refused_at_start(tmp_path, model, setting, reason):
    unit = LocalFleet(tmp_path, load_model(model, 0)).add_car("a")
    words = ["start", "--home", str(unit.path), "--set", "privacy.epsilon=3", "--set", setting]
    result = CliRunner().invoke(vehicle_agent, words)
    assert result.exit_code == 1 and reason in result.output
