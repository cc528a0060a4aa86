"""How an encoder's named tensors are grouped into the flat parts that are averaged and sent."""

import hashlib
import math
from collections.abc import Mapping
from typing import Literal

import msgpack
import msgspec
import numpy as np
from numpy.typing import NDArray

from fleetlink.errors import Refused
from fleetlink.wire import unpack

Vector = NDArray[np.float32]
Tensors = dict[str, Vector]
"""Shaped arrays by tensor name."""
Parts = dict[str, Vector]
"""Flat arrays by part name. Never changed in place."""


class Part(msgspec.Struct, frozen=True):
    """`statistics` are averaged as plain values; a `frozen` part never travels."""

    kind: Literal["weights", "statistics", "frozen"]
    shapes: dict[str, tuple[int, ...]]

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())


class FrozenFile(msgspec.Struct, frozen=True):
    sha256: str
    size: int
    """In values."""

    @property
    def name(self) -> str:
        return f"frozen-{self.sha256}.safetensors"


class Layout(msgspec.Struct, frozen=True):
    parts: dict[str, Part]
    frozen: FrozenFile | None = None
    """The layers that are never trained. A fleet founded by release 0.1 has them among its parts instead."""

    @property
    def parameters(self) -> int:
        return sum(part.size for part in self.parts.values()) + (self.frozen.size if self.frozen else 0)

    @property
    def whole_bytes(self) -> int:
        """What travels, as float32."""
        return 4 * sum(part.size for part in self.travelling.values())

    @property
    def travelling(self) -> dict[str, Part]:
        return {name: part for name, part in self.parts.items() if part.kind != "frozen"}

    def flatten(self, tensors: Mapping[str, Vector]) -> Parts:
        return {
            name: np.concatenate([tensors[tensor].ravel() for tensor in sorted(part.shapes)], dtype="<f4")
            for name, part in self.parts.items()
        }

    def tensors(self, parts: Mapping[str, Vector]) -> Tensors:
        """Views into `parts`, in name order."""
        tensors: Tensors = {}
        for name, values in parts.items():
            start = 0
            for tensor, shape in sorted(self.parts[name].shapes.items()):
                end = start + math.prod(shape)
                tensors[tensor] = values[start:end].reshape(shape)
                start = end
        return dict(sorted(tensors.items()))

    def sha256(self, parts: Mapping[str, Vector]) -> bytes:
        """Covers the little-endian float32 tensors in name order."""
        digest = hashlib.sha256()
        for tensor in self.tensors(parts).values():
            digest.update(tensor.astype("<f4", copy=False).tobytes())
        return digest.digest()


def pack_parts(parts: Parts) -> bytes:
    packed: bytes = msgpack.packb(
        {name: values.astype("<f4", copy=False).data for name, values in parts.items()}
    )
    return packed


def unpack_parts(data: bytes) -> Parts:
    try:
        return {name: np.frombuffer(raw, "<f4") for name, raw in unpack(data, dict[str, bytes]).items()}
    except ValueError:
        raise Refused("malformed message") from None
