import argparse

import pytest
import torch
from torch import nn

from fleetlearn.models.pretrained import load_pretrained


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))


def under(prefix, seed=1):
    return {prefix + name: tensor for name, tensor in network(seed).state_dict().items()}


CHECKPOINTS = {
    "DataParallel": under("module."),
    "compiled": under("_orig_mod."),
    "both, with the epoch": {"epoch": 3, "state_dict": under("module._orig_mod.")},
    "with an optimiser": {"model": under(""), "optimizer": {"state": {0: {"exp_avg": torch.ones(4, 3)}}}},
    "Lightning": {"state_dict": under("backbone.") | {"head.0.weight": torch.ones(2, 4)}},
    "saved twice": {"model": under(""), "best": under("")},
}


@pytest.mark.parametrize("way", CHECKPOINTS)
def test_usual_checkpoints_load(way, tmp_path):
    torch.save(CHECKPOINTS[way], tmp_path / "w.pt")
    load_pretrained(module := network(0), str(tmp_path / "w.pt"))
    assert torch.equal(module[0].weight, network(1)[0].weight)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"model": under(""), "ema": under("", seed=2)}, "under model and ema. Save one"),
        ({"model": under(""), "args": argparse.Namespace()}, "argparse.Namespace.*state_dict"),
        ({"model": {"0.weight": torch.ones(4, 3)}}, "no tensor 0.bias"),
        ({"model": under("") | {"0.bias": torch.ones(9)}}, r"0.bias is \[9\]"),
        (torch.ones(3), "no named tensors"),
    ],
)
def test_an_unclear_checkpoint_is_explained(content, cause, tmp_path):
    torch.save(content, tmp_path / "w.pt")
    with pytest.raises(ValueError, match=cause):
        load_pretrained(network(0), str(tmp_path / "w.pt"))
