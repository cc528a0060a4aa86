"""A small pyramid on a backbone that needs no hub, and frames of a red block for its three tasks."""

import numpy as np
from click.testing import CliRunner
from torch import nn

from agent.samples import Batch
from fleetlearn.model_file import load_model
from fleetlearn.tasks import kind_of
from hw_tests.local_fleet import LocalFleet

HEIGHT, WIDTH = 32, 48
TASKS = ["ground", "things", "side"]

_MODEL = """
[encoder.camera]
module = "pyramid"
backbone = "tests.support.blocks:Backbone"
options = {{ width = 16 }}
backbone_options = {{ inner = {inner} }}
shape = [32, 48, 3]
{encoder}

[tasks.ground]
kind = "segmentation"
classes = ["floor", "block", "never"]

[tasks.things]
kind = "detection"
classes = ["block"]

[tasks.side]
kind = "regression"
{more}
"""


class Backbone(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 4, 4), nn.Conv2d(8, 8, 2, 2)
        self.third = nn.Sequential(nn.Conv2d(8, inner, 2, 2), nn.ReLU(), nn.Conv2d(inner, 16, 1))

    def forward(self, images):
        fine = self.first(images).relu()
        middle = self.second(fine).relu()
        return [fine, middle, self.third(middle).relu()]


def fleet(folder, more="", frozen=True, inner=8):
    """`more` continues the model's file, and `inner` sets the backbone's size."""
    folder.mkdir(exist_ok=True)
    file, encoder = folder / "blocks.toml", 'frozen = ["*"]' * frozen
    file.write_text(_MODEL.format(more=more, encoder=encoder, inner=inner))
    return LocalFleet(folder, load_model(str(file), seed=0))


def samples(model, count, seed=0):
    """By task."""
    random = np.random.default_rng(seed)
    x = random.integers(0, 80, (count, HEIGHT, WIDTH, 3), np.uint8)
    masks, boxes = np.zeros((count, HEIGHT, WIDTH), np.uint8), np.zeros((count, 1, 5))
    for frame, mask, box in zip(x, masks, boxes, strict=True):
        top, left = random.integers(HEIGHT - 14), random.integers(WIDTH - 14)
        frame[top : top + 14, left : left + 14, 0], mask[top : top + 14, left : left + 14] = 255, 1
        box[0, :4] = np.array([left, top, left + 14, top + 14]) / (2 * [WIDTH, HEIGHT])
    targets = zip(TASKS, (masks, boxes, boxes[:, :, 0]), strict=True)
    groups = np.arange(count) + 1000 * seed
    return {task: Batch(x, kind_of(model.tasks[task]).fit_targets(y), groups) for task, y in targets}


def frames(count, height=HEIGHT, width=WIDTH):
    return np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)


def run(main, *arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
