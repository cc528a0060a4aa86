"""A classification's images in other light."""

import pytest
import torch

from fleetlearn.models.modules import seeded
from fleetlearn.tasks import kind_of
from fleetlink.config.model_spec import TaskSpec

LABELS = torch.zeros(200, dtype=torch.int64)


def augmented(colour, **keys):
    """Plain images, which a warp leaves as they are."""
    images = torch.tensor(colour).view(1, -1, 1, 1).repeat(len(LABELS), 1, 12, 20)
    with seeded(0):
        return kind_of(TaskSpec(classes=("stop", "go"), **keys)).augment(images, LABELS)[0]


def test_a_task_that_does_not_ask_keeps_its_light():
    assert torch.allclose(augmented([0.3, 0.3, 0.3]), torch.tensor(0.3))


@pytest.mark.parametrize("grey", [[0.3], [0.3, 0.3, 0.3]])
def test_the_light_differs_between_images_and_across_each(grey):
    images = augmented(grey, relight=True)
    assert images.shape == (200, len(grey), 12, 20)
    assert images.mean((1, 2, 3)).std() > 0.05 and images.std((2, 3)).min() > 0.01
    assert images.median() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("colour", [[0.8, 0.4, 0.0], [1.0, 0.1, 0.1]])
def test_red_stays_red_and_within_range(colour):
    red, green, blue = (images := augmented(colour, relight=True)).unbind(1)
    assert images.min() >= 0 and images.max() <= 1
    assert (red >= green).all() and (red >= blue).all()
