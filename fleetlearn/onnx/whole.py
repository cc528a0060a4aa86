"""A served neck and its frozen backbone as one graph, for a runtime outside the fleet."""

from onnx import ModelProto, NodeProto, TensorProto, helper, version_converter

from fleetlearn.backbones.frozen import INPUT
from fleetlearn.backbones.nodes import add_prefix

_BACKBONE = "backbone/"
_STANDARD = ("", "ai.onnx")


def with_backbone(neck: ModelProto, backbone_graph: bytes, shape: tuple[int, ...]) -> ModelProto:
    """Its input is `x`: uint8 frames of the task's own shape."""
    backbone = ModelProto.FromString(backbone_graph)
    opset = max(_opset(neck), _opset(backbone))
    neck, backbone = (
        each if _opset(each) == opset else version_converter.convert_version(each, opset)
        for each in (neck, backbone)
    )
    add_prefix(first := backbone.graph, _BACKBONE)
    graph = helper.make_graph(
        [
            *_as_rgb(shape, _BACKBONE + INPUT),
            *first.node,
            *(
                helper.make_node("Identity", [_BACKBONE + each.name], [each.name])
                for each in neck.graph.input
            ),
            *neck.graph.node,
        ],
        neck.graph.name,
        [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", *shape])],
        neck.graph.output,
        [*first.initializer, *neck.graph.initializer],
    )
    domains = {each.domain: each for each in backbone.opset_import if each.domain not in _STANDARD}
    return helper.make_model(
        graph,
        ir_version=max(neck.ir_version, backbone.ir_version),
        opset_imports=[helper.make_opsetid("", opset), *domains.values()],
        functions=backbone.functions,
    )


def _opset(model: ModelProto) -> int:
    return int(max(each.version for each in model.opset_import if each.domain in _STANDARD))


def _as_rgb(shape: tuple[int, ...], name: str) -> list[NodeProto]:
    if shape[2:] == (3,):
        return [helper.make_node("Identity", [INPUT], [name])]
    return [
        helper.make_node("Constant", [], ["grey_shape"], value_ints=[-1, *shape[:2], 1]),
        helper.make_node("Reshape", [INPUT, "grey_shape"], ["grey"]),
        helper.make_node("Concat", 3 * ["grey"], [name], axis=3),
    ]
