"""`epc-server export --task`, against what a car serves."""

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy

from agent import Predictor
from agent.serving.inference import ServedModel
from epc_server.cli import main
from epc_server.core import vouching
from fleetlearn.model_file import load_model
from fleetlearn.onnx.whole import with_backbone
from fleetlink.wire import pack
from hw_tests.local_fleet import LocalFleet
from tests.support import blocks

MORE = """
[tasks.kind]
classes = ["a", "b"]

[tasks.grey]
kind = "regression"
shape = [40, 32]

[tasks.own]
kind = "regression"
decoder = "linear"
"""


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    local = blocks.fleet(tmp_path_factory.mktemp("fleet"), MORE)
    local.add_car("car")
    return local


def export(local, *arguments):
    return blocks.run(main, "export", local.fleet.path, *arguments)


def check_against_the_car(local, task, out):
    result = export(local, "--task", task.upper(), "--out", out)
    assert result.exit_code == 0 and "not trained yet" in result.output
    onnx.checker.check_model(out, full_check=True)
    served = Predictor(local.units["car"].path, task).model
    x = np.random.default_rng(0).integers(0, 256, (3, *served.shape), np.uint8)
    [outputs] = onnxruntime.InferenceSession(out, providers=["CPUExecutionProvider"]).run(None, {"x": x})
    np.testing.assert_allclose(outputs, served.outputs(x), atol=1e-4)
    assert (ServedModel(out).classes, ServedModel(out).trained) == (served.classes, False)


@pytest.mark.parametrize("task", [*blocks.TASKS, "kind", "grey"])
def test_a_pyramids_task_is_one_file_that_answers_as_the_car_does(local, task, tmp_path):
    check_against_the_car(local, task, tmp_path / "whole.onnx")


def test_so_is_a_task_without_a_backbone(tmp_path):
    local = LocalFleet(tmp_path, load_model("vision", 0))
    local.add_car("car")
    check_against_the_car(local, "gtsrb", tmp_path / "whole.onnx")


@pytest.mark.parametrize("opset", [13, 18])
def test_a_backbone_may_have_another_opset(local, opset):
    models = local.fleet.models
    [graph] = safetensors.numpy.load_file(next(models.glob("frozen-*"))).values()
    backbone = onnx.load_from_string(graph.tobytes())
    backbone.opset_import[0].version = opset
    whole = with_backbone(onnx.load(models / "side.onnx"), backbone.SerializeToString(), (32, 48, 3))
    session, x = onnxruntime.InferenceSession(whole.SerializeToString()), blocks.frames(2)
    np.testing.assert_allclose(
        session.run(None, {"x": x})[0], ServedModel(models / "side.onnx").predict(x), atol=1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "name", "cause"),
    [
        (["--task=own"], "x.onnx", "its own decoder"),
        (["--task=lanes"], "x.onnx", "It has: ground, things"),
        (["--task=side"], "x.safetensors", "must end in .onnx"),
        (["--task=side", "--round=7"], "x.onnx", "no round 7"),
        ([], "x.onnx", "Add --task"),
    ],
)
def test_what_cannot_be_exported_is_refused(local, arguments, name, cause, tmp_path):
    result = export(local, *arguments, "--out", tmp_path / name)
    assert result.exit_code == 1 and cause in result.output and not list(tmp_path.iterdir())


def test_the_fleets_own_files_are_not_overwritten(local):
    assert "another folder" in export(local, "--task=side", "--out", local.fleet.models / "side.onnx").output


def test_a_task_that_no_round_has_passed_needs_its_round_named(local, tmp_path):
    with local.fleet.store() as store:
        store.change({vouching.KEY: pack({"kind": vouching.Judgement(None, 0)})})
    try:
        assert "vouches for no round" in export(local, "--task=kind", "--out", tmp_path / "x.onnx").output
        assert export(local, "--task=kind", "--round=0", "--out", tmp_path / "x.onnx").exit_code == 0
    finally:
        with local.fleet.store() as store:
            store.change({vouching.KEY: pack({})})


def test_a_pyramids_weights_come_with_its_backbones_graph(local, tmp_path):
    assert export(local, "--out", tmp_path / "x.safetensors").exit_code == 0
    stored = safetensors.numpy.load_file(tmp_path / "x.safetensors")
    assert onnx.load_from_string(stored["camera.backbone"].tobytes()).graph.input[0].name == "x"
    assert any(name.startswith("camera.sides.") for name in stored)
