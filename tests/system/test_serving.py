"""The operator's commands, followed through real processes to what `Predictor` answers."""

import json
import signal
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner

from agent import Predictor
from agent.cli import main as vehicle_agent
from agent.samples.store.sample_store import SampleStore
from epc_server.cli import main as epc_server
from fleetlearn.model_file import load_model
from hw_tests.datasets import load_digits, subset
from hw_tests.local_fleet import LocalFleet

pytestmark = pytest.mark.long

MODEL = """
[encoder.camera]
shape = [8, 8, 1]
options = {{ widths = [16], features = 32 }}

[tasks.digits]
shape = [8, 8]
augment = false
classes = {classes}
"""
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
CARS = ("a", "b", "no-data")
LAST = 8


class Trial:
    def __init__(self, local, test):
        self.local, self.test = local, test

    def operator(self, command, *arguments):
        words = [command, str(self.local.fleet.path), *map(str, arguments)]
        result = CliRunner().invoke(epc_server, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def on(self, car, *arguments):
        words = [*arguments, "--home", str(self.local.units[car].path)]
        return CliRunner().invoke(vehicle_agent, words, catch_exceptions=False).output

    def model(self, car):
        with Predictor(self.local.units[car].path, "digits") as predictor:
            return predictor.model

    def answers(self, car):
        return self.model(car).predict(self.test.x)

    def accuracy(self, car):
        names = np.char.lower(self.model(car).classes)[self.answers(car).argmax(1)]
        return np.mean(names == np.array(NAMES)[self.test.y])

    def serves(self, rounds):
        """By `Predictor` and by both statuses."""

        def agreed():
            epc = self.local.epc_status()["vehicles"]
            told = ((car, each) for car in rounds for each in (epc[car], self.local.car_status(car)))
            return all(each["served"].get("digits", {}).get("round") == rounds[car] for car, each in told)

        self.local.wait_until(agreed, f"the cars to serve {rounds}")
        assert {car: self.model(car).round for car in rounds} == rounds

    def comes_to_rest(self, round):
        def scored():
            cars = self.local.epc_status()["vehicles"]
            return all(cars[car]["scored_round"] == round for car in "ab")

        self.local.wait_until(scored, f"the scores of round {round}")


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """The tests go on from each other, since a fleet takes a while to start."""
    folder, (train, test) = tmp_path_factory.mktemp("serving"), load_digits()["digits"]
    (folder / "model.toml").write_text(MODEL.format(classes=json.dumps(NAMES)))
    with LocalFleet(folder, load_model(str(folder / "model.toml"), seed=0)) as local:
        for index, car in enumerate(CARS):
            unit = local.add_car(
                car, {"digits": subset(train, np.arange(index, 674, 2))} if index < 2 else {}
            )
            with closing(SampleStore(unit.samples)) as store:
                store.add("digits", unit.model().tasks["digits"], [test], test=True)
            local.start_car(car, {"v2v.link": "off"})
        local.start_epc({"rounds.min_interval_s": 1, "rounds.stop_at": LAST, "dashboard.enabled": False})
        trial = Trial(local, test)
        trial.comes_to_rest(LAST)
        yield trial


def test_a_car_without_data_serves_what_the_fleet_vouches_for(trial):
    trial.local.wait_until(lambda: trial.local.epc_status()["vouched"].get("digits"), "a verdict")
    trial.local.wait_until(lambda: trial.model("no-data").round >= LAST - 2, "the last verdicts")
    assert trial.local.car_status("no-data")["served"]["digits"]["why"] == "vouched"
    assert min(map(trial.accuracy, CARS)) > 0.85
    assert "the fleet vouches for round" in trial.operator("status")


def test_a_release_reaches_the_cars_that_it_names_until_auto(trial):
    good = trial.model("a").round
    trial.operator("release", 1, "--car", "a", "--car", "no-data")
    trial.serves({"a": 1, "no-data": 1})
    np.testing.assert_array_equal(trial.answers("a"), trial.answers("no-data"))
    assert trial.accuracy("a") < trial.accuracy("b")
    assert "serves digits round 1" in trial.operator("status") and "released" in trial.on("a", "status")
    trial.operator("release", 2)
    trial.operator("release", "AUTO", "--car", "a")
    trial.serves({"a": good, "b": 2, "no-data": 2})
    trial.operator("release", "auto")
    trial.local.wait_until(lambda: min(map(trial.accuracy, CARS)) > 0.85, "the good models to return")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["99"], "no round 99"), (["1", "--car", "z"], "no car named 'z'"), (["x"], "neither")],
)
def test_a_wrong_release_is_explained(trial, arguments, message):
    result = CliRunner().invoke(epc_server, ["release", str(trial.local.fleet.path), *arguments])
    assert result.exit_code and message in result.output


def test_a_damaged_file_is_mended_without_a_new_version(trial):
    path = trial.local.units["no-data"].models / "digits.onnx"
    good = path.read_bytes()
    path.write_bytes(good[:500])
    trial.local.wait_until(lambda: path.read_bytes() == good, "the file to be mended")


def test_inserting_and_respelling_classes_keeps_the_answers(trial):
    file = trial.local.folder / "model.toml"
    file.write_text(MODEL.format(classes=json.dumps(["blank", "Zero", *NAMES[:0:-1]])))
    assert "change their numbers" in trial.operator("update-model", file)
    trial.local.wait_until(
        lambda: all(trial.model(car).classes[0] == "blank" for car in CARS), "the new list"
    )
    unit = trial.local.units["a"]
    trial.local.wait_until(lambda: "blank" in unit.model().tasks["digits"].classes, "the unit's model file")
    assert min(map(trial.accuracy, CARS)) > 0.85
    assert json.loads(trial.on("a", "evaluate", "--json"))["accuracy"] == pytest.approx(trial.accuracy("a"))


def test_a_new_trial_is_scored_while_the_old_one_serves_on(trial):
    before = {car: trial.answers(car) for car in CARS}
    trial.operator("new-trial", "--set", "training.learning_rate=0.00001")
    trial.comes_to_rest(2 * LAST + 1)
    status = trial.local.epc_status()
    assert (
        status["scores"]["digits"]["round"] == 2 * LAST + 1 and status["scores"]["digits"]["accuracy"] < 0.5
    )
    assert status["vehicles"]["a"]["served"]["digits"]["why"] == "earlier_trial"
    for car in CARS:
        np.testing.assert_array_equal(trial.answers(car), before[car])
    scored = json.loads(trial.on("no-data", "evaluate", "--newest", "--json"))
    assert (scored["trial"], scored["newest"]["trial"]) == (0, 1)
    assert scored["newest"]["accuracy"] < 0.5 < 0.85 < scored["accuracy"]
    assert "model_refused" in trial.local.output_file("a").read_text()


def test_a_rollback_outranks_scores_and_leaves_a_finished_fleet_stopped(trial):
    trial.local.stop("b", signal.SIGKILL)
    assert "stays paused" in trial.operator("rollback", LAST + 2)
    trial.local.start("b")
    trial.serves(dict.fromkeys(CARS, 2 * LAST + 2))
    assert max(map(trial.accuracy, CARS)) < 0.5
    assert trial.local.epc_status()["paused"]
