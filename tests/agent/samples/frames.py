"""A small model of three tasks on one camera, and frames for it."""

import msgspec
import numpy as np

from agent.samples.batch import Batch, own_groups
from fleetlearn.tasks import kind_of
from fleetlearn.tasks.frames import resized_frame
from fleetlearn.tasks.targets import IGNORED
from fleetlink.config.model_spec import ModelSpec, TaskSpec

SHAPE = (24, 32, 3)
LANES = TaskSpec(kind="segmentation", shape=SHAPE, classes=("Sky", "Road", "Car"))
FREE = TaskSpec(kind="segmentation", shape=SHAPE, classes=("other", "road"))
THINGS = TaskSpec(kind="detection", shape=SHAPE, classes=("car", "traffic light"))
STEERING = TaskSpec(kind="regression", shape=SHAPE, decoder="anchors")
WEATHER = TaskSpec(shape=SHAPE, classes=("dry", "wet"))
TASKS = {"lanes": LANES, "free": FREE, "things": THINGS, "steering": STEERING, "weather": WEATHER}


def use_camera_model(unit):
    unit.model_file.write_bytes(msgspec.json.encode(ModelSpec(name="camera", tasks=TASKS)))


def frame(seed=0, height=24, width=32):
    return resized_frame(np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8), height, width)


def labelled(spec, count, first=0):
    """Frame `n` is the same for every task."""
    x = np.stack([frame(seed, *spec.shape[:2]) for seed in range(first, first + count)])
    y = kind_of(spec).example_targets(count, np.random.default_rng(first))
    return Batch(x, y * (y != IGNORED), own_groups(x))


def everything(store, task, spec, splits=("train", "holdout")):
    with store.snapshot(task, spec, *splits) as samples:
        indices = np.arange(len(samples))
        return samples.take(indices), samples.y[indices]
