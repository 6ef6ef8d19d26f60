"""The certificates that let the proxy stand between a worker and the hosts of its secrets."""

import os
import re
import ssl
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from cellhost.records.hosts import is_name

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_ISSUER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "cellhost")])
_SERVER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "cellhost proxy")])
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
_PROTOCOLS = ["http/1.1"]


class Authority:
    """Only workers trust it, and its key never leaves the host's memory."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        own = self._sign(_ISSUER, self._key, x509.BasicConstraints(True, 0), _SIGNS_CERTIFICATES)
        self.bundle = "\n".join([own.decode(), *_trusted_by_the_host(), ""])
        """What a worker should trust: this authority, and those that the host does."""
        self.client_context = ssl.create_default_context()
        self.client_context.set_alpn_protocols(_PROTOCOLS)
        self.server_context = lru_cache(256)(self._server_context)

    def _server_context(self, hosts: tuple[str, ...]) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.DNSName(host) if is_name(host) else x509.IPAddress(ip_address(host)) for host in hosts]
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(_PROTOCOLS)
        with open(os.memfd_create("certificate"), "wb", 0) as file:  # `ssl` loads from a path alone.
            file.write(self._sign(_SERVER, key, x509.SubjectAlternativeName(names), usage))
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        start = datetime.now(UTC) - timedelta(days=1)
        builder = x509.CertificateBuilder().issuer_name(_ISSUER).subject_name(subject).public_key(key.public_key())
        builder = builder.not_valid_before(start).not_valid_after(start + timedelta(days=3650))
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        signed = builder.serial_number(x509.random_serial_number()).sign(self._key, hashes.SHA256())
        return signed.public_bytes(Encoding.PEM)


def _trusted_by_the_host() -> list[str]:
    """Only the certificates, since such a file may hold a key too."""
    paths = ssl.get_default_verify_paths()
    files = [*([Path(paths.cafile)] if paths.cafile else []), *(Path(paths.capath).glob("*.0") if paths.capath else [])]
    texts = (file.read_text("latin-1") for file in files if os.access(file, os.R_OK))
    return list(dict.fromkeys(found for text in texts for found in _CERTIFICATE.findall(text)))
