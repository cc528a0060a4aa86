"""Checks and scales real numbers, be they signals or targets."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fleetlearn.samples import Array
from fleetlink.errors import Unfit

if TYPE_CHECKING:
    from torch import Tensor


def finite(values: Array, name: str) -> Array:
    if values.dtype.kind not in "biuf":
        raise Unfit(f"{name} holds {values.dtype} values, not numbers")
    with np.errstate(over="ignore"):
        single = np.ascontiguousarray(values, "<f4")
    if not np.isfinite(single).all():
        raise Unfit(f"{name} holds NaN or infinity, or a value too large for float32")
    return single


def to_unit_range(values: Tensor, span: tuple[float, float] | None) -> Tensor:
    return values if span is None else (values - span[0]) * (2 / (span[1] - span[0])) - 1
