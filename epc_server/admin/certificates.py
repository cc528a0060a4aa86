"""The fleet's certificate authority, for TLS."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fleetlink.io.files import write_atomically
from fleetlink.io.tls import CA_FILE, CERTIFICATE_FILE, KEY_FILE
from fleetlink.security.self_signed import ALWAYS, self_signed
from fleetlink.security.tls_key import new_tls_key, private_pem

CA_KEY_FILE = "ca.key"
LENT_FOR = timedelta(days=1)  # it is shown once, at once; the rest is for a broker whose clock is wrong


@dataclass(frozen=True)
class Authority:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def create(cls, folder: Path) -> "Authority":
        key = new_tls_key()
        identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        name = _name(f"fleet {identifier.digest.hex()[:8]}")
        usage = x509.KeyUsage(
            False, False, False, False, False, True, True, False, False
        )  # certificates and CRLs
        certificate = (
            _builder(name, name, key.public_key())
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(identifier, critical=False)
            .sign(key, SHA256())
        )
        write_atomically(folder / CA_KEY_FILE, private_pem(key), 0o600)
        write_atomically(folder / CA_FILE, certificate.public_bytes(Encoding.PEM))
        return cls(key, certificate)

    @classmethod
    def load(cls, folder: Path) -> "Authority":
        key = load_pem_private_key((folder / CA_KEY_FILE).read_bytes(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return cls(key, x509.load_pem_x509_certificate((folder / CA_FILE).read_bytes()))

    def equip(self, folder: Path, name: str, hosts: Iterable[str] = ()) -> int:
        """Writes a new key and its certificate, and returns the serial. With `hosts` it is a server's."""
        key = new_tls_key()
        write_atomically(folder / KEY_FILE, private_pem(key), 0o600)
        return self.certify(folder, name, key.public_key(), hosts)

    def certify(
        self, folder: Path, name: str, key: ec.EllipticCurvePublicKey, hosts: Iterable[str] = ()
    ) -> int:
        certificate = self.issue(name, key, hosts)
        write_atomically(folder / CERTIFICATE_FILE, certificate.public_bytes(Encoding.PEM))
        write_atomically(folder / CA_FILE, self.certificate.public_bytes(Encoding.PEM))
        return certificate.serial_number

    def lend(self, name: str) -> dict[str, bytes]:
        """A client's TLS files, by name, for a machine that is not to keep its rights. Nothing is stored."""
        key, until = new_tls_key(), datetime.now(timezone.utc) + LENT_FOR
        return {
            KEY_FILE: private_pem(key),
            CERTIFICATE_FILE: self.issue(name, key.public_key(), (), until).public_bytes(Encoding.PEM),
            CA_FILE: self.certificate.public_bytes(Encoding.PEM),
        }

    def issue(
        self, name: str, key: ec.EllipticCurvePublicKey, hosts: Iterable[str], until: datetime = ALWAYS[1]
    ) -> x509.Certificate:
        addresses = [_address(host) for host in dict.fromkeys(hosts)]
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if addresses else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = (
            _builder(_name(name), self.certificate.subject, key, until)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False
            )
        )
        other_names = x509.SubjectAlternativeName(addresses or [x509.RFC822Name(mailbox(name))])
        return builder.add_extension(other_names, critical=False).sign(self.key, SHA256())

    def revocation_list(self, serials: Iterable[int]) -> bytes:
        builder = x509.CertificateRevocationListBuilder().issuer_name(self.certificate.subject)
        builder = builder.last_update(ALWAYS[0]).next_update(
            ALWAYS[1]
        )  # an expired list would lock everyone out
        for serial in serials:
            entry = x509.RevokedCertificateBuilder().serial_number(serial).revocation_date(ALWAYS[0])
            builder = builder.add_revoked_certificate(entry.build())
        return builder.sign(self.key, SHA256()).public_bytes(Encoding.PEM)


def mailbox(name: str) -> str:
    """A client's name in the form that NATS looks up at once. For a subject it tries every user in turn."""
    return f"{name}@fleet"


def nodes_key(hosts: Iterable[str]) -> bytes:
    """For the links among a broker's nodes: a certificate that trusts only itself, and its key."""
    addresses = x509.SubjectAlternativeName([_address(host) for host in hosts])
    return self_signed(_name("broker nodes"), addresses, critical=False)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, until: datetime = ALWAYS[1]
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number(), ALWAYS[0], until)


def _address(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
