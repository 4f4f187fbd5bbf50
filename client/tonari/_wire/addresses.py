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
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from tonari.errors import SettingsError, UnavailableError

LOOK_UP_EVERY = 10.0
# While the name does not resolve, or one of its servers fails.
LOOK_UP_AGAIN = 1.0
# While callers have nowhere else to go, and wait for the answer.
LOOK_UP_SOONEST = 0.1

_GRPC_PORT = "443"
_HOST_AND_PORT = re.compile(r"(?:dns:(?:///)?)?(\[[^\]]+\]|[^/:,@%]+)(?::([0-9]{1,5}))?")
_URL = re.compile(r"https?://", re.IGNORECASE)
# Nothing that could end a request's line or a header, and no password, query or fragment.
_PLAIN_URL = re.compile(r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", re.IGNORECASE | re.ASCII)
_NO_PROXY = (("grpc.enable_http_proxy", 0),)


class Url(NamedTuple):
    """An address that is called over HTTP."""

    is_secure: bool
    host: str
    port: int
    authority: str
    prefix: str
    """What a proxy wants before each path."""


def as_url(address: str) -> Url | None:
    """`None` for an address of gRPC's."""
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
    """Whether it may stand for several servers."""
    return not _ip(url.host if (url := as_url(address)) else address.rpartition(":")[0])


class Endpoint(NamedTuple):
    """What a channel is opened to."""

    address: str
    """As the user gave it."""
    target: str
    options: tuple[tuple[str, str | int], ...] = ()
    """For gRPC, as `target` is."""
    url: Url | None = None
    servers: tuple[tuple[str, int], ...] = ()
    """With `url`: IP addresses and ports, of which any will do."""

    @property
    def has_own_resolver(self) -> bool:
        """Whether it names a DNS server. Only gRPC can ask that, as it opens a channel."""
        return self.target.startswith("dns://") and not self.target.startswith("dns:///")


class Endpoints(NamedTuple):
    """The servers of one address."""

    each: tuple[Endpoint, ...]
    whichever: Endpoint
    """Leads to any of them that is up."""


class Destination:
    """One of a client's addresses. A name is looked up in a thread, so that no call waits on it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.endpoints: Endpoints | None = None
        """The last that were found. They outlast a failure of the resolver."""
        self.failure = ""
        self.looked_up = self.due = math.inf
        """When the last look-up ended, and when the next may start."""
        self._thread: threading.Thread | None = None
        self._host, self.url = "", as_url(text)
        if self.url and _ip(self.url.host):
            self.endpoints = self._found([(self.url.host, self.url.port)])
        elif self.url:
            self._host, self._port, self.due = self.url.host, str(self.url.port), -math.inf
        elif text.startswith(("ipv4:", "ipv6:")) and not _HOST_AND_PORT.fullmatch(text):
            parts = dict.fromkeys(text[5:].split(","))
            self.endpoints = Endpoints(
                tuple(self._literal(text[:5] + it, [it]) for it in parts),
                self._literal(text, list(parts)),
            )
        elif text.startswith(("unix:", "unix-abstract:")) or not (
            found := _HOST_AND_PORT.fullmatch(text)
        ):
            self.endpoints = _only(self._literal(text, [text.rpartition("/")[2]]))
        elif _ip(found[1]) or found[1].lower().rstrip(".").endswith(".localhost"):
            # gRPC looks for such a name in the hosts file, and otherwise takes it for loopback.
            self.endpoints = _only(self._literal(text, [found[1]]))
        else:
            self._host, self._port, self.due = found[1], found[2] or _GRPC_PORT, -math.inf
            self._authority = text[found.start(1) :]
            if _is_proxied(self._host):
                self.endpoints = _only(Endpoint(text, text))

    @property
    def is_pending(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def refresh(self, urgent: bool = False) -> None:
        """Starts a look-up, if one is due."""
        now = time.monotonic()
        if self._host and (urgent or now >= self.due) and not self.is_pending:
            delay = self.looked_up + LOOK_UP_SOONEST - now if self.looked_up <= now else 0
            self._thread = threading.Timer(delay, self._look_up)
            self._thread.daemon = True
            self._thread.start()

    def doubt(self) -> None:
        """One of its servers failed, perhaps because the name has moved."""
        self.due = min(self.due, self.looked_up + LOOK_UP_AGAIN)

    def unresolved(self) -> UnavailableError:
        return UnavailableError(
            f"Cannot reach a Tonari server at {self.text}, since its name did not resolve "
            f"({self.failure or 'the resolver has not answered'}). Check the name."
        )

    def _look_up(self) -> None:
        try:
            host = "localhost" if _is_localhost(self._host) else self._host
            records = socket.getaddrinfo(host, self._port, type=socket.SOCK_STREAM)
        except (OSError, ValueError) as error:
            self.failure = getattr(error, "strerror", None) or str(error)
        else:
            servers = {(str(it[4][0]), int(it[4][1])) for it in records}
            if host == "localhost":
                servers |= _other_loopback(servers, int(self._port))
            self.endpoints = self._found(sorted(servers))
        self.looked_up = time.monotonic()
        self.due = self.looked_up + (LOOK_UP_EVERY if self.endpoints else LOOK_UP_AGAIN)

    def _found(self, servers: Sequence[tuple[str, int]]) -> Endpoints:
        if self.url:
            whichever = Endpoint(self.text, "", (), self.url, tuple(servers))
            return Endpoints(tuple(whichever._replace(servers=(it,)) for it in servers), whichever)
        if _is_proxied(self._host) and not all(_is_local(ip) for ip, _ in servers):
            return _only(Endpoint(self.text, self.text))
        # The authority is the name that TLS verifies.
        options = (*_NO_PROXY, ("grpc.default_authority", self._authority))

        def endpoint(servers: Sequence[tuple[str, int]]) -> Endpoint:
            if not any(":" in ip for ip, _ in servers):
                target = "ipv4:" + ",".join(f"{ip}:{port}" for ip, port in servers)
            else:
                # A target lists addresses of one family, but IPv6 can spell those of IPv4.
                mapped = [(ip if ":" in ip else f"::ffff:{ip}", port) for ip, port in servers]
                target = "ipv6:" + ",".join(f"[{ip}]:{port}" for ip, port in mapped)
            return Endpoint(self.text, target, options)

        return Endpoints(tuple(endpoint([it]) for it in servers), endpoint(servers))

    def _literal(self, target: str, hosts: list[str]) -> Endpoint:
        local = all(_is_local(re.sub(r":[0-9]+$", "", it)) for it in hosts)
        return Endpoint(self.text, target, _NO_PROXY if local else ())


def _only(endpoint: Endpoint) -> Endpoints:
    return Endpoints((endpoint,), endpoint)


def _other_loopback(servers: set[tuple[str, int]], port: int) -> set[tuple[str, int]]:
    """gRPC takes localhost for both, though a hosts file may list only one."""
    listed = {":" in ip for ip, _ in servers}
    return {(ip, port) for ip in ("127.0.0.1", "::1") if (":" in ip) not in listed}


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        ip = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None
    return getattr(ip, "ipv4_mapped", None) or ip


def _is_localhost(host: str) -> bool:
    return _is_within(host, "localhost")


def _is_local(host: str) -> bool:
    # Connecting to 0.0.0.0, which a server may print as its address, reaches this machine too.
    return ip.is_loopback or ip.is_unspecified if (ip := _ip(host)) else _is_localhost(host)


def _is_within(host: str, domain: str) -> bool:
    return f".{host}".lower().rstrip(".").endswith("." + domain.strip(". ").lower())


def _is_proxied(host: str) -> bool:
    """By gRPC's own rules, but never for localhost. A proxy looks the name up itself."""
    proxy = _first_set("grpc_proxy", "https_proxy", "http_proxy")
    exempt = ["localhost", *_first_set("no_grpc_proxy", "no_proxy").split(",")]
    return bool(proxy) and not any(_is_within(host, it) for it in exempt)


def _first_set(*variables: str) -> str:
    return next((os.environ[it] for it in variables if it in os.environ), "")
