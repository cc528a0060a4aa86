import torch

from fleetlearn.training.optimisers import optimiser_for
from fleetlink.config.training import Training


def test_adamw_equals_torchs():
    ours, theirs = (torch.linspace(-1, 2, 12, requires_grad=True) for _ in range(2))
    optimiser = optimiser_for([ours], Training(optimizer="adamw", weight_decay=0.1), 0.05)
    reference = torch.optim.AdamW([theirs], 0.05, betas=(0.9, 0.99), weight_decay=0.1)
    for _ in range(20):
        for weights in (ours, theirs):
            (weights**4).sum().backward()
        optimiser.step()
        torch.nn.utils.clip_grad_norm_([theirs], 5)
        reference.step()
        reference.zero_grad()
    assert ours[-1] < 1.5
    torch.testing.assert_close(ours, theirs)
