"""Which servers an address leads to, as its name's records change.

gRPC looks a name up again only when a connection breaks, and does not say which of the name's
servers answered a call. So names are looked up here, and a channel is given IP addresses.
"""

import ipaddress
import math
import os
import re
import socket
import threading
import time
from typing import NamedTuple
from urllib.parse import urlsplit

from tonari.errors import SettingsError

LOOK_UP_EVERY = 10.0
# While the name does not resolve, or one of its servers fails.
LOOK_UP_AGAIN = 1.0
# While callers have nowhere else to go, and wait for the answer.
LOOK_UP_SOONEST = 0.1

_GRPC_PORT = 443
_LOOPBACKS = ("127.0.0.1", "::1")
_HOST_AND_PORT = re.compile(
    r"(?!unix:|unix-abstract:)(?:dns:(?:///)?)?(\[[^\]]+\]|[^/:,@%]+)(?::([0-9]{1,5}))?"
)
_URL = re.compile(r"https?://", re.IGNORECASE)
# Nothing that could end a request's line or a header, and no password, query or fragment.
_PLAIN_URL = re.compile(r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", re.IGNORECASE | re.ASCII)


class Url(NamedTuple):
    """An address that is called over HTTP."""

    is_secure: bool
    host: str
    port: int
    authority: str
    prefix: str
    """A proxy may want this before each path."""


def parse_url(address: str) -> Url | None:
    """Returns `None` for an address of gRPC's."""
    if not _URL.match(address):
        return None
    try:
        parts = urlsplit(address)
        if _PLAIN_URL.fullmatch(address) and parts.hostname:
            is_secure = parts.scheme == "https"
            port = (443 if is_secure else 80) if parts.port is None else parts.port
            return Url(is_secure, parts.hostname, port, parts.netloc, parts.path.rstrip("/"))
    except ValueError:
        pass
    # The address is not shown, as it may hold a password.
    raise SettingsError(
        'An HTTP address is like "http://127.0.0.1:8080": ASCII, with no password or query.'
    )


def is_name(address: str) -> bool:
    """Tells whether the address may stand for several servers."""
    return not _ip(_host_and_port(address)[0])


class Endpoint(NamedTuple):
    """What a channel is opened to: any of some servers, or else wherever gRPC takes the address."""

    address: str
    servers: tuple[tuple[str, int], ...] = ()
    """Each is an IP address and a port."""

    def each(self) -> list["Endpoint"]:
        return [Endpoint(self.address, (it,)) for it in self.servers] or [self]


class Destination:
    """One of a client's addresses. A name is looked up in a thread, so that no call waits on it."""

    def __init__(self, address: str) -> None:
        self.address, self.url, self.failure = address, parse_url(address), ""
        self._host, self._port = host, port = _host_and_port(address)
        # gRPC looks for a name under localhost in the hosts file, or else takes it for loopback.
        is_for_grpc = not self.url and host.lower().rstrip(".").endswith(".localhost")
        is_looked_up = host and not _ip(host) and not is_for_grpc
        self.endpoint: Endpoint | None = None
        """The servers that were last found. They outlast a failure of the resolver."""
        if not is_looked_up or self._is_proxied():
            self.endpoint = Endpoint(address, ((host, port),) if self.url else ())
        self.due = self._looked_up = -math.inf if is_looked_up else math.inf
        self._thread: threading.Timer | None = None

    @property
    def is_pending(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def refresh(self, urgent: bool = False) -> None:
        """Starts a look-up, if one is due."""
        now = time.monotonic()
        if (urgent or now >= self.due) and not self.is_pending:
            delay = max(self._looked_up + LOOK_UP_SOONEST - now, 0)
            self._thread = threading.Timer(delay, self._look_up)
            self._thread.daemon = True
            self._thread.start()

    def note_failure(self) -> None:
        """Brings the next look-up forward, since a server that fails may have moved."""
        self.due = min(self.due, self._looked_up + LOOK_UP_AGAIN)

    def _look_up(self) -> None:
        host = "localhost" if _is_within(self._host, "localhost") else self._host
        try:
            records = socket.getaddrinfo(host, self._port, type=socket.SOCK_STREAM)
        except (OSError, ValueError) as error:
            self.failure = getattr(error, "strerror", None) or str(error)
        else:
            servers = {(str(it[4][0]), int(it[4][1])) for it in records}
            if host == "localhost":
                # gRPC takes it for both loopbacks, though a hosts file may list only one.
                listed = {":" in ip for ip, _ in servers}
                servers |= {(ip, self._port) for ip in _LOOPBACKS if (":" in ip) not in listed}
            is_direct = not self._is_proxied() or all(is_local(ip) for ip, _ in servers)
            self.endpoint = Endpoint(self.address, tuple(sorted(servers)) if is_direct else ())
        self._looked_up = time.monotonic()
        self.due = self._looked_up + (LOOK_UP_EVERY if self.endpoint else LOOK_UP_AGAIN)

    def _is_proxied(self) -> bool:
        """Follows gRPC's own rules, except for localhost. A proxy looks the name up itself."""
        proxy = not self.url and _first_set("grpc_proxy", "https_proxy", "http_proxy")
        exempt = ["localhost", *_first_set("no_grpc_proxy", "no_proxy").split(",")]
        return bool(proxy) and not any(_is_within(self._host, it) for it in exempt)


def is_local(host: str) -> bool:
    # Connecting to 0.0.0.0, which a server may print as its address, reaches this machine too.
    ip = _ip(host)
    return ip.is_loopback or ip.is_unspecified if ip else _is_within(host, "localhost")


def _host_and_port(address: str) -> tuple[str, int]:
    """The host is empty for a form that only gRPC knows, such as unix:PATH or dns://SERVER/NAME."""
    if url := parse_url(address):
        return url.host, url.port
    found = _HOST_AND_PORT.fullmatch(address)
    return (found[1], int(found[2] or _GRPC_PORT)) if found else ("", 0)


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        ip = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None
    return getattr(ip, "ipv4_mapped", None) or ip


def _is_within(host: str, domain: str) -> bool:
    return f".{host}".lower().rstrip(".").endswith("." + domain.strip(". ").lower())


def _first_set(*variables: str) -> str:
    return next((os.environ[it] for it in variables if it in os.environ), "")
