"""The user's own rule and optimiser, as docs/methods.md shows them."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from epc_server.cli import main as epc_server
from epc_server.core.aggregation import try_out
from fleetlink.config.fleet import Aggregation
from fleetlink.errors import UserError
from fleetlink.protocol.jobs import TrainResult
from hw_tests.datasets import DIGITS_MODEL
from tests.support.road import Road, policy

PAGE = Path(__file__).parents[3] / "docs/methods.md"
MISTAKES = """
class Short(FedAdagrad):
    def step(self, update, state):
        return update[1:], {}

class Unfinished(Rule):
    pass
"""


@pytest.fixture(autouse=True)
def my_methods(tmp_path, monkeypatch):
    (tmp_path / "my_methods.py").write_text(
        re.search(r"```python\n(.*?)```", PAGE.read_text(), re.S)[1] + MISTAKES
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_methods", None)


def test_the_documented_classes_run_a_fleet_and_their_state_survives_a_restart():
    def train(name, job):
        return TrainResult({"camera": job.encoder["camera"] + np.float32(0.04 if name == "far" else 0.01)})

    own = {"rule": "my_methods:RootOfSize", "optimizer": "my_methods:FedAdagrad", "clip_ratio": 0}
    road = Road({"aggregation": own, "rounds.min_vehicles": 5}, train=train)
    try_out(road.policy.settings.aggregation)
    road.train_s = dict.fromkeys("abcd", 9)  # so that the cluster is there for the first update
    for name in "abcd":
        road.add(name)
    road.add("far", 1000)
    road.run_to_round(1)
    road.stop("epc")
    road.start("epc")
    road.run_to_round(2)
    mean = (2 * 0.01 + 0.04) / 3
    expected = 1 + sum(0.01 * mean / (rounds**0.5 * mean + 0.001) for rounds in (1, 2))
    assert road["a"].replica.encoder["camera"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("key", "name", "cause"),
    [
        ("rule", "nowhere:Rule", "add its folder to PYTHONPATH"),
        ("rule", "my_methods:Missing", "has no attribute 'Missing'"),
        ("rule", "my_methods:FedAdagrad", "not a subclass of epc_server.rules.Rule"),
        ("rule", "my_methods:Unfinished", "abstract"),
        ("optimizer", "my_methods:Short", "an array of 3 finite ones"),
    ],
)
def test_a_mistake_in_them_is_named(key, name, cause):
    with pytest.raises(UserError, match=f"aggregation.{key} = '{name}'.*{cause}"):
        try_out(Aggregation(**{key: name}))


def test_the_epc_does_not_start_with_a_class_that_is_missing(tmp_path):
    fleet = str(tmp_path / "fleet")
    assert CliRunner().invoke(epc_server, ["init", fleet, "--model", str(DIGITS_MODEL)]).exit_code == 0
    result = CliRunner().invoke(epc_server, ["start", fleet, "--set", "aggregation.optimizer=nowhere:Adam"])
    assert result.exit_code == 1 and "No module named 'nowhere'" in result.output


def test_built_in_names_are_forgiven_their_spelling_and_others_are_refused():
    assert policy({"aggregation.rule": " Trimmed-Mean"}).settings.aggregation.rule == "trimmed_mean"
    with pytest.raises(UserError, match="'adam' is not one of fedavg, momentum, fedadam"):
        policy({"aggregation.optimizer": "adam"})
