"""The keys that docs/federation.md makes with ssh-keygen and openssl, made without either."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509  # comes with Flower
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)


def write_node_keys(stem: Path) -> None:
    key = _write_private_key(stem, PrivateFormat.OpenSSH)
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    stem.with_suffix(".pub").write_bytes(public)


def write_certificate(stem: Path, host: str) -> None:
    """A key and a self-signed certificate for TLS, good for a day."""
    key = _write_private_key(stem, PrivateFormat.PKCS8)
    name = x509.Name.from_rfc4514_string("CN=fedpob")
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    serial = x509.random_serial_number()
    draft = x509.CertificateBuilder(name, name, key.public_key(), serial, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))])
    signed = draft.add_extension(address, critical=False).sign(key, hashes.SHA384())
    stem.with_suffix(".crt").write_bytes(signed.public_bytes(Encoding.PEM))


def _write_private_key(stem: Path, form: PrivateFormat) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP384R1())
    path = stem.with_suffix(".key")
    path.touch(0o600)
    path.write_bytes(key.private_bytes(Encoding.PEM, form, NoEncryption()))
    return key
