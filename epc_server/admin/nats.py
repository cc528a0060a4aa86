"""The fleet's part of a NATS cluster's configuration. `deploy/nats/nats-server.conf` has the rest."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from epc_server.admin.certificates import Authority, mailbox, nodes_key
from epc_server.folder.fleet import Fleet
from epc_server.folder.orders import KEYHOLDER_KEY, revoked
from fleetlink.config.address import BrokerAddress
from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically
from fleetlink.io.tls import CA_FILE, CERTIFICATE_FILE, KEY_FILE
from fleetlink.security.identity import EPC
from fleetlink.security.masks import KEYHOLDER
from fleetlink.transport import topics
from fleetlink.transport.transfer import MAX_PACKET_BYTES

CONFIG_FILE, NODES_KEY_FILE = "fleet.conf", "nodes.pem"
ROUTE_PORT = 6222
TO_UPDATE = "run `epc-server broker-config` again, copy its files to each node, and reload NATS."


def write_config(fleet: Fleet, folder: Path, seen_as: Path) -> None:
    """`seen_as` is the folder's path on the nodes."""
    address = BrokerAddress.parse(fleet.settings().broker.address)
    users = _users(fleet)
    check_names(users)
    if not str(seen_as).isprintable():
        raise UserError(f"the configuration of NATS cannot hold the path {str(seen_as)!r}.")
    values = {
        "MQTT_PORT": address.port,
        "MAX_PACKET_BYTES": MAX_PACKET_BYTES,
        "CA_FILE": str(seen_as / CA_FILE),
        "CERTIFICATE_FILE": str(seen_as / CERTIFICATE_FILE),
        "KEY_FILE": str(seen_as / KEY_FILE),
        "NODES_KEY_FILE": str(seen_as / NODES_KEY_FILE),
        "ROUTE_PORT": ROUTE_PORT,
        "ROUTES": [
            str(BrokerAddress(node, ROUTE_PORT)).replace("mqtts", "nats", 1) for node in address.nodes
        ],
    }
    lines = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in values.items()]
    lines += ["USERS: [", *(f"  {json.dumps(entry)}" for name in users for entry in _entries(name)), "]"]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    Authority.load(fleet.keys).equip(folder, "fleet broker", address.nodes)
    write_atomically(folder / NODES_KEY_FILE, _kept_nodes_key(fleet, address.nodes), 0o600)
    write_atomically(folder / CONFIG_FILE, "\n".join(["# Written by epc-server.", *lines, ""]).encode())


def check_names(names: Iterable[str]) -> None:
    if dotted := next((name for name in names if "." in name), None):
        raise UserError(
            f"NATS 2.9 allows no '.' in a topic, so a car named {dotted!r} cannot use a clustered broker. "
            "Enrol it under another name, and revoke this one if it is enrolled."
        )


def _users(fleet: Fleet) -> list[str]:
    """NATS reads no revocation list, and refuses every certificate that is not named here."""
    with fleet.store() as store:
        cars = {key.removeprefix("card/") for key in store.keys_under("card/")}
        servers = [EPC, *topics.INTAKE_WORKERS, *[KEYHOLDER] * (KEYHOLDER_KEY in store)]
        return [*servers, *sorted(cars - set(revoked(store)))]


def _entries(name: str) -> list[dict[str, Any]]:
    """The second is for a certificate of release 0.1.0, which has only its subject."""

    def subjects(filters: Iterable[str]) -> list[str]:
        return [each.replace("/", ".").replace("+", "*") for each in filters]

    rights = {"publish": subjects(topics.writable(name)), "subscribe": subjects(topics.readable(name))}
    return [
        {"user": user, "allowed_connection_types": ["MQTT"], "permissions": rights}
        for user in (mailbox(name), f"CN={name}")
    ]


def _kept_nodes_key(fleet: Fleet, nodes: tuple[str, ...]) -> bytes:
    """It stays while the nodes do, so that they can be given new files one at a time."""
    file = fleet.broker / NODES_KEY_FILE
    heading = f"For {', '.join(sorted(nodes))}\n".encode()
    if not (file.exists() and file.read_bytes().startswith(heading)):
        write_atomically(file, heading + nodes_key(nodes), 0o600)
    return file.read_bytes()
