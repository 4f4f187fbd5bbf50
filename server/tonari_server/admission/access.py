"""Who may call: TLS, mutual TLS and bearer tokens."""

import hashlib
import ssl

from tonari.errors import AuthenticationError, PermissionDeniedError, SettingsError
from tonari.tls import Tls, check_token, read_pems
from tonari_server.observe.logs import log
from tonari_server.settings import Access

NO_TOKEN = "This server needs a token. Pass token=, or set TONARI_TOKEN for the command."


def read_tls(access: Access) -> tuple[bytes | None, bytes | None, bytes | None]:
    """Reads and checks the clients' authority, the server's key and its certificate."""
    ca, key, cert = read_pems(Tls(access.tls_client_ca, access.tls_cert, access.tls_key))
    if ca and not cert:
        raise SettingsError("--tls-client-ca needs --tls-cert and --tls-key too.")
    return ca, key, cert


def server_context(access: Access, alpn: str) -> ssl.SSLContext | None:
    """Makes the TLS context for the transports that the event loop serves itself."""
    if not (any(read_tls(access)) and access.tls_cert):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(access.tls_cert, access.tls_key)
    context.set_alpn_protocols([alpn])
    if access.tls_client_ca:
        context.load_verify_locations(access.tls_client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def check_exposure(access: Access, address: str) -> None:
    """Refuses, or warns of, an unprotected address that other machines can reach."""
    tokens = bool(access.read_tokens or access.write_tokens)
    if not (tokens or access.tls_cert or access.insecure):
        raise SettingsError(
            f"{address} can be reached from other machines, and nothing protects it. "
            f"Set up TLS or tokens, or pass --insecure."
        )
    if not (tokens or access.tls_client_ca):
        log.warning("Anyone who can reach %s may query it and change its key sets.", address)
    elif not access.tls_cert:
        log.warning("Without TLS, tokens cross the network readable.")


class Tokens:
    """The bearer tokens that a server accepts, and which of them may write."""

    def __init__(self, access: Access) -> None:
        # Looked up by digest, so that the time a look-up takes says nothing about a token.
        self._may_write = {_digest(check_token(token)): False for token in access.read_tokens}
        self._may_write |= {_digest(check_token(token)): True for token in access.write_tokens}
        self.are_needed = bool(self._may_write)

    def check(self, header: str, writes: bool = False) -> bool:
        """Returns whether the caller may write, given its authorization header."""
        if not self.are_needed:
            return True
        scheme, _, token = header.partition(" ")
        may_write = self._may_write.get(_digest(token)) if scheme.lower() == "bearer" else None
        if may_write is None:
            raise AuthenticationError("The token is wrong." if header else NO_TOKEN)
        if writes and not may_write:
            raise PermissionDeniedError("This token may only read. Use a write token.")
        return may_write


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
