import numpy as np
import torch

from fleetlearn.backbones.adapter import adapt
from fleetlearn.backbones.frozen import session_for
from fleetlearn.backbones.standardising import standardised
from fleetlink.config.model_spec import PartSpec
from tests.support.backbones import Stages, exported


def test_a_loud_channel_no_longer_drowns_the_others():
    torch.manual_seed(0)
    module = Stages()
    module.late[1].weight.data[0], module.late[1].bias.data[:] = 100, 50
    graph = adapt(exported(module, torch.zeros(1, 3, 32, 48)), PartSpec("pyramid", shape=(32, 48, 3)))
    frames = (
        np.random.default_rng(0)
        .integers(60, 200, (8, 4, 6, 1), np.uint8)
        .repeat(8, 1)
        .repeat(8, 2)
        .repeat(3, 3)
    )
    before, after = (
        session_for(each.content).run(["stride8"], {"x": frames})[0]
        for each in (graph, standardised(graph, 32, 48))
    )
    assert before.std((0, 2, 3))[0] > 30 * np.median(before.std((0, 2, 3)))
    assert (np.abs(after.std((0, 2, 3)) - 1) < 0.6).all() and (np.abs(after.mean((0, 2, 3))) < 1).all()
