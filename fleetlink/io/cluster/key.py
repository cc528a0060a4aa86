"""The cluster key: one certificate that trusts only itself, with its private key, as PEM text.

Dask runs whatever code a peer sends. So the fleet's CA, which vouches for every car, has no say here,
and a key for each machine would keep no machine from another's.
"""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from fleetlink.errors import UserError
from fleetlink.security.self_signed import self_signed

_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "vehicle-agent Dask cluster")])
_MAX_BYTES = 1 << 14  # twenty times a real one


def new_key() -> str:
    return self_signed(_NAME, x509.BasicConstraints(ca=False, path_length=None), critical=True).decode()


def read_key(path: Path) -> str:
    """Refuses any other certificate, since trusting the fleet's CA would let every car run code."""
    advice = "Make one with: epc-server cluster make-key FILE, and copy it to each machine."
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES)
    except OSError as error:
        raise UserError(f"cannot read the cluster key {path}: {error.strerror}. {advice}") from None
    try:
        (certificate,) = x509.load_pem_x509_certificates(text)
        key = load_pem_private_key(text, None)
        if (
            certificate.subject == certificate.issuer == _NAME
            and certificate.public_key() == key.public_key()
        ):
            return text.decode("utf-8-sig")
    except (ValueError, TypeError):
        pass
    raise UserError(f"{path} is not a cluster key. {advice}")
