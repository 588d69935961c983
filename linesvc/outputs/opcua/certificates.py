"""X.509 certificates and private keys for OPC UA, in PEM or DER encoding."""

import ipaddress
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

from asyncua.crypto import cert_gen
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from linesvc.errors import ConfigError
from linesvc.outputs.key_files import KeyFile, KeyPairPaths, write_key_pair

T = TypeVar("T")


def create_certificate(stem: Path, hosts: list[str], uri: str, validity_days: int) -> KeyPairPaths:
    """Write a self-signed server and client certificate to `stem.der`, and its private key to `stem.pem`."""
    key = cert_gen.generate_private_key()
    try:
        alternative_names = [x509.UniformResourceIdentifier(uri), *map(_parse_host_name, hosts)]
        certificate = _sign_certificate(key, stem.name, alternative_names, validity_days)
    except ValueError as error:
        raise ConfigError(f"cannot create the certificate: {error}") from error
    return write_key_pair(
        stem,
        public=KeyFile(".der", certificate.public_bytes(serialization.Encoding.DER)),
        secret=KeyFile(".pem", cert_gen.dump_private_key_as_pem(key)),
    )


def _sign_certificate(
    key: RSAPrivateKey, common_name: str, alternative_names: list[x509.GeneralName], validity_days: int
) -> x509.Certificate:
    """Follow OPC UA Part 6, 6.2.2. asyncua's generator sets the cA flag, which strict clients refuse."""
    name = x509.Name(
        [
            x509.NameAttribute(NameOID.COMMON_NAME, common_name),
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, "linesvc"),
        ]
    )
    public_key, now = key.public_key(), datetime.now(UTC)
    key_usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=True,
        key_encipherment=True,
        data_encipherment=True,
        key_cert_sign=True,  # required in a self-signed certificate
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = x509.CertificateBuilder(
        name, name, public_key, x509.random_serial_number(), now, now + timedelta(validity_days)
    )
    for extension in (
        x509.BasicConstraints(ca=False, path_length=None),
        key_usage,
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
        x509.SubjectAlternativeName(alternative_names),
        x509.SubjectKeyIdentifier.from_public_key(public_key),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(public_key),
    ):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(key, hashes.SHA256())


def read_certificate(path: Path) -> x509.Certificate:
    return _read_pem_or_der(
        path, "certificate", x509.load_pem_x509_certificate, x509.load_der_x509_certificate
    )


def read_private_key(path: Path, certificate: x509.Certificate) -> RSAPrivateKey:
    """Read the key in `path`, and verify that it matches `certificate`."""
    key = _read_pem_or_der(
        path,
        "unencrypted private key",
        lambda content: serialization.load_pem_private_key(content, None),
        lambda content: serialization.load_der_private_key(content, None),
    )
    if not isinstance(key, RSAPrivateKey) or key.public_key() != certificate.public_key():
        raise ConfigError(f"{path} is not the RSA key of the server's certificate")
    return key


def get_application_uri(certificate: x509.Certificate) -> str:
    """Return the URI in `certificate`. Clients reject a server whose application URI differs from it."""
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            for uri in extension.value.get_values_for_type(x509.UniformResourceIdentifier):
                return uri
    raise ConfigError("the OPC UA certificate has no application URI: create one with `linesvc keys opcua`")


def _parse_host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _read_pem_or_der(
    path: Path, description: str, load_pem: Callable[[bytes], T], load_der: Callable[[bytes], T]
) -> T:
    try:
        content = path.read_bytes()
        return load_pem(content) if b"-----BEGIN" in content else load_der(content)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError) as error:
        raise ConfigError(
            f"{path} contains no {description}: create one with `linesvc keys opcua`"
        ) from error
