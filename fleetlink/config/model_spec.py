"""A model as data: its encoder and tasks. No torch here, so the daemon can read it."""

import re
from typing import Any, Literal, NamedTuple

from msgspec import field

from fleetlink.config.settings import Count, Positive, Section
from fleetlink.config.sources import SourceName

# Names become file names, topics and setting keys, also where letter case makes no difference.
_SAFE_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")


PYRAMID = "pyramid"


class FeatureMap(NamedTuple):
    channels: int
    stride: int
    """The frame's pixels to one of its cells."""


class PartSpec(Section, frozen=True):
    """One part of the shared encoder."""

    module: str = "conv"
    """`conv`, `mlp`, `motion`, `pyramid`, or your own torch module as `package.file:Class`."""
    options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the module."""
    shape: tuple[Count, ...] = (32, 32, 3)
    """What the module takes: H×W×channels for images, which it gets as channels×H×W."""
    weights: str | None = None
    """A .safetensors or .pt file of pretrained weights. Only the EPC reads it."""
    frozen: tuple[str, ...] = ()
    """Layers that are neither trained nor sent, by their names in the module."""
    backbone: str | None = None
    """Under `pyramid`: a name on the model hub, an .onnx file, or `package.file:Class`."""
    int8: bool = True
    """Under `pyramid`: the default backbone computes in 8 bits. Others always compute as they are."""
    maps: tuple[FeatureMap, ...] = ()
    """Under `pyramid`: the backbone's feature maps, the finest first. `init` fills it in."""
    branches: dict[str, str] = field(default_factory=dict)
    """Under `pyramid`: the kind of each task that is to come later. The model's own tasks are added."""


class TaskSpec(Section, frozen=True):
    kind: str = "classification"
    """One of those in `fleetlearn.tasks`, or your own as `package.file:Class`. It checks the other keys."""
    input: Literal["image", "signal"] = "image"
    """Images are uint8, H×W or H×W×3. Signals are float32."""
    shape: tuple[Count, ...] = (32, 32, 3)
    """One sample's shape."""
    classes: tuple[str, ...] = ()
    """Class names; a label is an index into them."""
    outputs: Count = 1
    """Values per sample, for a task without classes."""
    source: SourceName = "user"
    """Who makes the samples."""
    part: str = "camera"
    """The part of the encoder that this task uses and trains."""
    stem: str | None = None
    """A local module before the encoder: `pixels`, `small-cnn` or `package.file:Class`."""
    decoder: str | None = None
    """One that the kind offers, such as `anchors` or `linear`, or `package.file:Class`."""
    decoder_options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for your own decoder."""
    loss: str | None = None
    """A torch module, as `package.file:Class`, that compares a batch's outputs with its targets."""
    share_decoder: bool = False
    """The fleet averages the decoder like the encoder, so a car without samples has it too."""
    metric: str | None = None
    """Your own, as `package.file:Class`, in place of the kind's."""
    weight: Positive = 1.0
    """Multiplies the task's loss, and so its say in the layers that it shares with other tasks."""
    rate: Positive = 1.0
    """Multiplies the learning rate of the weights that only this task trains."""
    reconstruct: bool = False
    """Adds a local decoder that rebuilds the encoder's input, with a mean-squared error."""
    augment: bool = True
    """Trains on images that are changed at random, in the ways that the kind allows."""
    mirror: bool = False
    """Also trains on mirrored frames, in which a regression's targets have the other sign."""
    input_range: tuple[float, float] | None = None
    """A signal's usual lowest and highest value. The encoder sees them as −1 and 1."""
    output_range: tuple[float, float] | None = None
    """The same for the targets of a task without classes."""
    known_classes: tuple[str, ...] = ()
    """Every class that the task has had, in the order of its decoder's outputs. `update-model` keeps it."""

    def __post_init__(self) -> None:
        folded = {name.strip().casefold() for name in self.classes}
        if len(folded) < len(self.classes) or "" in folded:
            raise ValueError("each class needs a name of its own")
        if self.known_classes and not set(self.classes) <= set(self.known_classes):
            raise ValueError("known_classes lacks some of the classes. Leave it out: update-model keeps it")
        if not self.shape:
            raise ValueError("shape is empty")
        if self.input == "image" and (len(self.shape) < 2 or self.shape[2:] not in ((), (3,))):
            raise ValueError('an image\'s shape is [H, W] or [H, W, 3]. For other data set input = "signal"')
        if any(span and span[0] >= span[1] for span in (self.input_range, self.output_range)):
            raise ValueError("a range is [lowest, highest]")
        if self.input_range and self.input == "image":
            raise ValueError("input_range is for signals")

    @property
    def decoder_classes(self) -> tuple[str, ...]:
        return self.known_classes or self.classes


class ModelSpec(Section, frozen=True):
    name: str
    tasks: dict[str, TaskSpec]
    encoder: dict[str, PartSpec] = field(default_factory=dict)
    """The shared encoder's parts, by name."""
    seed: int = 0
    policy: dict[str, Any] = field(default_factory=dict)
    """This model's defaults for the fleet's settings, such as `training.learning_rate`."""

    def __post_init__(self) -> None:
        if not self.tasks:
            raise ValueError("a model needs a task, such as [tasks.signs]")
        for name in (*self.tasks, *self.encoder):
            if not _SAFE_NAME.fullmatch(name):
                raise ValueError(
                    f"the name {name!r} must start with a letter and have at most 40 of a-z, 0-9, _ and -"
                )
