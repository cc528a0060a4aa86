"""From a trained encoder to the update that leaves the car: in the clear, or masked."""

from typing import NamedTuple

import numpy as np

from fleetlink.protocol.masking import MaskTerms
from fleetlink.protocol.messages import Norms
from fleetlink.protocol.release import changes_between
from fleetlink.security.masks import UpdateSecret
from fleetlink.weights.codec import (
    RESIDUAL_STEP_PER_RMS,
    Codec,
    Coded,
    check_values,
    decode_parts,
    encode_parts,
    quantise,
)
from fleetlink.weights.layout import Layout, Parts
from fleetlink.weights.sums import clipped, norms_of
from fleetlink.weights.whole_steps import round_statistics, round_weights


class CodedUpdate(NamedTuple):
    parts: Coded
    residual: Coded
    norms: Norms


def code_update(trained: Parts, base: Parts, residual: Coded, layout: Layout, codec: Codec) -> CodedUpdate:
    coded, residual = encode_parts(changes_between(base, trained, layout), residual, layout, codec)
    return CodedUpdate(coded, residual, norms_of(decode_parts(coded, layout)))


def mask_update(
    trained: Parts,
    base: Parts,
    residual: Coded,
    clip: dict[str, float],
    layout: Layout,
    shares: dict[str, float],
    terms: MaskTerms,
    secret: UpdateSecret,
) -> CodedUpdate:
    """Nobody else can weigh or cut it, so the car scales its weights to their share, and clips the rest."""
    coded: Coded = {}
    carried, residual = decode_parts(residual, layout), dict(residual)
    for name, change in changes_between(base, trained, layout).items():
        check_values(change)
        if layout.parts[name].kind == "statistics":
            steps = round_statistics(clipped({name: change}, clip)[name])
        else:
            before = carried.get(name, np.zeros_like(change))
            steps, left = round_weights(change, shares[name], before, terms.steps[name])
            residual[name] = quantise(left, RESIDUAL_STEP_PER_RMS)
        ring = terms.ring(name, layout)
        coded[name] = ring.pack(steps.astype(ring.dtype) + secret.mask(name, ring))
    return CodedUpdate(coded, residual, dict.fromkeys(coded, 0.0))
