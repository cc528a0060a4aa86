"""Finds the feature maps in any ONNX network, by running it once and looking at the shapes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from onnx import GraphProto, NodeProto

Shape = Sequence[int]
_FINEST_STRIDE = 4  # finer maps cost a branch much time, and say little
_MOST_EXTRA_TOKENS = 8  # a class token, and registers


class Tap(NamedTuple):
    """A tensor that holds a feature map."""

    name: str
    layout: Literal["NCHW", "NHWC", "tokens"]
    channels: int
    stride: int


def stride_of(frame: Shape, grid: Shape) -> int:
    """Padding, or the lack of it, leaves a grid a cell or two off."""
    patch = frame[0] // grid[0]
    if [patch * cells for cells in grid] == list(frame):
        return patch
    return 1 << max(0, round(math.log2(max(frame) / max(grid))))


def find_taps(
    graph: GraphProto, shapes: Mapping[str, Shape], frame: Shape, named: Sequence[str]
) -> list[Tap]:
    """The named tensors, or else the outputs that are maps, or else the end of each stage."""
    taps = {name: tap for name, shape in shapes.items() if (tap := _as_tap(name, shape, frame))}
    if unfit := [name for name in named if name not in taps]:
        found = ", ".join(tap.name for tap in _stage_ends(graph, shapes, taps)) or "none"
        raise ValueError(f"it has no feature map named {unfit[0]!r}. Those that end its stages are: {found}")
    chosen = [taps[name] for name in named or [each.name for each in graph.output] if name in taps]
    if not named:
        chosen = [tap for tap in chosen if tap.stride >= _FINEST_STRIDE] or _stage_ends(graph, shapes, taps)
    if not chosen:
        raise ValueError(f"it has no feature map at a stride of {_FINEST_STRIDE} or more")
    return sorted(chosen, key=lambda tap: tap.stride)


def reads(node: NodeProto) -> Iterator[str]:
    """Also what the graphs inside an If or a Loop read."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from reads(inner)
        yield from (each.name for each in attribute.g.output)


def _stage_ends(graph: GraphProto, shapes: Mapping[str, Shape], taps: Mapping[str, Tap]) -> list[Tap]:
    """At each stride the first map from which a coarser one is made, or else the last."""
    attention = [shapes.get(node.output[0]) for node in graph.node if node.op_type == "Softmax"]
    last: dict[int, Tap] = {}
    handed_on: dict[int, Tap] = {}
    order: dict[str, int] = {}
    for place, node in enumerate(graph.node):
        tap = taps.get(node.output[0])
        if tap is None or node.op_type == "Pad" or shapes[tap.name] in attention:
            continue
        if tap.layout == "tokens" and node.op_type not in ("Add", "LayerNormalization"):
            continue  # a step inside a block
        last[tap.stride], order[tap.name] = tap, place
        for finer in (taps[name] for name in node.input if name in order and taps[name].stride < tap.stride):
            if order[finer.name] <= order[handed_on.get(finer.stride, finer).name]:
                handed_on[finer.stride] = finer
    return [tap for stride, tap in (last | handed_on).items() if stride >= _FINEST_STRIDE]


def _as_tap(name: str, shape: Shape, frame: Shape) -> Tap | None:
    if len(shape) == 3:
        for patch in range(_FINEST_STRIDE, min(frame)):
            cells = (frame[0] // patch) * (frame[1] // patch)
            if frame[0] % patch == frame[1] % patch == 0 <= shape[1] - cells <= _MOST_EXTRA_TOKENS:
                return Tap(name, "tokens", shape[2], patch)
    elif len(shape) == 4:
        if _covers(frame, shape[2:]):
            return Tap(name, "NCHW", shape[1], stride_of(frame, shape[2:]))
        if _covers(frame, shape[1:3]):
            return Tap(name, "NHWC", shape[3], stride_of(frame, shape[1:3]))
    return None


def _covers(frame: Shape, grid: Shape) -> bool:
    """Whether it has the frame's proportions, but for rounding."""
    skew = abs(grid[0] * frame[1] - grid[1] * frame[0])
    return min(grid) > 1 and skew <= (0 if frame[0] == frame[1] else frame[0] + frame[1])
