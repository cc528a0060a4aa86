"""The path that heads and the EPC share: check an update, and clip it."""

import math

from fleetlink.errors import Refused
from fleetlink.protocol.messages import Contribution, Norms, Version
from fleetlink.weights.codec import Coded, decode_sparse, norm
from fleetlink.weights.layout import Layout, Parts
from fleetlink.weights.sparse import Sparse


def check_and_clip(contribution: Contribution, layout: Layout) -> Parts:
    """The values of a contribution whose base has been verified, each part cut to the base's clip."""
    parts, _ = measure_and_clip(contribution.parts, contribution.base.peek(Version), layout)
    return {name: part.dense() for name, part in parts.items()}


def measure_and_clip(coded: Coded, base: Version, layout: Layout) -> tuple[dict[str, Sparse], Norms]:
    """Also each part's length before the cut."""
    if not coded:
        raise Refused("empty")
    parts = decode_sparse(coded, layout)
    norms = {name: norm(part.values) for name, part in parts.items()}
    long = (name for name in parts if norms[name] > base.clip.get(name, math.inf))
    return parts | {name: parts[name].times(base.clip[name] / norms[name]) for name in long}, norms
