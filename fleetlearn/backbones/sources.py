"""The backbones that have a name on the model hub. Only `init` and the bench fetch them, never a unit."""

import os

from torch import nn

from fleetlearn.backbones.efficientnet import EfficientNetLite
from fleetlearn.backbones.mobilenet import MobileNetV4
from fleetlearn.backbones.resnet import ResNet18

DEFAULT = "timm/efficientnet_lite0.ra_in1k"
_SMALL = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
IN_8_BITS = DEFAULT, _SMALL
_NAMED: dict[str, tuple[type[nn.Module], str]] = {  # with the revision, so that the weights never change
    _SMALL: (MobileNetV4, "331fb803779522b685cf942e15f914fb6741c1eb"),
    DEFAULT: (EfficientNetLite, "29046ba6cc39eacfd5c7e6ffc1ae6188cfaa7609"),
    "timm/resnet18.a1_in1k": (ResNet18, "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
}
_FILE = "model.safetensors"


def named_network(name: str) -> nn.Module:
    """Without its weights."""
    if name not in _NAMED:
        raise ValueError(
            f"{name!r} is not {', '.join(_NAMED)}, an .onnx file, or package.file:Class. "
            "Export any other network once, with torch.onnx.export(network.eval(), "
            'torch.zeros(1, 3, 224, 224), "net.onnx"), and set backbone = "net.onnx"'
        )
    return _NAMED[name][0]()


def download(name: str) -> str:
    """The weights' file. Once it is in the hub's cache, no network is used."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read when the library loads
    try:
        from huggingface_hub import hf_hub_download

        return str(hf_hub_download(name, _FILE, revision=_NAMED[name][1]))
    except Exception as error:  # the library's errors share no base
        raise ValueError(
            f"the weights of {name} cannot be fetched from the model hub ({type(error).__name__}). "
            f"That needs a network and vehicle-agent[server]. Or download its {_FILE} on another machine, "
            f'put it beside the model file, and set weights = "{_FILE}" in this table'
        ) from error
