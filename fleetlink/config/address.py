"""Where a fleet's broker is."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

DEFAULT_PORT = 8883


class BrokerAddress(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        problem = ValueError(
            f"the broker's address {url!r} is not mqtts://HOST:PORT, with a port from 1 to 65535"
        )
        try:
            parts = urlsplit(url.strip())
            host, port = parts.hostname or "", parts.port
            host.encode("idna")
        except ValueError:
            raise problem from None
        extras = parts.path.strip("/") or parts.username or parts.query or parts.fragment
        if parts.scheme != "mqtts" or not re.fullmatch(r"[a-z0-9_.:-]+", host) or port == 0 or extras:
            raise problem
        return cls(host, port or DEFAULT_PORT)

    def __str__(self) -> str:
        return (
            f"mqtts://[{self.host}]:{self.port}" if ":" in self.host else f"mqtts://{self.host}:{self.port}"
        )
