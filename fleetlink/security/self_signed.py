"""One certificate that trusts only itself, for a set of servers that all hold its key."""

from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from fleetlink.security.tls_key import new_tls_key, private_pem

# Units boot in 1970, and nobody is there to renew. So revocation or a new key ends a certificate, and its
# last date is the one that means no expiry (RFC 5280, 4.1.2.5).
ALWAYS = datetime(1970, 1, 1), datetime(9999, 12, 31, 23, 59, 59)


def self_signed(name: x509.Name, extension: x509.ExtensionType, critical: bool) -> bytes:
    """The certificate and then its new private key, as PEM."""
    key = new_tls_key()
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *ALWAYS)
    certificate = builder.add_extension(extension, critical).sign(key, SHA256())
    return certificate.public_bytes(Encoding.PEM) + private_pem(key)
