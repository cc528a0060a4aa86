"""`init` and `update-model`, as a user runs them."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from agent.serving.inference import ServedModel
from epc_server.admin.costs import round_costs
from epc_server.folder.fleet import Fleet
from fleetlearn.model_file import load_model
from fleetlearn.models import backbone
from fleetlearn.tasks import Metric
from fleetlink.config.fleet import FleetSettings, Rounds
from fleetlink.weights.layout import Layout, Part
from tests.support import backbones
from tests.support.backbones import ROAD, Stages, epc_server, exported, pyramid

ANGLE = '[tasks.angle]\nkind = "regression"\n'
ENCODER = pyramid('backbone = "net.onnx"', 'branches = {signs = "Detection"}')
SIGNS = '[tasks.signs]\nkind = "detection"\nclasses = ["stop"]\n'
WEATHER = '[tasks.weather]\nclasses = ["dry", "wet"]\ndecoder = "linear"\nshare_decoder = true\n'
FRAMES = np.random.default_rng(0).integers(0, 256, (2, 32, 48, 3), np.uint8)


def run(command, folder, text):
    (folder / "model.toml").write_text(text)
    return epc_server(command, folder / "fleet", *["--model"] * (command == "init"), folder / "model.toml")


def save_network(folder):
    onnx.save(exported(Stages(), torch.zeros(1, 3, 32, 48)), folder / "net.onnx")


def found(folder):
    save_network(folder)
    result = run("init", folder, ENCODER + ROAD + WEATHER)
    assert result.exit_code == 0, result.output
    (folder / "net.onnx").unlink()
    backbone._standardised_graph.cache_clear()
    return result.output


@pytest.fixture(scope="module")
def founded(tmp_path_factory):
    found(folder := tmp_path_factory.mktemp("founded"))
    return folder


def test_a_reserved_task_comes_and_another_goes_without_the_backbones_source(tmp_path):
    assert "is frozen. Its channels: 6 at stride 4, 10 at stride 8" in found(tmp_path)
    assert "Added signs.\nRemoved road." in run("update-model", tmp_path, ENCODER + SIGNS + WEATHER).output
    assert len(ServedModel(tmp_path / "fleet/models/signs.onnx").predict(FRAMES)) == 2
    assert "Added road." in run("update-model", tmp_path, ENCODER + ROAD + SIGNS + WEATHER).output


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ENCODER + WEATHER + ROAD.replace("tasks.road", "tasks.lanes"), "no branch for a segmentation named"),
        (ENCODER + WEATHER + '[tasks.signs]\nkind = "regression"', "no branch for a regression named signs"),
        (
            ENCODER + WEATHER.replace('"wet"', '"wet", "snow"'),
            "change the size of the shared decoder of weather",
        ),
        (ENCODER + ROAD, "remove the shared decoder of weather"),
        (
            ENCODER + WEATHER + ROAD + 'decoder = "linear"\nshare_decoder = true',
            "add the shared decoder of road",
        ),
        (ENCODER.replace("net.onnx", "other.onnx") + WEATHER, "encoder.camera.backbone"),
        (ENCODER + "std = [1, 1, 1]\n" + WEATHER, "encoder.camera.std"),
    ],
)
def test_what_would_change_the_shared_layout_is_refused(founded, text, cause):
    before = Fleet(founded / "fleet").model()
    result = run("update-model", founded, text)
    assert result.exit_code and cause in result.output
    assert Fleet(founded / "fleet").model() == before


def test_another_network_under_the_same_name_is_refused(founded, tmp_path):
    save_network(tmp_path)
    (tmp_path / "model.toml").write_text(ENCODER + WEATHER)
    assert (
        "the file's content" in epc_server("update-model", founded / "fleet", tmp_path / "model.toml").output
    )


class OneAtATime(Stages):
    def forward(self, x):
        return super().forward(x.view(1, 3, 32, 48))


def test_a_backbone_with_its_batch_size_built_in_can_be_exported_whole(tmp_path):
    onnx.save(exported(OneAtATime(), torch.zeros(1, 3, 32, 48)), tmp_path / "net.onnx")
    run("init", tmp_path, ENCODER + ROAD)
    epc_server("export", tmp_path / "fleet", "--task", "road", "--out", tmp_path / "road.onnx")
    whole, served = (ServedModel(tmp_path / name) for name in ("road.onnx", "fleet/models/road.onnx"))
    assert np.array_equal(whole.predict(FRAMES), served.predict(FRAMES))


def test_init_says_what_it_loaded_and_update_model_needs_the_file_no_more(tmp_path):
    torch.save(Stages().state_dict(), tmp_path / "w.pt")
    lines = [f'backbone = "{backbones.__name__}:WithAdapter"', 'weights = "w.pt"', "strict = false"]
    text = pyramid(*lines, 'trained = ["*.adapter.0"]') + ROAD
    said = run("init", tmp_path, text).output
    assert "loaded 18 of 24 tensors" in said and "another shape: late.adapter.0.weight" in said
    assert "first values for good: late.adapter.1.weight" in said
    (tmp_path / "w.pt").unlink()
    assert "Changed road." in run("update-model", tmp_path, text.replace('"other"', '"other", "car"')).output
    assert ServedModel(tmp_path / "fleet/models/road.onnx").predict(FRAMES).shape == (2, 32, 48)


def test_more_parts_than_an_update_can_carry_are_refused(tmp_path):
    branches = ", ".join(f't{number} = "regression"' for number in range(62))
    text = pyramid(f'backbone = "{backbones.__name__}:Stages"', f"branches = {{{branches}}}") + ROAD
    assert "at most 64" in run("init", tmp_path, text).output
    assert not (tmp_path / "fleet").exists()


class Misses(Metric):
    name = "misses"

    def errors(self, outputs, y):
        return outputs.argmax(1) != y


class Summed(Misses):
    def errors(self, outputs, y):
        return [super().errors(outputs, y).sum()]


class Wordy(Misses):
    name = "misses " * 9


class NoMetric(nn.Module):
    pass


@pytest.mark.parametrize(
    ("metric", "said"),
    [("Misses", "Made"), ("Summed", "a row for each"), ("Wordy", "at most 40"), ("NoMetric", "no subclass")],
)
def test_a_metric_of_ones_own_is_tried(metric, said, tmp_path):
    text = f'[tasks.weather]\nclasses = ["dry", "wet"]\nmetric = "{__name__}:{metric}"'
    assert said in run("init", tmp_path, text).output


@pytest.mark.parametrize(
    ("weights", "settings", "warned"),
    [
        (100_000, FleetSettings(), []),
        (30_000, FleetSettings(codec="float32"), ["cellular budget"]),
        (100_000, FleetSettings(codec="float32"), ["rounds.head_wait_s", "cellular budget"]),
        (100_000, FleetSettings(Rounds(min_interval_s=600), codec="float32", topology="flat"), []),
        (100_000, FleetSettings(Rounds(deadline_s=0.5)), ["rounds.deadline_s"]),
    ],
)
def test_a_round_that_will_not_fit_is_said(weights, settings, warned):
    warnings = round_costs(Layout({"camera": Part("weights", {"w": (weights,)})}), settings)[2:]
    assert all(cause in warning for cause, warning in zip(warned, warnings, strict=True))


class IgnoringEntropy(nn.CrossEntropyLoss):
    def __init__(self):
        super().__init__(ignore_index=255)


def test_masks_take_an_ordinary_loss_and_init_finds_one_that_cannot_ignore_pixels(tmp_path):
    save_network(tmp_path)
    refused = run("init", tmp_path, f'{ENCODER}{ROAD}loss = "torch.nn:CrossEntropyLoss"')
    assert refused.exit_code == 1 and "255" in refused.output
    assert run("init", tmp_path, f'{ENCODER}{ROAD}loss = "{__name__}:IgnoringEntropy"').exit_code == 0


@pytest.mark.parametrize(
    ("more", "module"),
    [
        ("", "pyramid"),
        ("shape = [120, 160, 3]", "pyramid"),
        ("shape = [32, 32, 3]", "conv"),
        ("[tasks.digit]\nshape = [28, 28]\nclasses = ['0', '1']", "conv"),
        ("[encoder.camera]", "conv"),
    ],
)
def test_a_regression_from_frames_gets_a_pyramid_unasked(tmp_path, more, module):
    (file := tmp_path / "angle.toml").write_text(f"{ANGLE}{more}")
    assert load_model(str(file), 0).encoder["camera"].module == module


def test_a_fleet_that_learns_a_regression_with_conv_keeps_it(tmp_path):
    assert run("init", tmp_path, f"{ANGLE}[encoder.camera]").exit_code == 0
    assert run("update-model", tmp_path, f"{ANGLE}rate = 2").exit_code == 0
    model = Fleet.open(tmp_path / "fleet").model()
    assert (model.encoder["camera"].module, model.tasks["angle"].rate) == ("conv", 2)
