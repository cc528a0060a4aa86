"""Reads the packets that a fleet's clients send, and refuses any other by its header."""

from typing import Any

from amqtt.adapters import BufferReader
from amqtt.errors import AMQTTError, MQTTError, NoDataError
from amqtt.mqtt import packet, packet_class

from epc_server.runtime.broker.tls_stream import TlsStream
from fleetlink.errors import Refused
from fleetlink.transport.transfer import MAX_PACKET_BYTES

MAX_CONTROL_BYTES = 1024  # several times a car's name and all its filters
_MAX_BYTES = {packet.PUBLISH: MAX_PACKET_BYTES} | dict.fromkeys(
    (packet.CONNECT, packet.PUBACK, packet.SUBSCRIBE, packet.UNSUBSCRIBE, packet.PINGREQ, packet.DISCONNECT),
    MAX_CONTROL_BYTES,
)
UNEXPECTED = "sent a kind of packet that the fleet does not use"


async def read_packet(stream: TlsStream) -> Any:
    try:
        if (header := await packet.MQTTFixedHeader.from_stream(stream)) is None:
            raise EOFError
        if header.packet_type not in _MAX_BYTES:
            raise Refused(UNEXPECTED)
        if header.remaining_length > _MAX_BYTES[header.packet_type]:
            raise Refused(f"sent a packet of over {_MAX_BYTES[header.packet_type]:,} bytes")
        body = BufferReader(await stream.read(header.remaining_length))
        return await packet_class(header).from_stream(body, header)
    except (AMQTTError, MQTTError, NoDataError, ValueError):
        raise Refused("sent a malformed packet") from None
