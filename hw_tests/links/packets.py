"""What MQTT 3.1.1, TLS 1.3 and TCP over IPv4 add to a payload."""

import math
from typing import NamedTuple

from fleetlink.transport import topics

SEGMENT_BYTES = 1448  # a 1,500-byte MTU
TCP_IP_BYTES = 52  # with timestamps
TLS_RECORD_BYTES, TLS_OVERHEAD_BYTES = 16384, 22
_ID_BYTES = 2  # of an MQTT packet that is acknowledged


def tcp_bytes(size_bytes: int) -> int:
    return size_bytes + TCP_IP_BYTES * math.ceil(size_bytes / SEGMENT_BYTES)


def acknowledgement_bytes(size_bytes: int) -> int:
    """In the other direction, for every second segment."""
    return TCP_IP_BYTES * math.ceil(size_bytes / SEGMENT_BYTES / 2)


def mqtt_bytes(body_bytes: int) -> int:
    """One MQTT packet on the wire."""
    packet = 1 + max(1, math.ceil(body_bytes.bit_length() / 7)) + body_bytes
    return tcp_bytes(packet + TLS_OVERHEAD_BYTES * math.ceil(packet / TLS_RECORD_BYTES))


class Packet(NamedTuple):
    size_bytes: int
    reply_bytes: int
    """The acknowledgements of TCP and MQTT."""


def publish(topic: str, payload: bytes) -> Packet:
    return _packet(2 + len(topic) + len(payload), acknowledged=not topic.startswith(topics.V2V))


def subscribe(topic: str) -> Packet:
    return _packet(2 + len(topic) + 1, acknowledged=True)


def _packet(body_bytes: int, acknowledged: bool) -> Packet:
    size_bytes = mqtt_bytes(body_bytes + _ID_BYTES * acknowledged)
    return Packet(size_bytes, acknowledgement_bytes(size_bytes) + mqtt_bytes(_ID_BYTES) * acknowledged)


PING_BYTES = mqtt_bytes(0) + TCP_IP_BYTES
HANDSHAKE_BYTES = 1900
"""Each way: TCP's and TLS's handshakes with a certificate, and MQTT's CONNECT. An estimate."""
