"""Traces torch modules into ONNX graphs. `init` does it; a unit only for a task that came later."""

import inspect
import io
import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from onnx import ModelProto
from torch import Tensor, nn

from fleetlearn.models.modules import as_user_error
from fleetlearn.models.network import Network

_OPSET = 17  # the first with LayerNormalization; TensorRT 8.6 on a Jetson reads it

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # an older torch.onnx loads onnxruntime


def export_task(network: Network, task: str) -> ModelProto:
    """Takes the raw batch `x`. Its initializers have the names of the task's tensors."""
    module = network.tasks[task]
    with as_user_error(f"model {network.model.name}, tasks.{task} cannot be exported to ONNX"):
        return _trace(module, {"x": module.example().to(network.device)}, [module.kind.output_name])


def export_parts(network: Network) -> ModelProto:
    """An input `PART` and an output `PART_features` for each part. Images are floats from 0 to 1, N×C×H×W."""
    examples = {}
    for module in network.tasks.values():
        with torch.no_grad():
            examples[module.spec.part] = module.eval().encoder_input(module.example())
    parts = _SideBySide([network.parts[name] for name in examples])
    with as_user_error(f"model {network.model.name} cannot be exported to ONNX"):
        return _trace(parts, examples, [f"{name}_features" for name in examples])


class _SideBySide(nn.ModuleList):
    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(part(x) for part, x in zip(self, inputs, strict=True))


def _trace(module: nn.Module, inputs: Mapping[str, Tensor], outputs: list[str]) -> ModelProto:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's notes on shapes, which are fixed here
        # Folding constants or merging equal initializers would lose the names by which a unit
        # replaces the weights.
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            opset_version=_OPSET,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={
                name: {0: f"{name}_batch" if len(inputs) > 1 else "batch"} for name in [*inputs, *outputs]
            },
            **_torchscript_exporter(),
        )
    graph: ModelProto = ModelProto.FromString(file.getvalue())
    del graph.graph.input[len(inputs) :]  # as constants, onnxruntime can optimise them
    return graph


def _torchscript_exporter() -> dict[str, Any]:
    """The exporter that every torch has. A newer one must be asked for it, and 2.3 knows no other."""
    return {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
