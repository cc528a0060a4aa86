"""The fleet's MQTT topics, and who may use which. Both brokers take their rules from here."""

from fleetlink.security.identity import EPC
from fleetlink.security.masks import KEYHOLDER

FLEET = "fleet/all"
VERSIONS = "fleet/versions"
V2V = "fleet/v2v/"
EVERYONE = "_all"  # no car's name starts with an underscore


def up(vehicle: str) -> str:
    return f"fleet/up/{vehicle}"


def down(vehicle: str) -> str:
    return f"fleet/down/{vehicle}"


def v2v(to: str, sender: str) -> str:
    return f"{V2V}{to}/{sender}"


def readable(client: str) -> tuple[str, ...]:
    if client == EPC:
        return (up("+"),)
    if client == KEYHOLDER:
        return (down(client),)
    return (FLEET, VERSIONS, down(client), v2v(EVERYONE, "+"), v2v(client, "+"))


def writable(client: str) -> tuple[str, ...]:
    if client == EPC:
        return (FLEET, VERSIONS, down("+"))
    if client == KEYHOLDER:
        return (up(client),)
    return (up(client), v2v("+", client))
