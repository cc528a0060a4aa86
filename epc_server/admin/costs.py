"""What a round will cost a car, before any has run."""

import numpy as np

from fleetlink.transport.pacing import PACES
from fleetlink.weights.codec import Codec, Coded, encode_parts
from fleetlink.weights.layout import Layout
from fleetlink.wire import pack

CELLULAR_BIT_PER_S = 1e6  # a poor 4G uplink
_WARM_UP_ROUNDS = 4  # until the residual has its usual size


def round_costs(layout: Layout, codec: Codec) -> list[str]:
    """An estimate, from coding random updates of the model's size."""
    random = np.random.default_rng(0)
    residual: Coded = {}
    for _ in range(_WARM_UP_ROUNDS):
        update = {
            name: random.standard_normal(part.size, np.float32) for name, part in layout.travelling.items()
        }
        coded, residual = encode_parts(update, residual, layout, codec)
    size_bytes = len(pack(coded))
    shared = sum(part.size for part in layout.travelling.values())
    seconds = {name: pace.seconds_for(size_bytes) for name, pace in PACES.items()}
    seconds["cellular at 1 Mbit/s"] = 8 * size_bytes / CELLULAR_BIT_PER_S
    return [
        f"The encoder has {layout.parameters:,} values, of which {shared:,} travel "
        f"({4 * shared / 1e3:,.0f} kB whole).",
        f"A round costs a car about {size_bytes / 1e3:,.1f} kB each way: "
        + ", ".join(f"{time_s:,.2f} s on {link}" for link, time_s in seconds.items())
        + ".",
    ]
