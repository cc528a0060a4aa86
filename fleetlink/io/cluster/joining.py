"""Where a Dask cluster is, and a client of it."""

import ipaddress
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fleetlink.config.address import bracketed
from fleetlink.errors import UserError
from fleetlink.io.cluster.key import read_key

DEFAULT_PORT = 8786
JOIN_TIMEOUT_S = 30.0
"""Long enough for a scheduler that is just starting on a busy machine."""


@dataclass(frozen=True)
class Cluster:
    host: str
    port: int
    """Of the scheduler."""
    key: str = field(repr=False)

    @classmethod
    def at(cls, address: str, key_file: Path) -> "Cluster":
        """`address` is tls://HOST:PORT, HOST:PORT or HOST."""
        text = address.strip()
        try:
            parts = urlsplit(text if "://" in text else f"tls://{text}")
            host, port = parts.hostname, parts.port
            if parts.scheme != "tls" or not host or port == 0 or parts.path.strip("/") or parts.username:
                raise ValueError
        except ValueError:
            raise UserError(f"the cluster's address {address!r} is not tls://HOST:PORT") from None
        return cls(one_host(host), port or DEFAULT_PORT, read_key(key_file))

    @property
    def address(self) -> str:
        return f"tls://{bracketed(self.host)}:{self.port}"

    def security(self) -> Any:
        from distributed import Security

        roles = ("client", "scheduler", "worker")
        files = {f"tls_{role}_{part}": self.key for role in roles for part in ("cert", "key")}
        return Security(require_encryption=True, tls_ca_file=self.key, **files)

    def join(self, timeout_s: float = JOIN_TIMEOUT_S) -> Any:
        """A `distributed.Client`, for the caller to close."""
        with self._explaining():
            return self._client(timeout_s, asynchronous=False)

    async def join_async(self, timeout_s: float = JOIN_TIMEOUT_S, direct_to_workers: bool = False) -> Any:
        """The same on the running event loop: its methods are awaited."""
        with self._explaining():
            return await self._client(timeout_s, asynchronous=True, direct_to_workers=direct_to_workers)

    def _client(self, timeout_s: float, **options: bool) -> Any:
        from distributed import Client

        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # callers get each failure raised
        return Client(
            self.address,
            security=self.security(),
            timeout=timeout_s,
            set_as_default=False,
            **options,
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if "certificate" in str(error).lower():
                raise UserError(
                    f"the scheduler at {self.address} has another cluster key. Copy its file to this machine."
                ) from None
            raise UserError(
                f"no scheduler answers at {self.address}. Start it with: epc-server cluster scheduler"
            ) from None


def one_host(host: str) -> str:
    """Given a wildcard, Dask listens everywhere, and looks up a public address's route to learn its own."""
    try:
        found = {str(each[4][0]) for each in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        raise UserError(
            f"the host {host!r} is not known. Check its spelling, or give its IP address."
        ) from None
    if any(ipaddress.ip_address(each).is_unspecified for each in found):
        raise UserError(f"{host} means every address. Give the one by which the other machines reach it.")
    return host
