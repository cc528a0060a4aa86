"""Tiny backbones such as a user would bring, and model files on them."""

import io
import warnings

import onnx
import torch
from click.testing import CliRunner
from torch import nn

from epc_server.cli import main
from fleetlearn.tracing import _torchscript_exporter

ROAD = '[tasks.road]\nkind = "segmentation"\nclasses = ["road", "other"]\n'


def stage(inputs, outputs, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())


class Stages(nn.Module):
    """Maps of 6 and 10 channels, at strides 4 and 8."""

    def __init__(self):
        super().__init__()
        self.stem, self.early, self.late = stage(3, 4, 2), stage(4, 6, 2), stage(6, 10, 2)

    def forward(self, x):
        early = self.early(self.stem(x))
        return [early, self.late(early)]


class Wide(Stages):
    def __init__(self):
        super().__init__()
        self.late = stage(6, 64, 2)


class WithAdapter(Stages):
    def __init__(self):
        super().__init__()
        self.late.add_module("adapter", stage(10, 10, 1))


def exported(module, example, free=(), opset=17):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            (example,),
            file,
            input_names=["x"],
            opset_version=opset,
            dynamic_axes={"x": {axis: f"side{axis}" for axis in free}},
            **_torchscript_exporter(),
        )
    return onnx.load_from_string(file.getvalue())


def pyramid(*lines):
    return "\n".join(["[encoder.camera]", 'module = "pyramid"', "shape = [32, 48, 3]", *lines, ""])


def epc_server(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments)])
