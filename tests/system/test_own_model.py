"""A user's large encoder through real processes, and the example's model file."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner
from onnx.numpy_helper import to_array

from agent import Predictor
from agent.samples import Batch
from epc_server.admin.models import build_model
from epc_server.cli import main
from fleetlearn.model_file import load_model
from hw_tests.local_fleet import LocalFleet
from tests.support import toy
from tests.support.resnet import ResNet18

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
RESNET = """
[encoder.camera]
module = "tests.support.resnet:ResNet18"
weights = "pretrained.safetensors"
frozen = {frozen}

[tasks.road]
classes = ["dry", "wet"]

[policy.training]
steps = 1
batch_size = 4
"""


def _weights(file):
    return {tensor.name: to_array(tensor) for tensor in onnx.load(file).graph.initializer}


@pytest.mark.parametrize("frozen", [[], ["stem", "layer1", "layer2", "layer3"]], ids=["whole", "frozen"])
def test_a_pretrained_resnet_18_goes_round_a_fleet(frozen, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    torch.manual_seed(0)
    pretrained = ResNet18().state_dict()
    safetensors.torch.save_file(pretrained, tmp_path / "pretrained.safetensors")
    (tmp_path / "resnet.toml").write_text(RESNET.format(frozen=frozen))
    x = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)

    with LocalFleet(tmp_path, load_model(str(tmp_path / "resnet.toml"), 0)) as fleet:
        unit = fleet.add_car("a", {"road": Batch(x, np.arange(8) % 2, np.arange(8))})
        fleet.start_epc({"rounds.min_vehicles": 1, "rounds.min_interval_s": 0, "rounds.stop_at": 1})
        fleet.start_car("a")
        with Predictor(unit.path, "road") as predictor:
            fleet.wait_until(lambda: predictor.round == 1, "round 1 to be served", within_s=400)
            assert predictor.predict(x).sum(1) == pytest.approx(1, abs=1e-5)
        assert fleet.agreed_round() == 1

    files = list(unit.models.glob("frozen-*"))
    assert len(files) == bool(frozen)
    if frozen:
        stem = pretrained["stem.0.0.weight"].numpy().tobytes()[:64]
        assert stem in files[0].read_bytes()
        for folder in (unit.path, fleet.fleet.path):
            assert not any(stem in file.read_bytes() for file in folder.glob("state.db*"))

    served = _weights(unit.models / "road.onnx")
    assert sum(values.size for values in served.values()) > 11_000_000
    for name, first in pretrained.items():
        if name.endswith(("0.weight", "running_mean")):
            assert np.array_equal(served[f"encoder.{name}"], first) == (name.partition(".")[0] in frozen), (
                name
            )


def test_the_examples_model_builds(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/own_model")
    layout, _ = build_model(load_model(str(ROOT / "examples/own_model/model.toml"), 0), tmp_path)
    assert set(layout.parts) == {"camera", "camera.statistics", "chassis"}
    assert {path.stem for path in tmp_path.iterdir()} == {"digit", "braking", "safe-gap"}


def test_a_task_is_added_to_a_running_fleet_and_the_encoder_stays(tmp_path):
    file, road = tmp_path / "model.toml", '[tasks.road]\nshape = [8, 8]\nclasses = ["a", "b", "c"]\n'
    file.write_text(road + "[policy.training]\nsteps = 1\n")
    bars = toy.bars(20)

    with LocalFleet(tmp_path, load_model(str(file), 3)) as fleet:
        update = ["update-model", str(fleet.fleet.path), str(file)]
        unit = fleet.add_car("a", {"road": Batch(bars.x, bars.y, np.arange(20))})
        fleet.start_epc({"rounds.min_vehicles": 1, "rounds.min_interval_s": 1})
        fleet.start_car("a")
        learned = fleet.wait_until(lambda: fleet.epc_status()["round"], "a first round")

        file.write_text(road + "[encoder.camera]\nshape = [16, 16, 3]\n")
        assert "another seed or [encoder]" in CliRunner().invoke(main, update).output
        file.write_text(road + road.replace("road", "weather"))
        assert CliRunner().invoke(main, update).output == "Added weather.\n"
        fleet.wait_until((unit.models / "weather.onnx").exists, "the new task to be served")
        fleet.wait_until(lambda: "weather" in unit.model().tasks, "the unit to take samples for it")

    assert Predictor(unit.path, "weather").round >= learned
    assert Predictor(unit.path, "road").trained and not Predictor(unit.path, "weather").trained
    name = "encoder.project.weight"
    first, served = (_weights(folder / "weather.onnx")[name] for folder in (fleet.fleet.models, unit.models))
    assert not np.array_equal(served, first)
