import sys

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from onnx import numpy_helper
from torch import nn

from fleetlearn.backbones import sources
from fleetlearn.backbones.frozen import session_for
from fleetlearn.backbones.resnet import ResNet18
from fleetlearn.backbones.trained import TorchBackbone
from fleetlearn.model_file import load_model
from fleetlearn.models import backbone
from fleetlearn.models.freezing import freeze
from fleetlearn.models.network import Network, initial_encoder, with_feature_maps
from fleetlearn.samples import ArraySamples
from fleetlearn.training.train import LocalState, train_round
from fleetlink.config.model_spec import PartSpec
from fleetlink.errors import UserError
from fleetlink.weights.frozen import split_frozen
from hw_tests.datasets import load_digits
from tests.support import backbones, toy
from tests.support.backbones import ROAD, Stages, WithAdapter, exported, pyramid

STAGES, WITH_ADAPTER = (f'backbone = "{backbones.__name__}:{name}"' for name in ("Stages", "WithAdapter"))
FRAMES = np.random.default_rng(0).integers(0, 256, (4, 32, 48, 3), np.uint8)


def model_of(folder, *lines):
    (folder / "model.toml").write_text(pyramid(*lines) + ROAD)
    return with_feature_maps(load_model(str(folder / "model.toml"), 0))


def misses(part, module, frames):
    """For each map, the size of the graph's error as a share of the map's spread."""
    found = session_for(backbone.source_graph(part).content).run(None, {"x": frames})
    expected = TorchBackbone(module, *part.normalisation).eval()(
        torch.tensor(frames).permute(0, 3, 1, 2) / 255
    )
    pairs = zip(found, (each.detach().numpy() for each in expected), strict=True)
    return [np.median(((a - b) ** 2).mean((0, 2, 3)) / (b.var((0, 2, 3)) + 1e-9)) ** 0.5 for a, b in pairs]


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "most"),
    [
        (sources.DEFAULT, [0.2, 0.2, 0.3, 0.3]),
        ("timm/mobilenetv4_conv_small.e2400_r224_in1k", [0.1, 0.15, 0.4, 0.6]),
    ],
)
def test_one_from_the_hub_is_close_to_float_in_8_bits_and_the_same_each_time(name, most):
    digits = load_digits()["digits"][0].x
    frames = digits[:192].reshape(2, 3, 4, 8, 8, 8).transpose(0, 2, 4, 3, 5, 1).reshape(2, 32, 64, 3)
    frames = (frames // 2 + 64).repeat(4, 1).repeat(4, 2)
    module, part = sources.named_network(name), PartSpec("pyramid", backbone=name)
    module.load_state_dict(safetensors.torch.load_file(sources.download(name)), strict=False)
    assert max(misses(PartSpec("pyramid", backbone=name, int8=False), module, frames)) < 1e-3
    assert np.less(misses(part, module, frames), most).all()

    graph = backbone.frozen_graph(part)
    backbone._standardised_graph.cache_clear()
    assert backbone.frozen_graph(part) == graph
    stored = map(numpy_helper.to_array, onnx.load_from_string(graph.content).graph.initializer)
    largest = max(np.abs(each.astype(int)).max() for each in stored if each.dtype == np.int8)
    assert 2 * 255 * largest < 2**15  # or an x86 without VNNI would saturate


@pytest.mark.long
def test_a_named_backbone_takes_its_weights_from_a_file_without_the_hub(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    name = 'backbone = "timm/ResNet18.a1_in1k"'
    with pytest.raises(UserError, match=r'cannot be fetched.*weights = "model.safetensors"'):
        model_of(tmp_path, name)
    safetensors.torch.save_file((module := ResNet18()).state_dict(), tmp_path / "w.safetensors")
    part = model_of(tmp_path, name, 'weights = "w.safetensors"').encoder["camera"]
    assert max(misses(part, module, FRAMES)) < 1e-3
    with pytest.raises(UserError, match=r"has no tensor conv_stem\.weight"):
        model_of(tmp_path, 'weights = "w.safetensors"')


def test_an_onnx_file_may_have_its_weights_beside_it(tmp_path):
    network = exported(module := Stages(), torch.zeros(1, 3, 32, 48))
    (tmp_path / "nets").mkdir()
    onnx.save(network, tmp_path / "nets/Net.ONNX", "protobuf", save_as_external_data=True, size_threshold=0)
    part = model_of(tmp_path, 'backbone = "nets/Net.ONNX"').encoder["camera"]
    assert max(misses(part, module, FRAMES)) < 1e-3


def test_a_torch_backbone_with_nothing_to_train_becomes_a_graph(tmp_path):
    torch.save((module := Stages()).state_dict(), tmp_path / "w.pt")
    model = model_of(tmp_path, STAGES, 'weights = "w.pt"', 'frozen = ["*"]')
    assert max(misses(model.encoder["camera"], module, FRAMES)) < 1e-3
    layout, version, _ = split_frozen(*initial_encoder(model))
    assert layout.frozen.size == sum(t.numel() for t in module.state_dict().values() if t.ndim)
    assert not any("backbone" in name for name in layout.tensors(version))


def test_only_the_adapters_learn_and_travel(tmp_path):
    torch.save(stored := Stages().state_dict(), tmp_path / "w.pt")
    model = model_of(tmp_path, WITH_ADAPTER, 'weights = "w.pt"', "strict = false", 'trained = ["*.adapter"]')
    job = toy.job(model, steps=2, batch_size=2)
    samples = ArraySamples(FRAMES, (FRAMES[..., 0] > 127).astype(np.uint8))
    result, _ = train_round(job, LocalState(), {"road": samples}, 0)
    before, sent = job.layout.tensors(job.encoder), job.layout.tensors(result.parts)
    of_backbone = {name.removeprefix("camera.backbone.module.") for name in sent if "backbone" in name}
    assert of_backbone == {
        key for key, each in WithAdapter().state_dict().items() if "adapter" in key and each.ndim
    }
    for key in ("late.adapter.0.weight", "late.adapter.1.running_mean"):
        assert not np.array_equal(*(each[f"camera.backbone.module.{key}"] for each in (before, sent)))
    held = toy.network_for(model).built["camera"].pretrained.state_dict()
    assert all(torch.equal(held[key], stored[key]) for key in stored)


@pytest.mark.parametrize(
    ("keys", "trained"),
    [
        ({"frozen": ("early", "*.bias")}, {"late.0.weight", "late.1.weight"}),
        ({"trained": ("*.0.bias",)}, {"early.0.bias", "late.0.bias"}),
    ],
)
def test_patterns_hold_for_a_plain_encoder(keys, trained):
    layout = Network(toy.with_camera(toy.WithStatistics, **keys)).layout
    assert layout.parts["camera"].shapes.keys() == {f"camera.{key}" for key in trained}
    assert "camera.early.1.running_mean" in layout.parts["camera.frozen"].shapes
    assert ("camera.statistics" in layout.parts) == ("frozen" in keys)


def test_a_batch_norm_that_the_backbone_froze_itself_stands_still():
    module = nn.Sequential(nn.BatchNorm2d(3).requires_grad_(False), nn.BatchNorm2d(3))
    assert freeze(module, PartSpec("pyramid", backbone="my:Backbone")) == [module[0]]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (['backbone = "facebook/dinov2-small"'], "torch.onnx.export"),
        (['backbone = "gone.onnx"'], "there is no file"),
        (['backbone = "text.onnx"'], "cannot be read as an ONNX"),
        (['backbone = "text.onnx"', 'weights = "w.pt"'], "Leave out weights"),
        (['weights = "text.safetensors"'], "not a whole safetensors file"),
        (['frozen = ["blocks"]'], "frozen needs a backbone that is package.file:Class"),
        (['backbone = "torch.nn:Flatten"'], "must give a feature map"),
        ([STAGES, 'trained = ["*lora*"]'], r"no layer '\*lora\*' to train. The module has: stem"),
        ([STAGES, 'trained = ["late"]', 'frozen = ["stem"]'], "either frozen or trained"),
        ([WITH_ADAPTER, 'weights = "w.pt"'], "only the 18 of 24 tensors that fit, set strict = false"),
        ([STAGES, 'weights = "other.pt"', "strict = false"], "Nothing in it fits"),
        ([STAGES, 'branches = {later = "segmentaton"}'], "segmentaton"),
    ],
)
def test_a_mistake_in_the_model_file_is_named(lines, cause, tmp_path):
    for name in ("text.onnx", "text.safetensors"):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1")
    torch.save(Stages().state_dict(), tmp_path / "w.pt")
    torch.save({"stem.0.weight": torch.ones(2)}, tmp_path / "other.pt")
    with pytest.raises(UserError, match=cause):
        initial_encoder(model_of(tmp_path, *lines))


def test_a_lone_regression_does_not_decay_the_backbone(tmp_path):
    def trained(keys):
        (tmp_path / "m.toml").write_text(pyramid(STAGES) + f'[tasks.angle]\nkind = "regression"\n{keys}')
        job = toy.job(with_feature_maps(load_model(str(tmp_path / "m.toml"), 0)), steps=1, optimizer="muon")
        samples = {"angle": ArraySamples(FRAMES, np.float32([[0], [1], [2], [3]]))}
        return train_round(job, LocalState(), samples, 0)[0].parts

    usual, without = trained(""), trained("weight_decay = 0")
    assert {name for name in usual if not np.array_equal(usual[name], without[name])} == {
        "camera.branch.angle"
    }
