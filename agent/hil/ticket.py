"""What the bench prints for a board: enough for each to know the other, for one run."""

import asyncio
import base64
import hashlib
import os
import secrets
import ssl
from typing import NamedTuple

from agent.hil.cable import Cable, Join
from fleetlink.config.address import BrokerAddress
from fleetlink.errors import UserError

DIAL_WITHIN_S = 30.0
_HALF_BYTES = 15  # 120 bits, which base32 writes without padding


class Ticket(NamedTuple):
    fingerprint: bytes
    """Of the bench's certificate."""
    secret: bytes

    @classmethod
    def issue(cls, certificate: bytes) -> "Ticket":
        return cls(_fingerprint(certificate), secrets.token_bytes(_HALF_BYTES))

    @classmethod
    def parse(cls, text: str) -> "Ticket":
        try:
            both = base64.b32decode("".join(text.split()), casefold=True)
        except ValueError:
            both = b""
        if len(both) != 2 * _HALF_BYTES:
            raise UserError("the ticket is cut short or mistyped. Copy the whole command from the bench.")
        return cls(both[:_HALF_BYTES], both[_HALF_BYTES:])

    def __str__(self) -> str:
        return base64.b32encode(self.fingerprint + self.secret).decode().lower()


async def dial(address: str, ticket: Ticket) -> Cable:
    try:
        host, port, _ = BrokerAddress.parse(f"mqtts://{address.strip()}")
    except ValueError:
        raise UserError(f"{address!r} is not HOST:PORT. Copy the whole command from the bench.") from None
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # the ticket pins the certificate instead
    try:
        reader, writer = await asyncio.wait_for(asyncio.open_connection(host, port, ssl=tls), DIAL_WITHIN_S)
    except (OSError, asyncio.TimeoutError) as error:
        cause = os.strerror(error.errno or 0) if isinstance(error, ConnectionRefusedError) else str(error)
        raise UserError(
            f"no bench answers at {address} ({cause or 'timed out'}). Check the cable and the bench."
        ) from None
    if _fingerprint(writer.get_extra_info("ssl_object").getpeercert(binary_form=True)) != ticket.fingerprint:
        writer.close()
        raise UserError(f"the ticket is not from the bench at {address}. Each run prints a new command.")
    cable = Cable(reader, writer)
    cable.send(Join(ticket.secret))
    return cable


def _fingerprint(certificate: bytes) -> bytes:
    return hashlib.sha256(certificate).digest()[:_HALF_BYTES]
