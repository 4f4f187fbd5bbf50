"""How a client proves itself and checks a server."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import grpc

from tonari.errors import SettingsError

File: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. Without `ca`, the usual public authorities are trusted."""

    ca: File | None = None
    cert: File | None = None
    """With `key`: this end's own certificate."""
    key: File | None = None


def read_pems(tls: Tls) -> tuple[bytes | None, bytes | None, bytes | None]:
    """Reads and checks the authority, the key and the certificate, since gRPC would only fail."""
    if (tls.cert is None) != (tls.key is None):
        raise SettingsError("A TLS certificate and its key go together. Give both.")
    files = [tls.ca, tls.key, tls.cert]
    # The message for a missing file would show its name, which here is a secret.
    if any(isinstance(file, bytes) or "-----BEGIN" in str(file) for file in files):
        raise SettingsError("TLS takes the paths of PEM files, not their contents.")
    try:
        ca, key, cert = (None if file is None else Path(file).read_bytes() for file in files)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if tls.ca is not None:
            context.load_verify_locations(tls.ca)
        if tls.cert is not None:
            context.load_cert_chain(tls.cert, tls.key, password="")
    except ssl.SSLError as error:
        names = ", ".join(str(file) for file in files if file)
        raise SettingsError(
            f"Cannot use {names} for TLS ({error.reason or 'not PEM'}). They must be PEM files, "
            f"and a key must match its certificate and have no passphrase."
        ) from None
    except OSError as error:
        raise SettingsError(f"Cannot read {error.filename} for TLS: {error.strerror}.") from None
    if ca or cert:
        # Imported here, so that a program without TLS does not wait for cryptography to load.
        from tonari._certificates import authorities_fault, chain_fault

        for file, pem, fault_in in ((tls.ca, ca, authorities_fault), (tls.cert, cert, chain_fault)):
            if pem and (fault := fault_in(pem)):
                raise SettingsError(
                    f"Cannot use {file} for TLS: {fault}, which gRPC does not support. Have it "
                    f"issued again, with RSA, P-256 or P-384 keys and SHA-2 signatures."
                )
    return ca, key, cert


def channel_credentials(tls: Tls | bool | None) -> grpc.ChannelCredentials | None:
    return grpc.ssl_channel_credentials(*read_pems(_files(tls))) if tls else None


def client_context(tls: Tls | bool | None) -> ssl.SSLContext:
    """Makes the context for https, from files that `read_pems` has checked."""
    files = _files(tls or True)
    context = ssl.create_default_context(cafile=files.ca)
    # Python 3.13 would refuse home-made authorities that gRPC accepts.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if files.cert is not None:
        context.load_cert_chain(files.cert, files.key)
    return context


def _files(tls: object) -> Tls:
    if tls is True:
        return Tls()
    if not isinstance(tls, Tls):
        raise SettingsError('tls is True, or files such as Tls(ca="ca.pem").')
    return tls


def check_token(token: str) -> str:
    """Returns the token without the line end that a file gives it. No message shows a token."""
    token = token.strip() if isinstance(token, str) else ""
    if not token or not (token.isascii() and token.isprintable()) or " " in token:
        raise SettingsError("A token must be one word of printable ASCII characters.")
    return token
