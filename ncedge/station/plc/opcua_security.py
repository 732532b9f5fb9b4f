"""Who may connect over OPC UA, and with which certificate the station answers."""

import secrets
from pathlib import Path

from asyncua import Server, ua
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.user_managers import UserManager
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from ncedge.errors import NcedgeError, describe
from ncedge.station.certificates import own_certificate
from ncedge.station.settings import OpcUaSettings

_ENCRYPTED = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]


class _Users(UserManager):
    def __init__(self, settings: OpcUaSettings) -> None:
        self._settings = settings
        self._trusted = [_read_certificate(path).public_bytes(Encoding.DER) for path in settings.trusted]

    def get_user(
        self, iserver: object, username: str | None = None, password: str | None = None, certificate: object = None
    ) -> User | None:
        """`certificate` is the one that secures the connection, so the client has shown that it holds its key."""
        settings = self._settings
        if (settings.encrypted and not certificate) or (self._trusted and certificate not in self._trusted):
            return None
        right_password = secrets.compare_digest((password or "").encode(), (settings.password or "").encode())
        if settings.user and not (username == settings.user and right_password):
            return None
        return User(role=UserRole.User)


async def secured_server(settings: OpcUaSettings, own_folder: Path) -> Server:
    server = Server(user_manager=_Users(settings))
    await server.init()
    server.set_server_name("ncedge station")
    server.set_endpoint(f"opc.tcp://{settings.address.host}:{settings.address.port}")
    server.set_security_policy(_ENCRYPTED + ([] if settings.encrypted else [ua.SecurityPolicyType.NoSecurity]))
    server.set_identity_tokens([ua.UserNameIdentityToken if settings.user else ua.AnonymousIdentityToken])

    given = settings.certificate and settings.key and (settings.certificate, settings.key)
    certificate_path, key_path = given or own_certificate(own_folder, settings.address.host, opcua=True)
    certificate, key = _read_certificate(certificate_path), key_path.read_bytes()
    await server.load_certificate(certificate.public_bytes(Encoding.DER), "der")
    try:
        await server.load_private_key(key, format="pem" if b"-----BEGIN" in key else "der")
    except (ValueError, TypeError) as error:
        raise NcedgeError(f"{key_path} is not a private key without a password: {describe(error)}") from None
    if server.iserver.private_key.public_key() != certificate.public_key():
        raise NcedgeError(f"{key_path} is not the key of {certificate_path}")
    await server.set_application_uri(_application_uri(certificate, certificate_path))
    return server


def _read_certificate(path: Path) -> x509.Certificate:
    data = path.read_bytes()
    try:
        return x509.load_pem_x509_certificate(data) if b"-----BEGIN" in data else x509.load_der_x509_certificate(data)
    except ValueError:
        raise NcedgeError(f"{path} is not a certificate in PEM or DER format") from None


def _application_uri(certificate: x509.Certificate, path: Path) -> str:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return names.get_values_for_type(x509.UniformResourceIdentifier)[0]
    except (x509.ExtensionNotFound, IndexError):
        raise NcedgeError(f"{path} has no URI among its subject alternative names, which OPC UA needs") from None
