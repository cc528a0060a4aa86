"""How soon a car may send its next frame."""

import math
from dataclasses import dataclass

from fleetlink.transport.transfer import V2V_CHUNK_BYTES

HEADER_BYTES = 66  # UDP, IPv4, LLC and the 802.11 MAC


def air_time_s(payload_bytes: int) -> float:
    """At 6 Mbit/s in a 10 MHz channel: 48 bits to a symbol of 8 µs, after a 40 µs preamble."""
    return (40 + 8 * math.ceil((22 + 8 * (payload_bytes + HEADER_BYTES)) / 48)) * 1e-6


@dataclass(frozen=True)
class FramePace:
    duty: float
    min_gap_s: float

    def gap_after_s(self, payload_bytes: int) -> float:
        return max(self.min_gap_s, air_time_s(payload_bytes) / self.duty)

    def seconds_for(self, parcel_bytes: int) -> float:
        return parcel_bytes / V2V_CHUNK_BYTES * self.gap_after_s(V2V_CHUNK_BYTES)


PACES = {
    "802.11p": FramePace(duty=0.03, min_gap_s=0.025),  # ETSI's congestion control on an empty channel
    "wifi": FramePace(duty=0.3, min_gap_s=0.002),  # broadcasts use the slowest rate, and others need room
}
