"""From a model file's `backbone` to its graph. Only `init` and the bench come here, never a unit."""

from functools import lru_cache

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from fleetlearn.backbones.frozen import INPUT
from fleetlearn.backbones.int8 import to_int8
from fleetlearn.backbones.mobilenet import MobileNetV4
from fleetlearn.tracing import trace
from fleetlink.config.model_spec import FeatureMap, PartSpec

DEFAULT = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet


def frozen_graph(part: PartSpec) -> tuple[bytes, tuple[FeatureMap, ...]]:
    return _from_hub(part.backbone or DEFAULT, part.int8)


@lru_cache(maxsize=1)
def _from_hub(name: str, int8: bool) -> tuple[bytes, tuple[FeatureMap, ...]]:
    from huggingface_hub import hf_hub_download

    module = MobileNetV4()
    module.load_state_dict(
        safetensors.torch.load_file(hf_hub_download(name, "model.safetensors")), strict=False
    )
    whole, frames = _OnFrames(module).eval(), torch.zeros(1, 64, 64, 3, dtype=torch.uint8)
    maps = tuple(FeatureMap(each.shape[1], 64 // each.shape[2]) for each in whole(frames))
    outputs = [f"stride{each.stride}" for each in maps]
    axes = {INPUT: {0: "batch", 1: "height", 2: "width"}} | {
        name: {0: "batch", 2: f"{name}_height", 3: f"{name}_width"} for name in outputs
    }
    if int8:
        traced = trace(module, {INPUT: torch.zeros(1, 3, 64, 64)}, outputs, axes)
        return to_int8(traced, 255 * np.array(_MEAN), 255 * np.array(_STD)).SerializeToString(), maps
    return trace(whole, {INPUT: frames}, outputs, axes).SerializeToString(), maps


class _OnFrames(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, frames: Tensor) -> list[Tensor]:
        mean, std = (255 * torch.tensor(each).view(3, 1, 1) for each in (_MEAN, _STD))
        maps: list[Tensor] = self.backbone((frames.float().permute(0, 3, 1, 2) - mean) / std)
        return maps
