"""From a model file's `backbone` to what runs under its pyramid."""

import hashlib
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np
import onnx
import torch
from msgspec.structs import replace
from torch import nn

from fleetlearn.backbones.adapter import adapt
from fleetlearn.backbones.frozen import INPUT, Graph
from fleetlearn.backbones.int8 import to_int8
from fleetlearn.backbones.sources import DEFAULT, IN_8_BITS, download, named_network
from fleetlearn.backbones.standardising import standardised
from fleetlearn.backbones.trained import TorchBackbone, as_maps
from fleetlearn.models.freezing import freeze
from fleetlearn.models.modules import float_state, seeded, users_class
from fleetlearn.models.pretrained import load_pretrained
from fleetlearn.tracing import trace
from fleetlink.config.model_spec import FeatureMap, PartSpec


def described(part: PartSpec) -> PartSpec:
    """With all that a unit needs to build it without the backbone's source."""
    if part.maps:
        return part
    part = replace(part, source_sha256=source_sha256(part))
    if part.backbone_is_class:
        with seeded("backbone"):
            module = source_module(part)
            freeze(module, part)
            maps = TorchBackbone(module, *part.normalisation).feature_maps(*part.shape[:2])
        if any(weight.requires_grad for weight in module.parameters()):
            return replace(part, maps=maps, trains_backbone=True)
    return replace(part, maps=frozen_graph(part).maps)


def source_sha256(part: PartSpec) -> str:
    """Of the files that it names. Empty if there are none, or one is missing."""
    files = [Path(each) for each in (part.backbone if part.backbone_is_onnx else None, part.weights) if each]
    if not files or not all(file.is_file() for file in files):
        return ""
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def source_module(part: PartSpec) -> nn.Module:
    """A backbone that is not an ONNX file, without its pretrained weights."""
    name = part.backbone or DEFAULT
    return users_class(name)(**part.backbone_options) if part.backbone_is_class else named_network(name)


def frozen_graph(part: PartSpec) -> Graph:
    source = replace(part, maps=(), branches={}, options={}, source_sha256=source_sha256(part))
    return _standardised_graph(msgspec.json.encode(source))


@lru_cache(maxsize=1)
def _standardised_graph(encoded: bytes) -> Graph:
    part = msgspec.json.decode(encoded, type=PartSpec)
    return standardised(source_graph(part), *part.shape[:2])


def source_graph(part: PartSpec) -> Graph:
    """It gives the maps that the backbone itself gives."""
    name = part.backbone or DEFAULT
    if part.backbone_is_onnx:
        return adapt(_read_onnx(name), part)
    with seeded("backbone"):
        module = source_module(part)
    if part.weights or not part.backbone_is_class:
        load_pretrained(module, part.weights or download(name), part.strict)
    state = float_state(module).values()
    if not all(tensor.isfinite().all() for tensor in state):
        raise ValueError("its weights hold NaN or infinity")
    values = sum(tensor.numel() for tensor in state)
    if name in IN_8_BITS and part.int8:
        return Graph(*_in_8_bits(module, part), values)
    return adapt(_traced(module, part), part)._replace(values=values)


def _in_8_bits(module: nn.Module, part: PartSpec) -> tuple[bytes, tuple[FeatureMap, ...]]:
    maps = TorchBackbone(module, *part.normalisation).feature_maps(64, 64)
    traced = trace(module, {INPUT: torch.zeros(1, 3, 64, 64)}, [f"stride{each.stride}" for each in maps], {})
    mean, std = 255 * np.array(part.normalisation)
    return to_int8(traced, mean, std).SerializeToString(), maps


def _traced(module: nn.Module, part: PartSpec) -> onnx.ModelProto:
    images = torch.zeros(1, 3, *part.shape[:2])
    with torch.no_grad():
        outputs = [f"map{index}" for index, _ in enumerate(as_maps(module.eval()(images)))]
    return trace(module, {INPUT: images}, outputs, {INPUT: {0: "batch", 2: "height", 3: "width"}})


def _read_onnx(file: str) -> onnx.ModelProto:
    if not Path(file).is_file():
        raise ValueError(f"there is no file {file}")
    try:
        network = onnx.load(file, "protobuf")
    except Exception as error:  # protobuf's errors and onnx's share no base
        raise ValueError(f"{file} cannot be read as an ONNX network: {error}") from error
    if not network.graph.node:
        raise ValueError(f"{file} holds no ONNX network")
    return network
