"""Builds one part of the encoder from its description."""

from dataclasses import dataclass

from torch import nn

from fleetlearn.backbones.frozen import FrozenBackbone
from fleetlearn.backbones.trained import TorchBackbone
from fleetlearn.models.backbone import described, source_module
from fleetlearn.models.encoders import ENCODERS
from fleetlearn.models.freezing import freeze
from fleetlearn.models.modules import as_user_error, seeded, users_class
from fleetlearn.models.pyramid import Pyramid
from fleetlearn.tasks import kind_class
from fleetlink.config.model_spec import PYRAMID, ModelSpec


@dataclass(frozen=True)
class BuiltPart:
    module: nn.Module
    pretrained: nn.Module | None
    """What the keys `weights`, `frozen` and `trained` are about. None if that is a frozen graph."""
    still: list[nn.Module]
    """The layers that run as in inference even in training."""


def build_part(model: ModelSpec, name: str) -> BuiltPart:
    part = model.encoder[name]
    with as_user_error(f"model {model.name}, encoder.{name}"), seeded(model.seed, "part", name):
        if part.module == PYRAMID:
            return _pyramid(model, name)
        if part.module in ENCODERS:
            module = ENCODERS[part.module](part.shape, **part.options)
        else:
            module = users_class(part.module, [*ENCODERS, PYRAMID])(**part.options)
        return BuiltPart(module, module, freeze(module, part))


def _pyramid(model: ModelSpec, name: str) -> BuiltPart:
    part = described(model.encoder[name])
    users = source_module(part) if part.trains_backbone else None
    backbone = FrozenBackbone(part.maps) if users is None else TorchBackbone(users, *part.normalisation)
    strides = {task: kind_class(kind).stride for task, kind in part.branches.items()}
    apart = [task for task, kind in part.branches.items() if kind_class(kind).learns_by_heart]
    with seeded(model.seed, "neck", name):
        pyramid = Pyramid(backbone, part.maps, strides, apart, **part.options)
    return BuiltPart(pyramid, users, [] if users is None else freeze(users, part))
