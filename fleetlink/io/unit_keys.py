"""Makes a unit's private keys, on the EPC's machine or on the unit itself."""

import secrets
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically
from fleetlink.io.text import encoding_of
from fleetlink.io.tls import KEY_FILE
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.security.enrolment import EnrolmentRequest
from fleetlink.security.identity import SECRET_BYTES, Keys
from fleetlink.security.tls_key import new_tls_key, private_pem

MAX_REQUEST_BYTES = 4096  # twenty times a real one


def make_keys(unit: UnitFolder) -> EnrolmentRequest:
    """Keys that are there already are kept, so a lost request can be made again."""
    unit.keys.mkdir(mode=0o700, parents=True, exist_ok=True)
    tls_file = unit.keys / KEY_FILE
    if not unit.secret_file.exists():
        write_atomically(unit.secret_file, secrets.token_bytes(SECRET_BYTES), 0o600)
    if not tls_file.exists():
        write_atomically(tls_file, private_pem(new_tls_key()), 0o600)
    try:
        tls_key = load_pem_private_key(tls_file.read_bytes(), None)
    except ValueError:
        tls_key = None
    if not isinstance(tls_key, ec.EllipticCurvePrivateKey):
        raise UserError(f"{tls_file} is damaged. Delete {unit.keys} and try again.")
    return EnrolmentRequest.of(Keys(unit.secret_file.read_bytes()), tls_key)


def read_request(path: Path) -> EnrolmentRequest:
    with path.open("rb") as file:
        text = file.read(MAX_REQUEST_BYTES)
    try:
        # A Windows shell saves UTF-16, and Notepad adds a mark.
        decoded = text.decode(encoding_of(text) or "ascii").lstrip("\ufeff")
        return msgspec.json.decode(decoded, type=EnrolmentRequest)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise UserError(f"{path} is not a request from `vehicle-agent make-key`, or is damaged.") from None
