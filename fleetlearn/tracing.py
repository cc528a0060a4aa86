"""Traces a torch module into an ONNX graph."""

import inspect
import io
import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from onnx import ModelProto
from torch import Tensor, nn

OPSET = 17  # the first with LayerNormalization; TensorRT 8.6 on a Jetson reads it

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # an older torch.onnx loads onnxruntime


def trace(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: list[str], free_axes: dict[str, dict[int, str]]
) -> ModelProto:
    """Its initializers have the names of the module's tensors."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's notes on shapes, which are fixed here
        # Folding constants or merging equal initializers would lose the names by which a unit
        # replaces the weights.
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            opset_version=OPSET,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=free_axes,
            **_torchscript_exporter(),
        )
    graph: ModelProto = ModelProto.FromString(file.getvalue())
    used = sum(each.name in inputs for each in graph.graph.input)
    del graph.graph.input[used:]  # as constants, onnxruntime can optimise them
    return graph


def _torchscript_exporter() -> dict[str, Any]:
    """The exporter that every torch has. A newer one must be asked for it, and 2.3 knows no other."""
    return {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
