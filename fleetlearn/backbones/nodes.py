"""Writes a frozen backbone's graph, node by node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from fleetlearn.backbones.frozen import INPUT


class Nodes:
    def __init__(self, name: str = "backbone") -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._name = name

    def add(self, operator: str, inputs: Sequence[str], output: str = "", **options: Any) -> str:
        output = output or f"{self._name}.{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **options))
        return output

    def constant(self, values: ArrayLike) -> str:
        name = f"{self._name}.constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def model(self, outputs: Sequence[str], like: ModelProto) -> ModelProto:
        frames = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", "height", "width", 3])
        sides = {name: ["batch", None, f"{name}_height", f"{name}_width"] for name in outputs}
        maps = [helper.make_tensor_value_info(name, TensorProto.FLOAT, sides[name]) for name in outputs]
        graph = helper.make_graph(self.nodes, self._name, [frames], maps, self.constants)
        return helper.make_model(graph, opset_imports=like.opset_import, ir_version=like.ir_version)


def add_prefix(graph: GraphProto, prefix: str) -> None:
    """To every name in it. onnx.compose misses those that an inner graph reads from an outer one."""
    for each in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *graph.node):
        each.name = each.name and prefix + each.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                add_prefix(attribute.g, prefix)
