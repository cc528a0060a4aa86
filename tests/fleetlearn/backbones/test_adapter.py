"""Whatever form a network has, its graph gives the maps that torch gives."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fleetlearn.backbones.adapter import adapt
from fleetlearn.backbones.frozen import session_for
from fleetlink.config.model_spec import PartSpec
from tests.support.backbones import Stages, exported

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 32, 48, 3), np.uint8)
PLANES = torch.from_numpy(FRAMES).permute(0, 3, 1, 2).float()
MEAN, STD = (torch.tensor(each).view(3, 1, 1) for each in PartSpec().normalisation)
IMAGES = (PLANES / 255 - MEAN) / STD
FREE = (0, 2, 3)


class Around(nn.Module):
    def __init__(self, inner, run):
        super().__init__()
        self.inner, self.run = inner, run

    def forward(self, x):
        return self.run(self.inner, x)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2d(3, 12, 8, 8), nn.Parameter(torch.randn(1, 1, 12))
        self.norm = nn.LayerNorm(12)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(x), -1, -1), x], 1)  # len() builds the batch size in
        heads = x.unflatten(2, (2, 6)).transpose(1, 2)
        attended = (heads @ heads.transpose(2, 3)).softmax(3) @ heads
        return self.norm(x + attended.transpose(1, 2).flatten(2))


def adapted(network, **keys):
    return adapt(network, PartSpec("pyramid", shape=(32, 48, 3), backbone="net.onnx", **keys))


def check(graph, expected):
    found = session_for(graph.content).run([f"stride{each.stride}" for each in graph.maps], {"x": FRAMES})
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-3)


def classify(inner, x):
    return inner(x)[-1].mean((2, 3))


def channels_last(inner, x):
    return [each.permute(0, 2, 3, 1) for each in inner(x.permute(0, 3, 1, 2))]


def built_in_batch(inner, x):
    return inner(x.flatten().view(2, 3, 32, 48))


@pytest.mark.parametrize(
    ("run", "example", "free", "opset"),
    [
        (nn.Module.__call__, IMAGES, FREE, 17),
        (nn.Module.__call__, IMAGES[:1], (), 11),
        (lambda inner, x: inner(x)[::-1], IMAGES[:1], (0,), 18),
        (classify, IMAGES[:1], FREE, 13),
        (classify, IMAGES[:1], (), 17),
        (channels_last, IMAGES.permute(0, 2, 3, 1), (0, 1, 2), 17),
        (built_in_batch, IMAGES[:2], (), 17),
        (lambda inner, x: inner(x.view(-1, 3, 32, 48)), IMAGES, (0,), 17),
    ],
)
def test_the_maps_are_those_of_torch(run, example, free, opset):
    inner = Stages().eval()
    graph = adapted(exported(Around(inner, run), example, free, opset))
    assert graph.maps == ((6, 4), (10, 8))
    check(graph, inner(IMAGES))


def test_a_network_for_uint8_gets_the_frames_as_they_are():
    inner = Stages().eval()
    module = Around(inner, lambda inner, x: inner(x.permute(0, 3, 1, 2).float() / 255))
    network = exported(module, torch.from_numpy(FRAMES), (0, 1, 2))
    check(adapted(network), inner(PLANES / 255))
    with pytest.raises(ValueError, match="leave out mean"):
        adapted(network, mean=(0, 0, 0))


def test_frames_are_scaled_to_a_fixed_size_with_the_given_mean_and_std():
    inner = Stages().eval()
    graph = adapted(exported(inner, torch.zeros(1, 3, 64, 64)), mean=(0.5, 0, 0), std=(1, 1, 2))
    images = (PLANES / 255 - torch.tensor([0.5, 0, 0]).view(3, 1, 1)) / torch.tensor([1, 1, 2]).view(3, 1, 1)
    check(graph, inner(functional.interpolate(images, (64, 64), mode="bilinear")))


@pytest.mark.parametrize("free", [(), FREE])
@pytest.mark.parametrize(
    "run", [nn.Module.__call__, lambda inner, x: inner(x)[:, 0]], ids=["tokens", "class"]
)
def test_a_transformers_tokens_become_a_map(run, free):
    inner = Transformer().eval()
    graph = adapted(exported(Around(inner, run), IMAGES[:1], free))
    assert graph.maps == ((12, 8),)
    check(graph, [inner(IMAGES)[:, 1:].transpose(1, 2).unflatten(2, (4, 6))])


def test_named_tensors_are_taken_and_a_wrong_name_lists_good_ones():
    inner = Stages().eval()
    network = exported(Around(inner, classify), IMAGES, FREE)
    *_, early, late = (node.output[0] for node in network.graph.node if node.op_type == "Relu")
    check(adapted(network, tensors=(early,)), inner(IMAGES)[:1])
    with pytest.raises(ValueError, match=f"no feature map named 'layer4'.*{early}, {late}"):
        adapted(network, tensors=("layer4",))


@pytest.mark.parametrize(
    ("module", "example", "cause"),
    [
        (nn.Linear(4, 2), torch.zeros(1, 4), r"RGB images.*\[1, 4\]"),
        (nn.Conv2d(1, 2, 4, 4), torch.zeros(1, 1, 32, 32), "RGB images"),
        (nn.Conv2d(3, 2, 1), IMAGES, "no feature map at a stride of 4"),
    ],
)
def test_a_network_that_is_no_backbone_is_refused(module, example, cause):
    with pytest.raises(ValueError, match=cause):
        adapted(exported(module, example))
