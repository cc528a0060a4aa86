"""Where a fleet's broker is."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

DEFAULT_PORT = 8883
CLUSTERED = "mqtts+cluster://"


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


class BrokerAddress(NamedTuple):
    host: str
    port: int
    nodes: tuple[str, ...] = ()
    """The hosts of a clustered broker, of which `host` is the first."""

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        if url.strip().lower().startswith(CLUSTERED):
            return cls._parse_clustered(url)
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

    @classmethod
    def _parse_clustered(cls, url: str) -> "BrokerAddress":
        problem = ValueError(
            f"the broker's address {url!r} is not {CLUSTERED}HOST,HOST,HOST:PORT, with one port"
        )
        try:
            nodes = [
                cls.parse(f"mqtts://{node.strip()}") for node in url.strip()[len(CLUSTERED) :].split(",")
            ]
        except ValueError:
            raise problem from None
        if any(node.port not in (DEFAULT_PORT, nodes[-1].port) for node in nodes):
            raise problem
        return cls(nodes[0].host, nodes[-1].port, tuple(dict.fromkeys(node.host for node in nodes)))

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.nodes or (self.host,)

    def __str__(self) -> str:
        hosts = ",".join(map(bracketed, self.hosts))
        return f"{CLUSTERED if self.nodes else 'mqtts://'}{hosts}:{self.port}"
