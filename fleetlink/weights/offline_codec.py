"""Codes an offline delta: differences from a signed version, and statistics as they are."""

from fleetlink.weights.codec import Codec, Coded, check_values, exact, quantise
from fleetlink.weights.layout import Layout, Parts

# A whole delta travels each time, and nothing makes up for its rounding later. This keeps it to 14%.
STEP_PER_RMS = 0.5


def encode_offline_delta(parts: Parts, layout: Layout, codec: Codec) -> Coded:
    coded: Coded = {}
    for name, values in parts.items():
        check_values(values)
        as_is = codec == "float32" or layout.parts[name].kind == "statistics"
        coded[name] = exact(values) if as_is else quantise(values, STEP_PER_RMS)
    return coded
