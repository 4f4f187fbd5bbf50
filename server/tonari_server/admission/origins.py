"""Which web pages may call over HTTP.

A browser lets any page post to any address, and tells the server the page's `Origin`. A page can
also point its own name at loopback. It is then of the same origin, but `Host` still holds its name.
"""

import ipaddress
import re

from tonari.errors import PermissionDeniedError, SettingsError, quote
from tonari_server.settings import Access

_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[\w.-]+)(:[0-9]{1,5})?", re.ASCII)
_ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://{_HOST.pattern}", re.ASCII)


class ForbiddenOriginError(PermissionDeniedError):
    """A page from elsewhere made the call."""

    reason = "FORBIDDEN_ORIGIN"


class ForbiddenHostError(PermissionDeniedError):
    """A server on loopback was called by another name."""

    reason = "FORBIDDEN_HOST"


class Origins:
    """Checks a request's `Host` and `Origin`."""

    def __init__(self, access: Access, is_loopback: bool) -> None:
        self._is_loopback = is_loopback
        self._origins = {_as_origin(it) for it in access.allow_origins}
        self._hosts = {_as_host(it) for it in access.allow_hosts}

    def check_host(self, host: str) -> None:
        # Elsewhere a server has names that it cannot know, and needs tokens or TLS anyway.
        if self._is_loopback and not self._knows(host.lower()):
            raise ForbiddenHostError(
                f"This server listens on loopback, and was called as {quote(host)}. If that is "
                f"a proxy's name, start the server with --allow-host."
            )

    def check_origin(self, origin: str, host: str) -> None:
        own = origin.lower().partition("://")[2] == host.lower() and _ORIGIN.fullmatch(origin)
        if not own and origin not in self._origins:
            raise ForbiddenOriginError(
                f"A page from {quote(origin)} may not call this server. To let it, start the "
                f"server with --allow-origin."
            )

    def _knows(self, host: str) -> bool:
        if not (found := _HOST.fullmatch(host)):
            return False
        name = found[1].removesuffix(".")
        if host in self._hosts or name in self._hosts or f".{name}".endswith(".localhost"):
            return True
        try:
            return ipaddress.ip_address(name.strip("[]")).is_loopback
        except ValueError:
            return False


def _as_origin(text: str) -> str:
    """Checks an origin, and spells it as a browser would."""
    origin = text.strip().lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise SettingsError(
            f"--allow-origin takes one origin, such as https://app.example.com, not {quote(text)}."
        )
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


def _as_host(text: str) -> str:
    if not _HOST.fullmatch(host := text.strip().lower()):
        raise SettingsError(
            f"--allow-host takes one name, such as search.example.com, not {quote(text)}."
        )
    return host.removesuffix(".")
