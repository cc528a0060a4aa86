"""The path that heads and the EPC share: check an update, and clip it."""

from fleetlink.errors import Refused
from fleetlink.protocol.messages import Contribution, Norms, Version
from fleetlink.weights.codec import decode_parts
from fleetlink.weights.layout import Layout, Parts
from fleetlink.weights.sums import clipped, norms_of


def check_and_clip(contribution: Contribution, layout: Layout) -> Parts:
    """The values of a contribution whose base has been verified, each part cut to the base's clip."""
    return measure_and_clip(contribution, layout)[0]


def measure_and_clip(contribution: Contribution, layout: Layout) -> tuple[Parts, Norms]:
    """Also each part's length before the cut."""
    if not contribution.parts:
        raise Refused("empty")
    clip = contribution.base.peek(Version).clip
    parts = decode_parts(contribution.parts, layout)
    norms = norms_of(parts)
    return clipped(parts, clip, norms), norms
