"""The certificate authority of one run, and the roots that the program trusted without it."""

import os
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Each names a file of roots. Between them they reach OpenSSL, Go, Rust, Python's clients, curl, Node and AWS's SDKs.
_ALWAYS_SET = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "DENO_CERT", "AWS_CA_BUNDLE"),
)
# Where one of these is set, its program reads it in place of the others.
_READ_FIRST = ("CODEX_CA_CERTIFICATE", "HTTPLIB2_CA_CERTS", "NIX_SSL_CERT_FILE", "PIP_CERT")

_PEM = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_CLOCK_SKEW, _LIFETIME = timedelta(days=1), timedelta(days=365)
_KEY_USES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement"),
    *("key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


def bundle_variables(environment: Mapping[str, str]) -> list[str]:
    return [*_ALWAYS_SET, *(name for name in _READ_FIRST if environment.get(name))]


def trusted_roots(environment: Mapping[str, str]) -> str:
    """In PEM: the system's roots, those that Python's clients bring, and those that the variables name."""
    named = [environment.get(name) for name in bundle_variables(environment)]
    usual = [ssl.get_default_verify_paths().openssl_cafile, certifi.where()]
    roots = list(map(ssl.DER_cert_to_PEM_cert, _system_store()))
    for path in map(Path, dict.fromkeys(filter(None, (*usual, *named)))):
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            with suppress(OSError):  # A file that we can't read, the program couldn't either.
                roots += _PEM.findall(file.read_text("latin-1"))
    return "".join(f"{root}\n" for root in dict.fromkeys(map(str.strip, roots)))


def _system_store() -> list[bytes]:
    """Windows keeps its roots in no file."""
    return ssl.create_default_context().get_ca_certs(binary_form=True) if os.name == "nt" else []


class Authority:
    """Its key exists only in this process, so nothing that it signs is trusted once the run has ended."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._key = folder, ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"eventlog run {os.urandom(6).hex()}")
        self._contexts: dict[str, ssl.SSLContext] = {}
        uses = x509.KeyUsage(**{use: use in ("key_cert_sign", "crl_sign") for use in _KEY_USES})
        self.certificate = self._signed(self._name, self._key, x509.BasicConstraints(ca=True, path_length=0), uses)

    def context_for(self, host: str) -> ssl.SSLContext:
        """What it takes to answer as a host."""
        if host not in self._contexts:
            self._contexts[host] = self._new_context(host)
        return self._contexts[host]

    def _new_context(self, host: str) -> ssl.SSLContext:
        try:
            name: x509.GeneralName = x509.IPAddress(ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        key, password = ec.generate_private_key(ec.SECP256R1()), os.urandom(32).hex().encode()
        certificate = self._signed(
            _name("eventlog proxy"),
            key,
            x509.BasicConstraints(ca=False, path_length=None),
            x509.SubjectAlternativeName([name]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        )
        # Python loads a key only from a file, so the host's key passes through one, encrypted.
        encryption = serialization.BestAvailableEncryption(password)
        locked = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
        (path := self._folder / "host.pem").write_bytes(locked + certificate.encode())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.load_cert_chain(path, password=password)
        path.unlink()
        return context

    def _signed(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> str:
        now, public = datetime.now(UTC), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, subject, public, x509.random_serial_number(), now - _CLOCK_SKEW, now + _LIFETIME
        )
        own_id = x509.SubjectKeyIdentifier.from_public_key(public)
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, own_id, issuer_id):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
