"""A model as data: its encoder and tasks. No torch here, so the daemon can read it."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, field

from fleetlink.config.settings import Count, NotNegative, Positive, Section
from fleetlink.config.sources import SourceName

# Names become file names, topics and setting keys, also where letter case makes no difference.
_SAFE_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")


PYRAMID = "pyramid"
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class FeatureMap(NamedTuple):
    channels: int
    stride: int
    """The frame's pixels to one of its cells."""


class PartSpec(Section, frozen=True):
    """One part of the shared encoder."""

    module: str = "conv"
    """`conv`, `deep-conv`, `mlp`, `motion`, `track`, `pyramid`, or your own as `package.file:Class`."""
    options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the module."""
    shape: tuple[Count, ...] = (32, 32, 3)
    """What the module takes: H×W×channels for images, which it gets as channels×H×W."""
    weights: str | None = None
    """A .safetensors or .pt file of pretrained weights. Only the EPC reads it."""
    strict: bool = True
    """`weights` must have every tensor of the module. If false, those that fit are loaded."""
    frozen: tuple[str, ...] = ()
    """Layers or weights that are neither trained nor sent: their names, in which `*` stands for any text."""
    trained: tuple[str, ...] = ()
    """In place of `frozen`: all but these are frozen."""
    backbone: str | None = None
    """Under `pyramid`: a name on the model hub, an .onnx file, or `package.file:Class`."""
    backbone_options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for a backbone's class."""
    tensors: tuple[str, ...] = ()
    """The names of an .onnx backbone's feature maps. Unset, `init` finds them."""
    mean: tuple[float, float, float] | None = None
    """What the backbone wants taken from red, green and blue that run from 0 to 1. Unset, ImageNet's."""
    std: tuple[Positive, Positive, Positive] | None = None
    """What it then wants them divided by. Unset, ImageNet's."""
    int8: bool = True
    """EfficientNet-Lite0 and MobileNetV4 compute in 8 bits. Others always compute as they are."""
    branches: dict[str, str] = field(default_factory=dict)
    """Under `pyramid`: the kind of each task that is to come later. The model's own tasks are added."""
    maps: tuple[FeatureMap, ...] = ()
    """The backbone's feature maps, the finest first. `init` fills it in."""
    trains_backbone: bool = False
    """Whether the backbone stays a torch module, and is no frozen graph. `init` fills it in."""
    source_sha256: str = ""
    """Of the backbone's files. `init` fills it in."""

    def __post_init__(self) -> None:
        on_pyramid, is_class, is_onnx = self.module == PYRAMID, self.backbone_is_class, self.backbone_is_onnx
        needs = {
            f'module = "{PYRAMID}"': (on_pyramid, ["mean", "std"]),
            "a backbone that is an .onnx file": (is_onnx, ["tensors"]),
            "a backbone that is package.file:Class": (
                is_class,
                ["backbone_options", *["frozen", "trained"] * on_pyramid],
            ),
        }
        for what, (is_met, keys) in needs.items():
            if not is_met and (given := [key for key in keys if getattr(self, key)]):
                raise ValueError(f"{given[0]} needs {what}")
        if self.frozen and self.trained:
            raise ValueError("give either frozen or trained. What one does not name is the other")
        if is_onnx and self.weights:
            raise ValueError("an .onnx backbone has its weights inside. Leave out weights")
        if on_pyramid and len(self.shape) < 2:
            raise ValueError("shape is [H, W, 3]")
        _check_names(self.branches)

    @property
    def backbone_is_onnx(self) -> bool:
        return (self.backbone or "").lower().endswith(".onnx")

    @property
    def backbone_is_class(self) -> bool:
        return ":" in (self.backbone or "") and not self.backbone_is_onnx

    @property
    def normalisation(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return self.mean or _IMAGENET_MEAN, self.std or _IMAGENET_STD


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
    """A local module before the encoder: `pixels`, `small-cnn`, `projection` or `package.file:Class`."""
    decoder: str | None = None
    """One that the kind offers, such as `anchors` or `linear`, or `package.file:Class`."""
    decoder_options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for your own decoder."""
    loss: str | None = None
    """A torch module, as `package.file:Class`, that compares a batch's outputs with its targets."""
    label_smoothing: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    """The share of a class label that training spreads over all classes."""
    temperature: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    """Divides a classification's scores before they become probabilities. Below 1, it is surer."""
    share_decoder: bool = False
    """The fleet averages the decoder like the encoder, so a car without samples has it too."""
    metric: str | None = None
    """Your own, as `package.file:Class`, in place of the kind's."""
    weight: Positive = 1.0
    """Multiplies the task's loss, and so its say in the layers that it shares with other tasks."""
    rate: Positive = 1.0
    """Multiplies the learning rate of the weights that only this task trains."""
    weight_decay: NotNegative | None = None
    """Under AdamW and Muon, replaces `training.weight_decay` for those weights, but not a backbone's."""
    reconstruct: bool = False
    """Adds a local decoder that rebuilds the encoder's input, with a mean-squared error."""
    augment: bool = True
    """Trains on images that are changed at random, in the ways that the kind allows."""
    mirror: bool = False
    """Also trains on mirrored frames, in which a regression's targets have the other sign."""
    relight: bool = False
    """Also trains a classification on its images in other light."""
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
        for_classes = self.label_smoothing or self.temperature != 1 or self.relight
        if for_classes and self.kind.strip().lower() != "classification":
            raise ValueError("label_smoothing, temperature and relight are for a classification")
        if self.relight and self.input != "image":
            raise ValueError("relight is for images")
        if self.label_smoothing and self.loss:
            raise ValueError("label_smoothing works only with the built-in loss")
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
        _check_names([*self.tasks, *self.encoder])


def _check_names(names: Iterable[str]) -> None:
    for name in names:
        if not _SAFE_NAME.fullmatch(name):
            raise ValueError(
                f"the name {name!r} must start with a letter and have at most 40 of a-z, 0-9, _ and -"
            )
