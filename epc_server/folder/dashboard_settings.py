"""The `[dashboard]` table."""

import ipaddress
from typing import Annotated

import msgspec

from fleetlink.config.settings import Section

USUAL_PORT = 8787


class DashboardSettings(Section, frozen=True):
    enabled: bool = True
    """Whether `epc-server start` serves the dashboard and the metrics."""
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] | None = None
    """Unset, it is 8787, or any free port if that is taken. 0 is always any free port."""
    bind: str = "127.0.0.1"
    """The address to listen on. Any but loopback means HTTPS, and the token in `keys/dashboard.token`."""
    require_token: bool = False
    """Ask for the token on loopback too: behind a proxy, or on a machine with other users."""

    def __post_init__(self) -> None:
        try:
            _ = self.address
        except ValueError:
            raise ValueError(
                f"bind = {self.bind!r} is not an IP address such as 127.0.0.1 or 0.0.0.0"
            ) from None

    @property
    def address(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
        bind = self.bind.strip().lower()
        return ipaddress.ip_address("127.0.0.1" if bind == "localhost" else bind)
