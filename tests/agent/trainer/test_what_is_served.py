"""Real training behind the real cores, judged by what each car's model answers."""

import os

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from agent.trainer.inputs import JobInputs
from agent.trainer.jobs import CarState, run_job
from epc_server.cli import main
from epc_server.core.commands import Restart, SetPolicy
from epc_server.folder.fleet import Fleet
from fleetlearn.model_file import load_model
from fleetlearn.models.network import initial_encoder, network_for
from fleetlearn.samples import ArraySamples
from fleetlearn.training.evaluate import evaluate
from fleetlink.protocol.effects import Train
from fleetlink.protocol.events import Conditions, Moved, Trained
from hw_tests.datasets import load_digits
from tests.support.road import Road

TRAIN, TEST = load_digits()["digits"]
ENCODER = "[encoder.camera]\nshape = [8, 8, 1]\noptions = {widths = [16], features = 32}\n"
DIGITS = f"[tasks.digits]\nshape = [8, 8]\naugment = false\nclasses = {list('0123456789')}\n"
WEATHER = '[tasks.weather]\nshape = [8, 8]\nclasses = ["dry", "wet"]\n'


class LearningRoad(Road):
    """`a` and `b` have digits and hold none out, so nobody can judge. `idle` has no data."""

    def __init__(self, folder):
        (folder / "model.toml").write_text(ENCODER + DIGITS + WEATHER)
        model = load_model(str(folder / "model.toml"), 0)
        self.samples = {
            name: {"digits": ArraySamples(TRAIN.x[i::2], TRAIN.y[i::2])} for i, name in enumerate("ab")
        }
        self.samples["idle"] = {}
        self.states = dict.fromkeys(self.samples, CarState())
        super().__init__({"rounds.stop_at": 5}, *initial_encoder(model), model)
        for name in self.samples:
            self.add(name, settings={"v2v.link": "off"})
        self.run(90)

    def tell(self, name, event):
        if isinstance(event, Moved):  # the first thing that a car is told
            super().tell(name, Conditions(bool(self.samples[name]), tasks=frozenset(self.samples[name])))
        super().tell(name, event)

    def carry_out(self, name, effect):
        if not isinstance(effect, Train):
            return super().carry_out(name, effect)
        inputs = JobInputs(self.samples[name], {}, len(self.log), os.urandom)
        result, self.states[name] = run_job(effect.job, self.states[name], inputs)
        self._later(1.0, name, Trained(result))

    def accuracies(self):
        network, test = network_for(self.policy.model), ArraySamples(TEST.x, TEST.y)
        served = (state.served("digits").weights for state in self.states.values())
        return [evaluate(network, "digits", weights, test).accuracy for weights in served]


@pytest.fixture
def road(tmp_path):
    return LearningRoad(tmp_path)


def test_a_task_that_no_car_has_trained_does_not_pass_for_trained(road):
    for name in road.samples:
        served = road[name].serving.served
        assert (served["digits"].round, served["digits"].trained) == (5, True)
        assert (served["weather"].why, served["weather"].trained) == ("untrained", False)


def test_a_rollback_forgets_the_tasks_that_were_learnt_since(road):
    road.tell("epc", Restart(road["epc"].replica.encoder, step=5, learnt=("weather",)))
    road.run(10)
    assert {task: each.trained for task, each in road["idle"].serving.served.items()} == {
        "digits": False,
        "weather": True,
    }


@pytest.mark.parametrize("recorded", [True, False], ids=["with its seed", "as release 0.1 signed it"])
def test_a_new_trials_policy_does_not_give_its_anchors_to_the_old_version(road, recorded):
    before = road.accuracies()
    if not recorded:
        for core in road.cores.values():
            core.replica._encoders.version = replace(core.replica.version, seed=None)
    model = replace(road.policy.model, seed=1)
    road.tell("epc", SetPolicy(replace(road.policy, model=model, paused=True)))
    road.run(10)
    assert road["idle"].replica.policy.model.seed == 1
    road.tell("epc", Restart(initial_encoder(model)[1], 0, new_trial=True))
    road.run(30)
    assert road["idle"].replica.version.seed == 1
    assert road.accuracies() == before and min(before) > 0.8


def test_a_task_that_returns_keeps_its_classes_outputs(tmp_path):
    file, fleet = tmp_path / "model.toml", tmp_path / "fleet"

    def epc_server(text, *arguments):
        file.write_text(ENCODER + text)
        result = CliRunner().invoke(main, [*map(str, arguments)])
        assert result.exit_code == 0, result.output

    epc_server(DIGITS + WEATHER, "init", fleet, "--model", file)
    epc_server(DIGITS, "update-model", fleet, file)
    epc_server(DIGITS + WEATHER.replace('"dry"', '"snow", "dry"'), "update-model", fleet, file)
    assert Fleet(fleet).model().tasks["weather"].decoder_classes == ("dry", "wet", "snow")
