import pytest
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


def first_step(optimizer, gradient):
    weight = torch.zeros_like(gradient, requires_grad=True)
    stepper = optimiser_for([weight], Training(optimizer=optimizer, max_gradient_norm=0), 0.1)
    weight.grad = gradient.clone()
    stepper.step()
    return weight.detach()


@pytest.mark.parametrize("shape", [(8, 24), (24, 8), (8, 6, 2, 2)])
def test_muon_goes_about_as_far_in_a_faint_direction_as_in_a_strong_one(shape):
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(noise.flatten(1), full_matrices=False)
    gradient = (left * torch.logspace(0, -1.5, 8) @ right).reshape(shape)
    step = first_step("muon", gradient)
    distances = -(left.T @ step.flatten(1) @ right.T).diagonal()
    assert distances.min() > distances.max() / 2 > 0
    assert step.square().mean().sqrt() == pytest.approx(0.05, rel=0.3)


@pytest.mark.parametrize("shape", [(), (8,), (8, 1, 3, 3), (1, 8), (257, 257)])
def test_muon_leaves_vectors_depthwise_kernels_and_large_matrices_to_adamw(shape):
    gradient = torch.randn(shape)
    assert torch.equal(first_step("muon", gradient), first_step("adamw", gradient))


def test_muon_stays_put_without_a_gradient():
    assert not first_step("muon", torch.zeros(4, 4)).any()
