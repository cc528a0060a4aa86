"""Writes the folder of a new fleet, and of each car that is enrolled in it."""

import ipaddress
import re
import shutil
from pathlib import Path

import msgspec

from epc_server.admin import nats
from epc_server.admin.certificates import Authority
from epc_server.core.founding import card_entry, found_fleet, unit_state
from epc_server.folder.fleet import Fleet
from epc_server.folder.history import fleet_replica
from epc_server.folder.orders import KEYHOLDER_KEY, revoked
from epc_server.folder.settings import EpcSettings
from fleetlink.config.address import BrokerAddress
from fleetlink.config.model_spec import ModelSpec
from fleetlink.config.settings import build_settings
from fleetlink.errors import Refused, UserError
from fleetlink.io.files import new_folder, write_atomically
from fleetlink.io.secret_files import new_keys
from fleetlink.io.store import StateStore
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.io.unit_keys import make_keys
from fleetlink.protocol.policy import Policy
from fleetlink.security.enrolment import EnrolmentRequest
from fleetlink.security.identity import EPC, Card
from fleetlink.weights.layout import Layout
from fleetlink.wire import NAME_PATTERN, pack, stored_under, unpack

_EPC_TOML = """\
# The fleet's settings. A running EPC follows changes to this file, except under [broker].
# docs/settings.md lists every key.

[broker]
address = "{address}"  # what the cars dial
embedded = {embedded}
bind = "{bind}"

[rounds]
# deadline_s = 60
# min_interval_s = 15
# min_vehicles = 2
"""

_AGENT_TOML = """\
# The settings of {name}. docs/settings.md lists every key.

[position]
source = "off"  # or gpsd://127.0.0.1:2947, serial:DEV, replay:FILE, fixed:LAT,LON

[v2v]
link = "off"  # or udp://IFACE:PORT, or mqtt

[uplink]
enabled = true
broker = "{address}"
"""

_MASKING_TOML = """
[masking]
keyholder = "{key}"
least_group = {least_group}
"""


def create_fleet(path: Path, model: ModelSpec, address: BrokerAddress, embedded: bool = True) -> Layout:
    from epc_server.admin.models import described, found_model

    build_settings(EpcSettings, {"the model's policy": model.policy})
    with new_folder(path) as scratch:
        model = described(model)
        fleet = Fleet(scratch)
        fleet.models.mkdir()
        layout, encoder = found_model(model, fleet.models)
        text = _EPC_TOML.format(address=address, embedded=str(embedded).lower(), bind=_bind_for(address.host))
        write_atomically(fleet.settings_file, text.encode())
        write_atomically(fleet.model_file, msgspec.json.encode(model))
        fleet.keys.mkdir(mode=0o700)
        new_keys(fleet.secret_file)
        authority = Authority.create(fleet.keys)
        authority.equip(fleet.keys, EPC)
        fleet.broker.mkdir(mode=0o700)
        authority.equip(fleet.broker, "fleet broker", hosts=(*address.hosts, "localhost", "127.0.0.1", "::1"))
        policy = Policy(fleet.settings().for_cars(), model)
        StateStore.create(
            fleet.state_file, found_fleet(fleet.epc_keys(), policy, layout, encoder), page_bytes=4096
        )
    return layout


def enroll(fleet: Fleet, name: str, path: Path, request: EnrolmentRequest | None = None) -> UnitFolder:
    """With a `request`, the folder lacks the private keys, which the unit has made and kept."""
    if not re.match(NAME_PATTERN, name) or name.lower() == EPC:
        raise UserError(
            f"{name!r} cannot be a car's name. Use up to 32 letters, digits, '-', '_' and '.', "
            f"starting with a letter or digit, and not {EPC!r}."
        )
    settings = fleet.settings()
    address = BrokerAddress.parse(settings.broker.address)
    if address.nodes:
        nats.check_names([name])
    with fleet.store() as store:
        fleet_replica(store)  # a damaged one is refused by name
        barred = revoked(store)
        if name.lower() in map(str.lower, barred):
            raise UserError(f"{name} is already enrolled in {fleet.path}, and revoked. Choose another name.")
        if f"card/{name}".lower() in map(str.lower, store):
            raise UserError(f"{name} is already enrolled in {fleet.path}. Each unit needs a name of its own.")
        if request is not None:
            _refuse_known_keys(store, request)
        with new_folder(path) as scratch:
            unit = UnitFolder(scratch)
            unit.keys.mkdir(mode=0o700)
            request = request or make_keys(unit.secret_file)
            card = request.card(name)
            try:
                credentials = fleet.epc_keys().admit(card, len(barred))
            except Refused as refusal:
                raise UserError(f"the request cannot be enrolled: {refusal}") from None
            write_atomically(unit.credentials_file, pack(credentials), 0o600)
            serial = Authority.load(fleet.keys).certify(unit.keys, name, request.tls_public_key())
            text = _AGENT_TOML.format(name=name, address=address)
            if settings.aggregation.masked and KEYHOLDER_KEY in store:
                least_group = settings.aggregation.least_group
                text += _MASKING_TOML.format(key=store[KEYHOLDER_KEY].hex(), least_group=least_group)
            write_atomically(unit.settings_file, text.encode())
            shutil.copyfile(fleet.model_file, unit.model_file)
            shutil.copytree(fleet.models, unit.models)
            with store.snapshot():
                StateStore.create(unit.state_file, unit_state(store))
            store.change(card_entry(card) | {f"serial/{name}": str(serial).encode()})
    return UnitFolder.open(path)


def _refuse_known_keys(store: StateStore, request: EnrolmentRequest) -> None:
    for name, card in stored_under(store, "card/"):
        if unpack(card, Card).signing_key == request.signing_key:
            raise UserError(f"these keys are already enrolled, as {name}. Each unit needs its own.")


def _bind_for(host: str) -> str:
    """Cars that dial another machine's name must find the broker there."""
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        return "0.0.0.0"
    return str(address) if address.is_loopback else "0.0.0.0" if address.version == 4 else "::"
