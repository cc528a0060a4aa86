"""Fits a camera's frames, and the labels that signals give them, to a task."""

import numpy as np

from agent.samples.batch import Array, has_places
from agent.sensors.labels.pairing import Label
from agent.sensors.labels.rule import Rule
from fleetlearn.tasks import kind_of
from fleetlearn.tasks.frames import resized_frame
from fleetlearn.tasks.labels import label_of_number
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit


def fit_rule(rule: Rule, spec: TaskSpec) -> Rule:
    """Raises ValueError if signals cannot label this task."""
    if spec.input != "image":
        raise Unfit("this task takes signals, not frames")
    if has_places(spec):
        raise Unfit("signals give no masks or boxes. A teacher can label this task's frames")
    return rule.with_outputs(kind_of(spec).targets.size)


def fit_frame(pixels: Array, spec: TaskSpec) -> Array:
    """From RGB of any size."""
    from PIL import Image

    frame = resized_frame(pixels, *spec.shape[:2])
    return frame if frame.ndim == len(spec.shape) else np.asarray(Image.fromarray(frame).convert("L"))


def fit_label(label: Label, spec: TaskSpec) -> Array:
    """For a task with classes, the signal is the class's number."""
    kind = kind_of(spec)
    if kind.targets.is_label:
        return np.array(label_of_number(label[0], spec.classes), np.int64)
    return np.asarray(kind.fit_targets(np.array([label]))[0])
