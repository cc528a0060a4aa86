"""What a round will cost a car, before any has run."""

from collections.abc import Iterator

import numpy as np

from fleetlink.config.fleet import FleetSettings
from fleetlink.config.unit_defaults import DAILY_MB, PATIENCE_S
from fleetlink.transport.pacing import PACES
from fleetlink.weights.codec import Codec, Coded, encode_parts
from fleetlink.weights.layout import Layout
from fleetlink.weights.ring import bits_for
from fleetlink.weights.whole_steps import ring_of
from fleetlink.wire import pack

CELLULAR_BIT_PER_S = 1e6  # a poor 4G uplink
_WARM_UP_ROUNDS = 4  # until the residual has its usual size
_WORKING_DAY_H = 8
_MASKED_UPDATES = 30  # in one sum
_HEADERS = 1.1  # TLS, TCP and IP


def round_costs(layout: Layout, settings: FleetSettings) -> list[str]:
    """An estimate, from coding random updates of the model's size."""
    down_bytes = size_bytes = _update_bytes(layout, settings.codec)
    ways = "each way"
    if settings.aggregation.masked:
        rings = (ring_of(part, bits_for(_MASKED_UPDATES)) for part in layout.travelling.values())
        size_bytes = sum(ring.bits * ring.size for ring in rings) // 8
        ways = f"up, with masks for up to 20 cars, and {down_bytes / 1e3:,.1f} kB down"
    shared = sum(part.size for part in layout.travelling.values())
    seconds = {name: pace.seconds_for(size_bytes) for name, pace in PACES.items()}
    seconds["cellular at 1 Mbit/s"] = 8 * size_bytes / CELLULAR_BIT_PER_S
    warnings = [
        *_v2v_warnings(size_bytes, settings),
        *_cellular_warnings((size_bytes + down_bytes) // 2, layout, settings),
    ]
    return [
        f"The encoder has {layout.parameters:,} values, of which {shared:,} travel "
        f"({4 * shared / 1e3:,.0f} kB whole).",
        f"A round costs a car about {size_bytes / 1e3:,.1f} kB {ways}: "
        + ", ".join(f"{time_s:,.2f} s on {link}" for link, time_s in seconds.items())
        + ".",
        *(f"Warning: {warning}" for warning in warnings),
    ]


def _update_bytes(layout: Layout, codec: Codec) -> int:
    random = np.random.default_rng(0)
    residual: Coded = {}
    for _ in range(_WARM_UP_ROUNDS):
        update = {
            name: random.standard_normal(part.size, np.float32) for name, part in layout.travelling.items()
        }
        coded, residual = encode_parts(update, residual, layout, codec)
    return len(pack(coded))


def _v2v_warnings(size_bytes: int, settings: FleetSettings) -> Iterator[str]:
    if settings.topology == "flat":
        return
    rounds, one_way_s = settings.rounds, PACES["802.11p"].seconds_for(size_bytes)
    wait_s = min(rounds.head_wait_s, rounds.deadline_s / 2)
    limits = {
        f"a head waits {wait_s:g} s for its members (rounds.head_wait_s)": wait_s,
        f"a member turns to its modem after {PATIENCE_S:g} s (v2v.patience_s on the units)": PATIENCE_S,
        f"a round, which needs both ways, has {rounds.deadline_s:g} s (rounds.deadline_s)": rounds.deadline_s
        / 2,
    }
    if passed := [limit for limit, limit_s in limits.items() if one_way_s > limit_s]:
        yield (
            f"a round will not fit V2V. An update takes {one_way_s:,.1f} s on 802.11p, but "
            f"{', and '.join(passed)}. Train fewer weights, or raise that."
        )


def _cellular_warnings(size_bytes: int, layout: Layout, settings: FleetSettings) -> Iterator[str]:
    interval_s = max(settings.rounds.min_interval_s, 2 * 8 * size_bytes / CELLULAR_BIT_PER_S)
    hours = DAILY_MB * 1e6 / (2 * size_bytes * _HEADERS) * interval_s / 3600
    if hours < _WORKING_DAY_H:
        yield (
            f"a day's rounds will not fit a unit's default cellular budget of {DAILY_MB:g} MB. With a round "
            f"every {interval_s:,.3g} s, a car without a head spends it in {hours:.1f} hours. "
            "Train fewer weights, or raise rounds.min_interval_s, or uplink.daily_mb on the units."
        )
    if layout.whole_bytes * _HEADERS > DAILY_MB * 1e6:
        yield (
            "a car that has fallen behind needs the whole encoder, which is more than its default "
            f"cellular budget of {DAILY_MB:g} MB a day. Train fewer weights, or raise uplink.daily_mb."
        )
