"""Makes a frozen backbone's graph of any ONNX network: cuts it at its maps, and adapts both of its ends."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx.inliner
from onnx import ModelProto, TensorProto, helper, version_converter

from fleetlearn.backbones.frozen import INPUT, Graph, session_for
from fleetlearn.backbones.maps import Shape, Tap, find_taps, reads
from fleetlearn.backbones.nodes import Nodes, add_prefix
from fleetlearn.tracing import OPSET
from fleetlink.config.model_spec import FeatureMap, PartSpec

_USUAL_SIZE = (224, 224)  # every usual stride and patch divides it
_PREFIX = "backbone/"
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


@dataclass(frozen=True)
class _Input:
    name: str
    type: int
    channels_last: bool
    batch: int | None
    size: Shape | None
    """Like `batch`, None if it is free."""


def adapt(network: ModelProto, part: PartSpec) -> Graph:
    network = _at_our_opset(onnx.inliner.inline_local_functions(network) if network.functions else network)
    source = _input_of(network)
    if source.type == TensorProto.UINT8 and (part.mean or part.std):
        raise ValueError("it takes uint8 frames as they are, so leave out mean and std")
    probed, shapes = _shapes(network, source, [source.size] if source.size else [_USUAL_SIZE, part.shape[:2]])
    taps = find_taps(network.graph, shapes, probed, part.tensors)
    network = _cut(network, taps)
    add_prefix(network.graph, _PREFIX)
    channels = {tap.stride: sum(each.channels for each in taps if each.stride == tap.stride) for tap in taps}
    maps = tuple(FeatureMap(count, stride) for stride, count in channels.items())
    values = sum(math.prod(each.dims) for each in network.graph.initializer)

    # A graph may call its size or batch free and still have one built in, so each way is tried.
    coarsest = taps[-1].stride
    sizes = [None, [coarsest * max(1, round(side / coarsest)) for side in part.shape[:2]], probed]
    has_tokens = any(tap.layout == "tokens" for tap in taps)
    for size in [source.size] if source.size else sizes[has_tokens:]:
        for batch in (None, source.batch or 1):
            model = _wrapped(network, replace(source, size=size, batch=batch), taps, part)
            try:
                _try(graph := Graph(model.SerializeToString(), maps, values), part.shape)
                return graph
            except Exception as error:  # onnxruntime's errors share no base
                failure = error
    raise failure


def _at_our_opset(network: ModelProto) -> ModelProto:
    """A later one stays if the network has an operator that ours lacks."""
    version = next(each.version for each in network.opset_import if each.domain in ("", "ai.onnx"))
    if version < OPSET:
        network = version_converter.convert_version(network, OPSET)
    elif version > OPSET:
        with suppress(Exception):  # the converter's errors and the checker's share no base
            onnx.checker.check_model(converted := version_converter.convert_version(network, OPSET))
            network = converted
    network.ir_version = helper.find_min_ir_version_for(network.opset_import, True)
    return network


def _input_of(network: ModelProto) -> _Input:
    stored = {each.name for each in network.graph.initializer}
    inputs = [each for each in network.graph.input if each.name not in stored]
    if len(inputs) != 1:
        raise ValueError(f"it must take only images, but takes: {', '.join(each.name for each in inputs)}")
    tensor = inputs[0].type.tensor_type
    sides = [side.dim_value if side.dim_value > 0 else None for side in tensor.shape.dim]
    channels_last = len(sides) == 4 and sides[3] == 3
    if len(sides) != 4 or not (channels_last or sides[1] in (3, None)):
        raise ValueError(
            f"it must take RGB images, N×3×H×W or N×H×W×3, but takes {[s or 'any' for s in sides]}"
        )
    if tensor.elem_type not in (*_FLOATS, TensorProto.UINT8):
        raise ValueError(f"it must take floats or uint8, not {TensorProto.DataType.Name(tensor.elem_type)}")
    height, width = sides[1:3] if channels_last else sides[2:]
    size = (height or _USUAL_SIZE[0], width or _USUAL_SIZE[1]) if height or width else None
    return _Input(inputs[0].name, tensor.elem_type, channels_last, sides[0], size)


def _shapes(network: ModelProto, source: _Input, sizes: Sequence[Shape]) -> tuple[Shape, dict[str, Shape]]:
    """The first size that it takes, and then the shape of each float tensor that depends on the pixels."""
    seen = {source.name}
    for node in network.graph.node:
        if node.op_type != "Shape" and not seen.isdisjoint(reads(node)):
            seen.update(filter(None, node.output))
    probe = ModelProto()
    probe.CopyFrom(network)
    names = sorted(seen - {source.name})
    del probe.graph.output[:]
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session, batch = session_for(probe.SerializeToString()), source.batch or 1
    for size in sizes:
        shape = (batch, *size, 3) if source.channels_last else (batch, 3, *size)
        try:
            found = session.run(
                names, {source.name: np.zeros(shape, helper.tensor_dtype_to_np_dtype(source.type))}
            )
        except Exception as error:
            failure = error
            continue
        return size, {
            name: each.shape
            for name, each in zip(names, found, strict=True)
            if isinstance(each, np.ndarray) and each.dtype.kind == "f" and each.shape[:1] == (batch,)
        }
    raise failure


def _cut(network: ModelProto, taps: Sequence[Tap]) -> ModelProto:
    """Only what the taps need, and nothing about shapes."""
    needed, nodes = {tap.name for tap in taps}, []
    for node in reversed(network.graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, reads(node)))
            nodes.append(node)
    stored = [each for each in network.graph.initializer if each.name in needed]
    graph = helper.make_graph(nodes[::-1], "backbone", [], [], stored)
    return helper.make_model(graph, opset_imports=network.opset_import, ir_version=network.ir_version)


def _wrapped(network: ModelProto, source: _Input, taps: Sequence[Tap], part: PartSpec) -> ModelProto:
    nodes = Nodes()
    nodes.constants += network.graph.initializer
    images = _images(nodes, source, part)
    if source.batch is None:
        nodes.add("Identity", [images], _PREFIX + source.name)
        nodes.nodes += network.graph.node
        found = {tap: nodes.add("Cast", [_PREFIX + tap.name], to=TensorProto.FLOAT) for tap in taps}
    else:
        found = _frame_by_frame(nodes, images, network, source, taps)
    strides = {tap.stride: f"stride{tap.stride}" for tap in taps}
    for stride, output in strides.items():
        planes = [_as_planes(nodes, found[tap], tap, source) for tap in taps if tap.stride == stride]
        nodes.add("Identity", [nodes.add("Concat", planes, axis=1) if planes[1:] else planes[0]], output)
    return nodes.model(list(strides.values()), network)


def _images(nodes: Nodes, source: _Input, part: PartSpec) -> str:
    """From our frames to what the network takes."""
    if source.type == TensorProto.UINT8 and source.channels_last and not source.size:
        return INPUT
    x = nodes.add("Transpose", [nodes.add("Cast", [INPUT], to=TensorProto.FLOAT)], perm=[0, 3, 1, 2])
    if source.size:
        batch = nodes.add("Shape", [x], end=1)
        sizes = nodes.add("Concat", [batch, nodes.constant([3, *source.size])], axis=0)
        x = nodes.add("Resize", [x, "", "", sizes], mode="linear")
    if source.type == TensorProto.UINT8:
        x = nodes.add("Round", [x])
    else:
        mean, std = (255 * np.array(each, np.float32)[:, None, None] for each in part.normalisation)
        x = nodes.add("Mul", [nodes.add("Sub", [x, nodes.constant(mean)]), nodes.constant(1 / std)])
    x = nodes.add("Transpose", [x], perm=[0, 2, 3, 1]) if source.channels_last else x
    return nodes.add("Cast", [x], to=source.type)


def _frame_by_frame(
    nodes: Nodes, images: str, network: ModelProto, source: _Input, taps: Sequence[Tap]
) -> dict[Tap, str]:
    """For a network with its batch size built in. Copies of the frame fill its batch."""
    body, frame = Nodes("frame"), f"{_PREFIX}.frame"
    body.add("Expand", [frame, body.constant([source.batch or 1, 1, 1, 1])], _PREFIX + source.name)
    body.nodes += network.graph.node
    firsts = [body.add("Gather", [_PREFIX + tap.name, body.constant(0)]) for tap in taps]
    results = [body.add("Cast", [each], to=TensorProto.FLOAT) for each in firsts]
    nodes.constants += body.constants
    graph = helper.make_graph(
        body.nodes,
        "frame",
        [helper.make_tensor_value_info(frame, source.type, None)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in results],
    )
    found = {tap: f"{name}.all" for tap, name in zip(taps, results, strict=True)}
    nodes.nodes.append(helper.make_node("Scan", [images], [*found.values()], body=graph, num_scan_inputs=1))
    return found


def _as_planes(nodes: Nodes, x: str, tap: Tap, source: _Input) -> str:
    if tap.layout == "tokens":
        assert source.size
        rows, columns = (side // tap.stride for side in source.size)
        patches = [nodes.constant([each]) for each in (-rows * columns, 2**31 - 1, 1)]  # they come last
        x = nodes.add("Slice", [x, *patches])
        x = nodes.add("Reshape", [x, nodes.constant([0, rows, columns, tap.channels])])
    return x if tap.layout == "NCHW" else nodes.add("Transpose", [x], perm=[0, 3, 1, 2])


def _try(graph: Graph, shape: Shape) -> None:
    """A frame must give the same maps in a batch as alone."""
    session = session_for(graph.content)
    frames = np.random.default_rng(0).integers(0, 256, (2, *shape[:2], 3), np.uint8)
    results: list[Any] = [session.run(None, {INPUT: batch}) for batch in (frames, frames[1:])]
    for both, one, described in zip(*results, graph.maps, strict=True):
        if not np.isfinite(both).all():
            raise ValueError("its feature maps hold NaN or infinity")
        is_same = both.shape[:2] == (2, described.channels) and both[1:].shape == one.shape
        if not is_same or np.abs(both[1:] - one).max() > 0.01 * np.abs(one).max():
            raise ValueError("it mixes the frames of a batch")
