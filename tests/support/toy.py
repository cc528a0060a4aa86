"""A small model with tasks that take a few steps to learn, and modules such as a user would write."""

import os
import time
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import nn

from fleetlearn.models.network import initial_encoder, network_for
from fleetlearn.samples import ArraySamples
from fleetlearn.training.evaluate import evaluate
from fleetlink.config.model_spec import ModelSpec, PartSpec, TaskSpec
from fleetlink.config.training import Training
from fleetlink.protocol.jobs import TrainJob

BARS = TaskSpec(shape=(8, 8), classes=("left", "middle", "right"), augment=False)
LEVEL = TaskSpec("regression", "signal", (4,), part="sensors", input_range=(0, 10), output_range=(0, 4000))
MODEL = ModelSpec(
    "toy",
    {"bars": BARS, "level": LEVEL},
    {
        "camera": PartSpec("conv", {"widths": [8], "features": 16}, (8, 8, 1)),
        "sensors": PartSpec("mlp", {"widths": [16]}, (4,)),
    },
)


def bars(count, seed=0, classes=(0, 1, 2)):
    random = np.random.default_rng(seed)
    y = random.choice(classes, count)
    x = random.integers(0, 100, (count, 8, 8), np.uint8)
    x[np.arange(count), :, 1 + 3 * y] += 150
    return ArraySamples(x, y)


def levels(count, seed=0):
    x = np.random.default_rng(seed).uniform(0, 10, (count, 4)).astype(np.float32)
    return ArraySamples(x, 100 * x.sum(1, keepdims=True))


def job(model=MODEL, round=0, **training):
    return TrainJob(round, round, 0, model, Training(**training), *initial_encoder(model))


def score(model, encoder, task, state, test):
    network = network_for(model)
    return evaluate(network, task, network.task_weights(task, encoder, state), test)


def with_camera(module, **fields):
    part = PartSpec(f"{__name__}:{module.__name__}", shape=(8, 8, 1), **fields)
    return msgspec.structs.replace(MODEL, encoder=MODEL.encoder | {"camera": part})


def with_task(name, task):
    return msgspec.structs.replace(MODEL, tasks=MODEL.tasks | {name: task})


class WithStatistics(nn.Module):
    def __init__(self):
        super().__init__()
        self.early = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.late = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.1))

    def forward(self, x):
        x = self.late(self.early(x))
        return x.view(x.size(0), -1)


class Moody(WithStatistics):
    """Trains as the file that MOOD names says."""

    def forward(self, x):
        mood = Path(os.environ["MOOD"]).read_text() if self.training else ""
        print("users print things")
        if mood == "hang":
            time.sleep(1000)
        if mood == "crash":
            os._exit(3)
        if mood == "raise":
            raise RuntimeError("out of luck")
        return super().forward(x)


class Gossiping(nn.Linear):
    """Lets every sample of a batch shape the others' features."""

    def __init__(self):
        super().__init__(64, 16)

    def forward(self, x):
        return super().forward(x.flatten(1) + 50 * x.flatten(1)[-1:])


class MeanAndSpread(nn.Linear):
    def __init__(self, features, outputs):
        super().__init__(features, 2 * outputs)


class GaussianLoss(nn.Module):
    def forward(self, output, target):
        mean, log_spread = output.chunk(2, dim=1)
        return log_spread + 0.5 * ((target - mean) / torch.exp(log_spread)) ** 2
