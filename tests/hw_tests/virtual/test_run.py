"""Whole runs, on a recorded road so that they need no SUMO."""

import json
import os
import signal

import numpy as np
import pytest
from click.testing import CliRunner

from fleetlink.errors import UserError
from hw_tests.cli import main
from hw_tests.scenario import load_scenario
from hw_tests.virtual import runner
from hw_tests.virtual.fleet_run import FleetRun
from hw_tests.virtual.plan import make_plan
from tests.support.traces import cars_in_a_line

QUICK = ["vehicles=4", "rounds=3", "epc.training.steps=3", "curve_samples=100"]


@pytest.fixture(scope="module")
def road(tmp_path_factory):
    """Four cars in a line, 30 m apart."""
    path = tmp_path_factory.mktemp("road") / "line.xml"
    cars_in_a_line(path, cars=4, seconds=900)
    return f"mobility={path}"


def run(out, *settings, workers=0, restart=False):
    plan, dealt = make_plan("test", load_scenario("convoy", [*QUICK, *settings]))
    return runner.run(plan, dealt, out, workers, lambda _: None, restart)


def events(out, event, **fields):
    lines = map(json.loads, (out / "events.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == event and fields.items() <= line.items()]


def command(out, *settings):
    options = [word for setting in (*QUICK, "train=false", *settings) for word in ("--set", setting)]
    return CliRunner().invoke(main, ["run", "convoy", "--out", str(out), *options])


def interrupt_at(monkeypatch, *moments_s):
    advance = FleetRun.advance

    def advance_and_interrupt(self):
        advance(self)
        if self.clock.now_s in moments_s:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(FleetRun, "advance", advance_and_interrupt)


@pytest.fixture(scope="module")
def reference(road, tmp_path_factory):
    out = tmp_path_factory.mktemp("reference")
    return out, run(out, road)


def test_a_fleet_clusters_learns_and_ends_on_one_encoder(reference):
    out, summary = reference
    assert summary == json.loads((out / "summary.json").read_text())
    assert (summary["rounds"], summary["cars_behind"]) == (3, 0)
    assert summary["encoder_sha256"] == events(out, "round")[-1]["sha256"]
    assert summary["updates"]["trained"] == summary["updates"]["counted"] == 12
    assert summary["clusters"]["mean_size"] > 3.5
    assert min(summary["bytes"].values()) > 10_000
    first = events(out, "test", round=0, task="digits")[0]
    assert summary["tasks"]["digits"]["all_class"] > first["all_class"] + 0.1
    assert (out / "report.html").exists()


@pytest.mark.long
def test_workers_and_interruptions_change_no_bit(reference, road, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 17, 21)  # while cars train, and while their updates are on the air
    for _ in range(2):
        with pytest.raises(runner.Interrupted):
            run(tmp_path, road)
    with (tmp_path / "events.jsonl").open("a") as log:
        log.write('{"t": 22, "written after the checkpoi')
    run(tmp_path, road, workers=2)
    assert (tmp_path / "events.jsonl").read_bytes() == (reference[0] / "events.jsonl").read_bytes()
    assert not (tmp_path / "checkpoint.pickle").exists()


def test_another_scenario_does_not_destroy_an_unfinished_run(road, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(runner.Interrupted):
        interrupt_at(patch, 5)
        run(tmp_path, road, "train=false")
    log = (tmp_path / "events.jsonl").read_bytes()
    with pytest.raises(UserError, match="--restart"):
        run(tmp_path, road, "train=false", "seed=2")
    assert (tmp_path / "events.jsonl").read_bytes() == log
    assert run(tmp_path, road, "train=false", "seed=2", restart=True)["seed"] == 2


def test_training_alone_sends_nothing_and_is_the_same_beside_a_fleet(road, tmp_path):
    alone = run(tmp_path, road, "method=alone", "rounds=2")
    beside = run(tmp_path, road, "compare_alone=true", "rounds=2")["tasks"]["digits"]
    assert (alone["rounds"], sum(alone["bytes"].values())) == (2, 0)
    assert beside["alone"]["all_class"] == alone["tasks"]["digits"]["all_class"] != beside["all_class"]


def test_the_fleet_gets_over_scheduled_faults(road, tmp_path):
    faults = """faults=[
        {kind="power_off", car="head", at_s=25, for_s=20},
        {kind="epc_restart", at_round=4},
        {kind="tunnel", car="all", at_s=120, for_s=70},
        {kind="power_off", car="car04", at_s=0, until_round=2},
    ]"""
    summary = run(tmp_path, road, "train=false", "rounds=10", faults)
    assert (summary["rounds"], summary["cars_behind"], summary["updates"]["counted_twice"]) == (10, 0, 0)
    assert summary["clusters"]["recovery_s"]["count"] == 2
    assert summary["clusters"]["recovery_s"]["max"] <= 3
    assert events(tmp_path, "started", node="car04")[0]["t"] == events(tmp_path, "round", step=2)[0]["t"]
    assert [line["round"] for line in events(tmp_path, "started", node="epc")] == [0, 4]
    assert not [line for line in events(tmp_path, "contribution_sent") if 181 < line["t"] < 190]
    assert not [line for line in events(tmp_path, "version_adopted") if 125 < line["t"] < 190]


def test_a_car_without_a_modem_needs_its_radio(road, tmp_path):
    settings = road, "train=false", "cars.car02.unit.uplink.enabled=false", "epc.rounds.quorum=0.5"
    assert run(tmp_path, *settings)["cars_behind"] == 0
    assert events(tmp_path, "update_counted", vehicle="car02")
    assert events(tmp_path, "bytes", node="car02")[-1]["cellular_up"] == 0
    jammed = run(tmp_path, *settings, 'faults=[{kind="no_radio", car="car02", at_s=0}]')
    assert jammed["cars_behind"] == 1
    assert not events(tmp_path, "update_counted", vehicle="car02")


def test_v2v_over_mqtt_clusters_without_the_radio(road, tmp_path):
    summary = run(tmp_path, road, "train=false", "unit.v2v.link=mqtt")
    assert (summary["bytes"]["v2v"], summary["cars_behind"]) == (0, 0)
    assert summary["clusters"]["clustered_share"] > 0.5


def test_expectations_set_the_exit_status(road, tmp_path):
    assert command(tmp_path, road, 'expect=["updates.counted_twice == 0"]').exit_code == 0
    missed = command(tmp_path, road, 'expect=["rounds > 3"]')
    assert missed.exit_code == 1
    assert "expected rounds > 3, but it is 3" in missed.output


def test_a_wrong_expectation_fails_before_anything_is_written(road, tmp_path):
    result = command(tmp_path / "out", road, 'expect=["updates.countd > 3"]')
    assert result.exit_code == 1
    assert "Did you mean updates.counted?" in result.output
    assert not (tmp_path / "out").exists()


def test_a_fleet_that_cannot_go_on_ends_with_its_results_and_a_reason(road, tmp_path):
    result = command(tmp_path, road, 'faults=[{kind="power_off", car="all", at_round=1}]')
    assert result.exit_code == 1
    assert "made no version for 600 virtual seconds after round 1" in result.output
    assert json.loads((tmp_path / "summary.json").read_text())["rounds"] == 1


def test_a_convoy_elects_one_head_although_its_speeds_jitter(tmp_path):
    clusters = run(tmp_path, "train=false", "vehicles=5", "rounds=2")["clusters"]
    assert clusters["head_lifetime_s"]["count"] == 1
    assert clusters["mean_size"] > 4.5


def test_a_users_regression_is_learnt_from_each_cars_own_file(road, tmp_path):
    (tmp_path / "model.toml").write_text(
        'encoder.body = {module = "mlp", shape = [4]}\n'
        'tasks.grip = {kind = "regression", input = "signal", shape = [4], part = "body"}'
    )
    for car in (1, 2):
        x = np.random.default_rng(car).normal(size=(200, 4)).astype("f4")
        np.savez(tmp_path / f"{car}.npz", x=x, y=x.sum(axis=1))
    files = [f"cars.car{car}.data.grip={tmp_path}/{car}.npz" for car in (1, 2)]
    summary = run(tmp_path / "out", road, f"model={tmp_path}/model.toml", "epc.training.steps=20", *files)
    assert summary["tasks"]["grip"]["error"] < events(tmp_path / "out", "test", round=0)[0]["error"] / 2
    assert (summary["updates"]["trained"], summary["cars_behind"]) == (6, 0)


def test_a_car_whose_data_shifts_takes_up_the_other_cars_task(road, tmp_path):
    run(tmp_path, road, "rounds=2", 'faults=[{kind="data_shift", car="car01", like="car02", at_round=1}]')
    first, *_, last = events(tmp_path, "test", task="parity")
    assert "car01" not in first["cars"]
    assert last["cars"]["car01"] == last["cars"]["car02"]


def test_a_run_ends_only_when_a_car_without_data_has_heard_the_last_verdict(road, tmp_path):
    run(tmp_path, road, "without_data=1")
    last = events(tmp_path, "model_served", node="car04", task="digits")[-1]
    assert (last["round"], last["why"]) == (3, "vouched")
