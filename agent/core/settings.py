"""The settings that shape a car's part in the protocol."""

import re
from typing import Annotated, Literal

import msgspec

from fleetlink.config.address import BrokerAddress
from fleetlink.config.fleet import FleetSettings
from fleetlink.config.privacy import Privacy
from fleetlink.config.settings import Positive, Section
from fleetlink.config.unit_defaults import DAILY_MB, PATIENCE_S
from fleetlink.protocol.messages import MAX_MEMBERS

_UDP_LINK = re.compile(r"udp://([^\s/:]{1,15}):(\d{1,5})/?", re.IGNORECASE)


class V2V(Section, frozen=True):
    link: str = "off"
    """`udp://IFACE:PORT` for a radio, `mqtt` to reach nearby cars through the broker, or `off`."""
    profile: Literal["802.11p", "wifi"] = "802.11p"
    """The pace of sending: 802.11p's 3% duty limit (20 kB/s), or ten times that for Wi-Fi."""
    range_m: Positive = 300.0
    """Cars farther away than this are not neighbours, even if they are heard."""
    patience_s: Positive = PATIENCE_S
    """A member with a modem uses it for a transfer that V2V has not finished in this time."""

    def __post_init__(self) -> None:
        if self.kind not in ("off", "mqtt") and self.udp is None:
            raise ValueError(f"v2v.link = {self.link!r} is not udp://IFACE:PORT, mqtt or off")

    @property
    def kind(self) -> str:
        return "udp" if self.udp else self.link.strip().lower()

    @property
    def udp(self) -> tuple[str, int] | None:
        match = _UDP_LINK.fullmatch(self.link.strip())
        return (match[1], int(match[2])) if match and 0 < int(match[2]) < 65536 else None


class UplinkSettings(Section, frozen=True):
    enabled: bool = True
    """Whether the car has a modem. Without one it takes part through its head, and never is one."""
    broker: str = "mqtts://127.0.0.1:8883"
    """The fleet's broker. Enrolment sets it."""
    daily_mb: Positive = DAILY_MB
    """The cellular budget for a UTC day, both ways, with headers. Once it is spent, the car needs a head."""

    def __post_init__(self) -> None:
        BrokerAddress.parse(self.broker)


class Clustering(Section, frozen=True):
    hello_interval_s: Annotated[float, msgspec.Meta(ge=0.05)] = 0.5
    """The time between a car's HELLOs."""
    timeout_s: Positive = 2.4
    """A neighbour that has been silent this long is gone."""
    settle_s: Positive = 2.0
    """How long a car listens at the start, and waits before an election, a merge or giving up a join."""
    max_members: Annotated[int, msgspec.Meta(ge=1, le=MAX_MEMBERS)] = 5
    """The most members that a head takes."""
    hysteresis: bool = True
    """Ask more of a link to join over it than to stay, so that roles do not flap."""
    by_link_life: bool = False
    """Prefer a head that will stay in range for a round's transfers, and use the modem if it will not."""
    by_tasks: bool = False
    """A full head swaps a spare member for a car with a task that its cluster lacks. HELLOs name tasks."""

    def __post_init__(self) -> None:
        if self.timeout_s < 2 * self.hello_interval_s:
            raise ValueError(
                f"timeout_s = {self.timeout_s} lets neighbours expire between HELLOs. "
                f"Raise it to at least {2 * self.hello_interval_s}."
            )


class Masking(Section, frozen=True):
    keyholder: str = ""
    """The [keyholder's](masking.md) public key. With one, this unit never sends an update in the clear."""
    least_group: Annotated[int, msgspec.Meta(ge=2)] = 3
    """Its update is in no sum of fewer cars than this."""

    def __post_init__(self) -> None:
        key = re.sub(r"[\s:]", "", self.keyholder).lower()
        if self.keyholder and not re.fullmatch("[0-9a-f]{64}", key):
            raise ValueError(
                f"keyholder = {self.keyholder!r} is not the 64 hexadecimal digits "
                "that `epc-server keyholder init` printed"
            )
        msgspec.structs.force_setattr(self, "keyholder", key)


class VehicleSettings(Section, frozen=True):
    v2v: V2V = V2V()
    uplink: UplinkSettings = UplinkSettings()
    clustering: Clustering = Clustering()
    privacy: Privacy = Privacy()
    masking: Masking = Masking()

    def __post_init__(self) -> None:
        if not self.uplink.enabled and self.v2v.kind == "off":
            raise ValueError("with uplink.enabled = false and v2v.link = off the car can reach nobody")
        if self.privacy.epsilon and self.clustering.by_tasks:
            raise ValueError(
                "clustering.by_tasks tells every neighbour which tasks this car has samples of, "
                "which privacy.epsilon does not cover. Turn one of them off"
            )

    def clusters_in(self, fleet: FleetSettings) -> bool:
        """A car without a modem needs a head, even in a flat fleet."""
        return self.v2v.kind != "off" and not (fleet.topology == "flat" and self.uplink.enabled)
