"""The EPC's part in taking on a keyholder."""

from cryptography.hazmat.primitives.serialization import Encoding

from epc_server.admin.certificates import Authority
from epc_server.folder.fleet import Fleet
from epc_server.folder.orders import KEYHOLDER_KEY
from epc_server.keyholder.folder import Invitation
from epc_server.runtime.server import give_order
from fleetlink.security.enrolment import EnrolmentRequest
from fleetlink.security.masks import KEYHOLDER


def invite(fleet: Fleet, request: EnrolmentRequest) -> Invitation:
    ours = Authority.load(fleet.keys)
    chain = ours.certificate, ours.issue(KEYHOLDER, request.tls_public_key(), ())
    authority, certificate = (each.public_bytes(Encoding.PEM).decode() for each in chain)
    broker = fleet.settings().broker.address
    return Invitation(request.signing_key, fleet.epc_keys().signing_key, broker, authority, certificate)


def take_on(fleet: Fleet, invitation: Invitation) -> None:
    give_order(fleet, {KEYHOLDER_KEY: invitation.keyholder})
