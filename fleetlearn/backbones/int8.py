"""Turns a traced network of convolutions, batch norms, ReLUs or ReLU6s, and sums into 8-bit arithmetic.

It needs no frames: a batch norm says how its output is spread (Nagel et al., 2019, arXiv:1906.04721).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import ModelProto, NodeProto, helper, numpy_helper

from fleetlearn.backbones.nodes import Nodes

_DEVIATIONS = 5.0  # from a channel's mean, beyond which its values are clipped
_LARGEST_WEIGHT = 64  # without VNNI, x86 sums two products of a byte and a weight in 16 bits
_EPSILON = 1e-5  # of torch's batch norm
_CEILINGS = {"Relu": np.inf, "Clip": 6.0}  # torch writes ReLU6 as Clip
Values = NDArray[np.float64]


@dataclass
class _Spread:
    """Of a tensor, by channel."""

    mean: Values
    variance: Values
    has_relu: bool = False
    """If so, the others are those before it."""
    ceiling: float = np.inf
    """Of its ReLU."""

    def bounds(self) -> tuple[Values, Values]:
        reach = _DEVIATIONS * np.sqrt(self.variance)
        low = np.minimum(self.mean - reach, 0) * (not self.has_relu)
        return low, (self.mean + reach).clip(1e-6, self.ceiling)

    def expected(self) -> Values:
        if not self.has_relu:
            return self.mean
        return (self.mean + np.sqrt(self.mean**2 + 0.64 * self.variance)) / 2  # close, for a normal one


@dataclass
class _Bytes:
    """A uint8 tensor, whose channel c stands for `(byte - zero) * step * gain[c] + shift[c]`."""

    name: str
    step: float
    zero: int
    gain: Values
    shift: Values | float = 0.0


def to_int8(model: ModelProto, mean: Values, std: Values) -> ModelProto:
    """`model` takes normalised N×3×H×W floats. The result takes uint8 N×H×W×3, with this mean and std."""
    writer = _Writer(model)
    source, zero = model.graph.input[0].name, round(float(mean.mean()))
    planes = writer.add("Transpose", [source], perm=[0, 3, 1, 2])
    writer.tensors[source] = _Bytes(planes, 1.0, zero, 1 / std, (zero - mean) / std)
    for name, node in writer.makers.items():
        result = writer.convolution(node, name) if node.op_type == "Conv" else writer.sum(node)
        writer.round(result, name)
    for output in model.graph.output:
        x = writer.tensors[output.name]
        gain = writer.constant(x.gain.astype(np.float32)[:, None, None])
        writer.add("Mul", [writer.floats(x), gain], output.name)
    return writer.model([each.name for each in model.graph.output], model)


class _Writer(Nodes):
    """Writes QuantizeLinear and DequantizeLinear around each operator, which a runtime fuses with it."""

    def __init__(self, model: ModelProto) -> None:
        super().__init__()
        self.tensors: dict[str, _Bytes] = {}
        self.makers: dict[str, NodeProto] = {}
        """The Conv or the Add behind each tensor that is rounded, in the order in which they run."""
        self._folded: dict[str, tuple[Values, Values]] = {}
        self._spreads = {model.graph.input[0].name: _Spread(np.zeros(3), np.ones(3))}
        self._summed: dict[str, list[str]] = {}
        self._read(model)

    def _read(self, model: ModelProto) -> None:
        stored = {each.name: numpy_helper.to_array(each).astype(float) for each in model.graph.initializer}
        reader = {name: node for node in model.graph.node for name in node.input}
        for node in model.graph.node:
            if node.op_type == "Conv":
                norm = reader[node.output[0]]
                gamma, beta, mean, variance = (stored[name] for name in norm.input[1:])
                factor = gamma / np.sqrt(variance + _EPSILON)
                ceiling = _CEILINGS.get(reader[norm.output[0]].op_type)
                has_relu = ceiling is not None
                name = (reader[norm.output[0]] if has_relu else norm).output[0]
                self._folded[name] = stored[node.input[1]] * factor[:, None, None, None], beta - mean * factor
                self._spreads[name] = _Spread(beta, variance * factor**2, has_relu, ceiling or np.inf)
                self.makers[name], self._summed[name] = node, [name]
            elif node.op_type == "Add":
                name, (a, b) = node.output[0], (self._spreads[each] for each in node.input)
                self._spreads[name] = _Spread(a.mean + b.mean, a.variance + b.variance)
                self.makers[name] = node
                together = [name, *self._summed[node.input[0]], *self._summed[node.input[1]]]
                self._summed |= dict.fromkeys(together, together)

    def _gain(self, name: str) -> Values:
        """Gives a weak channel finer steps than a strong one. Tensors that are summed have the same."""
        size = np.abs([self._spreads[each].bounds() for each in self._summed[name]]).max((0, 1))
        if self._spreads[name].ceiling < np.inf:
            return np.ones(len(size))  # the range's end must be the ceiling, in every channel
        # The root shares the unevenness with the next weights (Xiao et al., 2023, arXiv:2211.10438).
        gain: Values = np.sqrt(np.maximum(size / np.median(size), 0.25))
        return gain

    def convolution(self, conv: NodeProto, name: str) -> str:
        x, (weight, bias), gain = self.tensors[conv.input[0]], self._folded[name], self._gain(name)

        def by_input(values: Values) -> Values:
            return values.reshape(-1, weight.shape[1], 1, 1)  # by output, if it is depthwise

        expected = self._spreads[conv.input[0]].expected()
        mean = (bias + (weight * by_input(expected)).sum((1, 2, 3))) / gain
        weight = weight * by_input(x.gain) / gain[:, None, None, None]
        steps = np.abs(weight).max((1, 2, 3)) / _LARGEST_WEIGHT
        steps = np.maximum(steps, np.abs(mean) / x.step / 2**29 + 1e-12)  # the bias must fit 32 bits
        whole = _rounded(weight / steps[:, None, None, None])
        # The bias makes up for what rounding the weights does to the mean.
        bias = mean - steps * (whole * by_input((expected - x.shift) / x.gain)).sum((1, 2, 3))
        inputs = [
            self.floats(x),
            self._stored(whole.astype(np.int8), steps),
            self._stored(np.round(bias / steps / x.step).astype(np.int32), steps * x.step),
        ]
        options = {each.name: helper.get_attribute_value(each) for each in conv.attribute}
        return self.add("Conv", inputs, **options)

    def sum(self, add: NodeProto) -> str:
        return self.add("Add", [self.floats(self.tensors[name]) for name in add.input])

    def round(self, floats: str, name: str) -> None:
        """A range that starts at 0 is the ReLU."""
        gain = self._gain(name)
        low, high = (bound / gain for bound in self._spreads[name].bounds())
        step = float(high.max() - low.min()) / 255
        zero = round(-low.min() / step)
        rounded = self.add("QuantizeLinear", [floats, *self._scale(step, np.uint8(zero))])
        self.tensors[name] = _Bytes(rounded, step, zero, gain)

    def floats(self, x: _Bytes) -> str:
        return self.add("DequantizeLinear", [x.name, *self._scale(x.step, np.uint8(x.zero))])

    def _stored(self, whole: NDArray[Any], steps: Values) -> str:
        scale = self._scale(steps, np.zeros(len(steps), whole.dtype))
        return self.add("DequantizeLinear", [self.constant(whole), *scale], axis=0)

    def _scale(self, step: ArrayLike, zero: ArrayLike) -> list[str]:
        return [self.constant(np.asarray(step, np.float32)), self.constant(zero)]


def _rounded(weight: Values) -> Values:
    """Keeps each kernel's sum, since neighbouring pixels are alike (Guo et al., 2022, arXiv:2202.07471)."""
    kernels = weight.reshape(*weight.shape[:2], -1)
    low = np.floor(kernels)
    ranks = np.argsort(np.argsort(low - kernels, kind="stable"))
    whole: Values = low + (ranks < np.round((kernels - low).sum(2, keepdims=True)))
    return whole.clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT).reshape(weight.shape)
