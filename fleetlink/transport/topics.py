"""The fleet's MQTT topics, and who may use which. Both brokers take their rules from here."""

from fleetlink.security.identity import EPC
from fleetlink.security.masks import KEYHOLDER

FLEET = "fleet/all"
VERSIONS = "fleet/versions"
V2V = "fleet/v2v/"
EVERYONE = "_all"  # no car's name starts with an underscore
INTAKE_WORKERS = tuple(f"_intake{share}" for share in range(64))
"""Their names at the broker, which knows them beforehand. The EPC's process cannot keep ten busy."""
SERVERS = frozenset((EPC, *INTAKE_WORKERS))


def up(vehicle: str) -> str:
    return f"fleet/up/{vehicle}"


def down(vehicle: str) -> str:
    return f"fleet/down/{vehicle}"


def v2v(to: str, sender: str) -> str:
    return f"{V2V}{to}/{sender}"


def readable(client: str) -> tuple[str, ...]:
    if client in SERVERS:
        return (up("+"),)
    if client == KEYHOLDER:
        return (down(client),)
    return (FLEET, VERSIONS, down(client), v2v(EVERYONE, "+"), v2v(client, "+"))


def writable(client: str) -> tuple[str, ...]:
    if client == EPC:
        return (FLEET, VERSIONS, down("+"))
    if client == KEYHOLDER:
        return (up(client),)
    if client in SERVERS:
        return (down("+"), up(client))  # the second for a probe of its subscriptions
    return (up(client), v2v("+", client))
