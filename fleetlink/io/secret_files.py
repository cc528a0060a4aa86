"""A file with the one secret from which a party's private keys are derived."""

import secrets
from pathlib import Path

from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically
from fleetlink.security.identity import SECRET_BYTES, Keys


def read_keys(path: Path) -> Keys:
    if len(secret := path.read_bytes()) != SECRET_BYTES:
        raise UserError(f"{path} is damaged. Restore it from a backup.")
    return Keys(secret)


def new_keys(path: Path) -> Keys:
    write_atomically(path, secrets.token_bytes(SECRET_BYTES), 0o600)
    return read_keys(path)
