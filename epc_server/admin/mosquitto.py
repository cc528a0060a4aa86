"""Mosquitto's configuration for a fleet: mutual TLS, and each client kept to its own topics."""

import os
import pwd
import shlex
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from epc_server.admin.certificates import Authority
from epc_server.folder.fleet import Fleet
from epc_server.folder.orders import revoked
from fleetlink.config.address import BrokerAddress
from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically
from fleetlink.io.tls import CA_FILE, CERTIFICATE_FILE, KEY_FILE
from fleetlink.security.identity import EPC
from fleetlink.security.masks import KEYHOLDER
from fleetlink.transport import topics
from fleetlink.transport.transfer import MAX_PACKET_BYTES

CONFIG_FILE, START_FILE, SERVICE_FILE = "mosquitto.conf", "start.sh", "systemd.conf"

_CONFIG = """\
# Written by epc-server. Run it with: sh {folder}/start.sh
user {user}
listener {port} {bind}
cafile {folder}/{ca}
certfile {folder}/{certificate}
keyfile {folder}/{key}
crlfile {folder}/revoked.crl
require_certificate true
use_identity_as_username true
use_username_as_clientid true
allow_anonymous false
acl_file {folder}/acl
set_tcp_nodelay true
max_packet_size {max_packet_bytes}
# A whole round's contributions may wait for the EPC.
max_queued_messages 100000
max_queued_bytes 1000000000
"""
# Mosquitto keeps the limit of 1,024 open files that it is started with, and has no setting for it.
_START = """\
# Written by epc-server. Starts Mosquitto, or the program that is named, with room for a connection per car.
ulimit -n "$(ulimit -Hn)"
PATH="$PATH:/usr/sbin"
exec "${{1:-mosquitto}}" -c {config}
"""
_SERVICE = """\
# Written by epc-server. In mosquitto.service.d/, it makes room for a connection per car.
[Service]
LimitNOFILE=65536
"""


def write_config(fleet: Fleet, folder: Path, seen_as: Path | None = None, user: str | None = None) -> None:
    """`seen_as` is the folder's path on the broker's machine, where `user` must be able to read it."""
    seen_as = seen_as or folder.absolute()
    user = user or pwd.getpwuid(os.geteuid()).pw_name
    if not f"{seen_as}{user}".isprintable():
        raise UserError(
            f"Mosquitto's configuration cannot hold the path {str(seen_as)!r} or the user {user!r}."
        )
    broker = fleet.settings().broker
    with fleet.store() as store:
        names = revoked(store)
        serials = [int(store[f"serial/{name}"]) for name in names if f"serial/{name}" in store]
    config = _CONFIG.format(
        folder=seen_as,
        user=user,
        port=BrokerAddress.parse(broker.address).port,
        bind=broker.bind,
        ca=CA_FILE,
        certificate=CERTIFICATE_FILE,
        key=KEY_FILE,
        max_packet_bytes=MAX_PACKET_BYTES,
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in (CA_FILE, CERTIFICATE_FILE, KEY_FILE):
        write_atomically(
            folder / name, (fleet.broker / name).read_bytes(), 0o600 if name == KEY_FILE else 0o644
        )
    write_atomically(folder / "revoked.crl", Authority.load(fleet.keys).revocation_list(serials))
    write_atomically(folder / "acl", _access_rules(names).encode())
    write_atomically(folder / CONFIG_FILE, config.encode())
    write_atomically(
        folder / START_FILE, _START.format(config=shlex.quote(str(seen_as / CONFIG_FILE))).encode()
    )
    write_atomically(folder / SERVICE_FILE, _SERVICE.encode())


def start_command(folder: Path) -> list[str]:
    return ["sh", str(folder / START_FILE)]


def reload_mosquitto(folder: Path) -> bool:
    """Tells the Mosquitto that runs on this folder's configuration to reread it. False if none does."""
    config = (folder / CONFIG_FILE).resolve()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.name() == "mosquitto" and config in {
                Path(process.cwd(), argument).resolve() for argument in process.cmdline()
            }:
                process.send_signal(signal.SIGHUP)
                return True
    return False


def _access_rules(revoked_names: tuple[str, ...]) -> str:
    lines = [f"pattern read {topic}" for topic in topics.readable("%u")]
    lines += [f"pattern write {topic}" for topic in topics.writable("%u")]
    lines += ["", f"user {KEYHOLDER}"]  # the patterns would give it all that a car has
    lines += [f"topic deny {topic}" for topic in (topics.FLEET, topics.VERSIONS, f"{topics.V2V}#")]
    for name in (EPC, *topics.INTAKE_WORKERS):
        lines += ["", f"user {name}"]
        lines += [f"topic read {topic}" for topic in topics.readable(name)]
        lines += [f"topic write {topic}" for topic in topics.writable(name)]
    for name in revoked_names:  # the revocation list stops only new connections
        lines += ["", f"user {name}", "topic deny #"]
    return "\n".join(lines) + "\n"
