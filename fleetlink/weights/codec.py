"""A part's values as bytes: exact float32, or quantised and entropy-coded."""

import math
from typing import Literal

import numpy as np
import zstandard
from numpy.typing import NDArray

from fleetlink.errors import Refused
from fleetlink.weights.layout import Layout, Parts, Vector
from fleetlink.weights.sparse import Sparse
from fleetlink.wire import Magnitude, Message

Codec = Literal["compact", "float32"]

STEP_PER_RMS = 3.0  # about half a bit a value; at 4 the fleet learns measurably slower
RESIDUAL_STEP_PER_RMS = 0.1  # the residual is kept to 3%, in a sixth of float32's bytes
MAX_VALUE = 2.0**16  # far above any healthy weight or statistic, and small enough for fixed-point sums
_SMALLEST_STEP = 1e-30  # above float32's subnormals, which processors treat differently
_SKIP = 255  # a gap byte that passes 255 zeros and names no value
# Making one takes as long as using it, and two threads cannot share one.
_idle_decompressors: list[zstandard.ZstdDecompressor] = []


class Exact(Message, frozen=True, tag=0):
    values: bytes


class Quantised(Message, frozen=True, tag=1):
    """The non-zero multiples of `step`, and the runs of zeros between them, as two zstd streams.

    Where most are non-zero, `gaps` and `minus` are empty and `multiples` has them all, with their signs.
    """

    step: Magnitude
    gaps: bytes
    multiples: bytes
    minus: bytes = b""
    """A bit for each multiple. Nearly all are ±1, on which zstd's whole-bit codes would spend 1.5 bits."""


class Masked(Message, frozen=True, tag=2):
    """Whole numbers that nobody can read, as in `fleetlink.weights.ring`."""

    planes: bytes


Coded = dict[str, Exact | Quantised | Masked]
"""By part name."""


def exact(values: Vector) -> Exact:
    return Exact(values.astype("<f4", copy=False).tobytes())


def norm(values: Vector) -> float:
    return math.sqrt(np.square(values).sum())  # numpy sums in pairs, so float32 is exact enough


def quantise(values: Vector, step_per_rms: float = STEP_PER_RMS) -> Quantised:
    sizes = np.abs(values)
    # The largest value always travels. Otherwise evenly spread values would stay in the residual for ever.
    step = min(step_per_rms * norm(values) / math.sqrt(values.size), float(sizes.max()))
    step32 = np.float32(max(step, _SMALLEST_STEP))
    travels = sizes > step32 / 2
    if 2 * np.count_nonzero(travels) > values.size:
        return Quantised(float(step32), b"", _compress(_multiples(values, step32)))
    positions = np.flatnonzero(travels)
    gaps, multiples = _gaps(positions), _multiples(sizes[positions], step32)
    minus = np.packbits(values[positions] < 0).tobytes()
    return Quantised(float(step32), _compress(gaps), _compress(multiples), minus)


def _multiples(values: Vector, step: np.float32) -> bytes:
    scaled = values / step
    np.rint(scaled, out=scaled).clip(-127, 127, out=scaled)
    return scaled.astype(np.int8).tobytes()


def _gaps(positions: NDArray[np.intp]) -> bytes:
    zeros = np.diff(positions, prepend=-1) - 1
    long = np.flatnonzero(zeros >= _SKIP)
    skips, zeros[long] = np.divmod(zeros[long], _SKIP)
    return np.insert(zeros.astype(np.uint8), np.repeat(long, skips), _SKIP).tobytes()


def decode(coded: Exact | Quantised | Masked, size: int) -> Vector:
    """The same bits on every processor: one rounded float32 product per value."""
    if isinstance(coded, Masked):
        raise Refused("it is masked, and its version is not")
    if isinstance(coded, Exact):
        if len(coded.values) != 4 * size:
            raise Refused("wrong shape")
        values: Vector = np.frombuffer(coded.values, "<f4")
        check_values(values)
        return values
    return _dequantised(coded, size).dense()


def _dequantised(coded: Quantised, size: int) -> Sparse:
    products = np.frombuffer(_decompress(coded.multiples, size), np.int8).astype(np.float32)
    if coded.minus:
        if len(coded.minus) != -(-products.size // 8):
            raise Refused("wrong shape")
        minus = np.unpackbits(np.frombuffer(coded.minus, np.uint8), count=products.size).view(np.int8)
        products *= 1 - 2 * minus
    products *= np.float32(coded.step)
    check_values(products)
    if not coded.gaps:
        if products.size != size:
            raise Refused("wrong shape")
        return Sparse(size, products)
    gaps = np.frombuffer(_decompress(coded.gaps, size), np.uint8)
    names_value = gaps != _SKIP
    positions = (gaps + names_value).astype(np.int64)
    positions[:1] -= 1
    positions = positions.cumsum() if names_value.all() else positions.cumsum()[names_value]
    if positions.size != products.size or (positions.size and positions[-1] >= size):
        raise Refused("wrong shape")
    return Sparse(size, products, positions)


def check_values(values: Vector) -> None:
    if not -MAX_VALUE <= values.min(initial=0) <= values.max(initial=0) <= MAX_VALUE:
        raise Refused("values are not finite" if not np.isfinite(values).all() else "values are too large")


def decode_parts(coded: Coded, layout: Layout) -> Parts:
    return {name: part.dense() for name, part in decode_sparse(coded, layout).items()}


def decode_sparse(coded: Coded, layout: Layout) -> dict[str, Sparse]:
    travelling, parts = layout.travelling, {}
    if not coded.keys() <= travelling.keys():
        raise Refused("made for another model")
    for name, part in coded.items():
        size = travelling[name].size
        parts[name] = (
            _dequantised(part, size) if isinstance(part, Quantised) else Sparse(size, decode(part, size))
        )
    return parts


def encode_parts(parts: Parts, residual: Coded, layout: Layout, codec: Codec) -> tuple[Coded, Coded]:
    """Adds the residual of earlier rounding. Returns what to send, and the new residual."""
    coded: Coded = {}
    residual = dict(residual)
    for name, values in parts.items():
        if name in residual:
            values = values + decode(residual.pop(name), values.size)
        check_values(values)
        if codec == "float32" or layout.parts[name].kind == "statistics":
            coded[name] = exact(values)
        else:
            coded[name] = quantise(values)
            residual[name] = quantise(values - decode(coded[name], values.size), RESIDUAL_STEP_PER_RMS)
    return coded, residual


def _compress(data: bytes) -> bytes:
    # These streams hardly repeat, so only zstd's entropy coder helps, and short matches cost bytes.
    parameters = zstandard.ZstdCompressionParameters.from_level(1, min_match=7, write_content_size=True)
    return zstandard.ZstdCompressor(compression_params=parameters).compress(data)


def _decompress(data: bytes, limit_bytes: int) -> bytes:
    try:
        decompressor = _idle_decompressors.pop()
    except IndexError:
        decompressor = zstandard.ZstdDecompressor()
    try:
        if not 0 <= zstandard.frame_content_size(data) <= limit_bytes:
            raise Refused("expands beyond the model's size")
        return decompressor.decompress(data)
    except zstandard.ZstdError:
        raise Refused("damaged compressed data") from None
    finally:
        _idle_decompressors.append(decompressor)
