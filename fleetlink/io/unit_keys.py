"""Makes the private keys of a unit or a keyholder, and reads the files in which public keys are carried."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically
from fleetlink.io.secret_files import new_keys, read_keys
from fleetlink.io.text import encoding_of
from fleetlink.io.tls import KEY_FILE
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.security.enrolment import EnrolmentRequest
from fleetlink.security.masks import MaskCard
from fleetlink.security.tls_key import new_tls_key, private_pem

MAX_CARRIED_BYTES = 8192  # several times the largest

T = TypeVar("T")


def make_keys(secret_file: Path) -> EnrolmentRequest:
    """Keys that are there already are kept, so a lost request can be made again."""
    secret_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    tls_file = secret_file.with_name(KEY_FILE)
    keys = read_keys(secret_file) if secret_file.exists() else new_keys(secret_file)
    if not tls_file.exists():
        write_atomically(tls_file, private_pem(new_tls_key()), 0o600)
    try:
        tls_key = load_pem_private_key(tls_file.read_bytes(), None)
    except ValueError:
        tls_key = None
    if not isinstance(tls_key, ec.EllipticCurvePrivateKey):
        raise UserError(f"{tls_file} is damaged. Delete {secret_file.parent} and try again.")
    return EnrolmentRequest.of(keys, tls_key)


def new_mask_card(unit: UnitFolder, keyholder: bytes) -> MaskCard:
    """Always with a new key, since one that came with the enrolment could be known at the EPC."""
    identity, owner = unit.identity(with_masks=False), unit.secret_file.stat()
    keys = new_keys(unit.mask_secret_file)
    if os.geteuid() == 0:  # the service runs as another user
        os.chown(unit.mask_secret_file, owner.st_uid, owner.st_gid, follow_symlinks=False)
    return MaskCard(identity.name, keys.exchange_key, identity.credentials.epc_key, keyholder)


def read_request(path: Path) -> EnrolmentRequest:
    return read_carried(path, EnrolmentRequest, "a request from `vehicle-agent make-key`")


def read_carried(path: Path, kind: type[T], what: str) -> T:
    """A small file of public keys, which somebody has carried here."""
    with path.open("rb") as file:
        text = file.read(MAX_CARRIED_BYTES)
    try:
        # A Windows shell saves UTF-16, and Notepad adds a mark.
        decoded = text.decode(encoding_of(text) or "ascii").lstrip("\ufeff")
        return msgspec.json.decode(decoded, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise UserError(f"{path} is not {what}, or is damaged.") from None
