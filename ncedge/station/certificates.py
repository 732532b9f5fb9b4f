"""The certificates that a station makes for itself, for OPC UA and for TLS."""

import socket
import ssl
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address
from pathlib import Path

import ifaddr
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ncedge.errors import NcedgeError, describe
from ncedge.formats.storage import write_whole
from ncedge.station.settings import Settings

_VALID = timedelta(20 * 365)  # a line must not stop because a year has passed
_CLOCKS_DIFFER = timedelta(30)  # a PLC's clock may be behind


def for_tls(settings: Settings) -> tuple[Path, Path]:
    """The files of a certificate and its key, which are known to work together."""
    given = settings.certificate and settings.key and (settings.certificate, settings.key)
    certificate, key = given or own_certificate(settings.data / "tls", settings.host, opcua=False)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        needed = "a certificate and its key in PEM format, with no password"
        raise NcedgeError(f"{certificate} and {key} must be {needed}: {describe(error)}") from None
    return certificate, key


def own_certificate(folder: Path, host: str, opcua: bool) -> tuple[Path, Path]:
    """The files of a self-signed certificate for a server on `host`, and its key. Made once, since clients pin it."""
    certificate_path, key_path = folder / f"certificate.{'der' if opcua else 'pem'}", folder / "key.pem"
    if not (certificate_path.is_file() and key_path.is_file()):
        key, (pem, der) = (
            rsa.generate_private_key(65537, 2048),
            (serialization.Encoding.PEM, serialization.Encoding.DER),
        )
        folder.mkdir(mode=0o700, exist_ok=True)
        write_whole(key_path, key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        write_whole(certificate_path, _self_signed(key, host, opcua).public_bytes(der if opcua else pem))
    return certificate_path, key_path


def _self_signed(key: rsa.RSAPrivateKey, host: str, opcua: bool) -> x509.Certificate:
    """With `opcua`, as OPC 10000-6, 6.2.2 has it."""
    machine, now, public = socket.gethostname(), datetime.now(timezone.utc), key.public_key()
    parts = {NameOID.ORGANIZATION_NAME: "ncedge", NameOID.COMMON_NAME: "ncedge station"}
    name = x509.Name([x509.NameAttribute(kind, text) for kind, text in parts.items()])
    uri = [x509.UniformResourceIdentifier(f"urn:{machine}:ncedge")] if opcua else []
    extensions: list[x509.ExtensionType] = [
        x509.SubjectAlternativeName([*uri, *_names(machine, host)]),
        x509.BasicConstraints(ca=False, path_length=None),
        x509.KeyUsage(
            digital_signature=True,
            key_encipherment=True,
            content_commitment=opcua,
            data_encipherment=opcua,
            key_cert_sign=opcua,
            key_agreement=False,
            crl_sign=False,
            encipher_only=False,
            decipher_only=False,
        ),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
        x509.SubjectKeyIdentifier.from_public_key(public),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(public),
    ]
    builder = x509.CertificateBuilder(name, name, public, x509.random_serial_number())
    for extension in extensions:
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
    return builder.not_valid_before(now - _CLOCKS_DIFFER).not_valid_after(now + _VALID).sign(key, hashes.SHA256())


def _names(machine: str, host: str) -> list[x509.GeneralName]:
    """All by which a client may reach this machine."""
    addresses = [each.ip if isinstance(each.ip, str) else each.ip[0] for a in ifaddr.get_adapters() for each in a.ips]
    wildcards = ("", "0.0.0.0", "::")
    return [_name(text) for text in dict.fromkeys([machine, "localhost", host, *addresses]) if text not in wildcards]


def _name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ip_address(host))
    return x509.DNSName(host.encode("idna").decode())
