"""Claiming the address to listen on."""

import errno
import ipaddress
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tonari.errors import SettingsError, quote


class Address(NamedTuple):
    """An IP address and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    def covers(self, other: "Address") -> bool:
        """Tells whether whoever reaches the other's host reaches this one's too."""
        return self.host == other.host or ipaddress.ip_address(self.host).is_unspecified


def parse(text: str, option: str) -> Address:
    """A port alone is on loopback. A name stands for its first address, IPv4 if it has one."""
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise SettingsError(
            f"{option} takes HOST:PORT, such as 127.0.0.1:50051, not {quote(text)}."
        )
    try:
        found = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise SettingsError(f"The host {quote(host)} in {option} is unknown.") from None
    return Address(str(min(found, key=lambda it: it[0])[4][0]), int(port))


def cannot_listen(address: Address | str, error: OSError, option: str) -> SettingsError:
    if error.errno == errno.EADDRINUSE:
        return SettingsError(
            f"{address} is already in use. Stop what listens there, or choose another {option}. "
            "If nothing listens, an outgoing connection has the port, until a minute after it "
            "ends: choose one below 32768, which such connections are not given."
        )
    return SettingsError(f"Cannot listen on {address}: {error.strerror}. Change {option}.")


@contextmanager
def claimed(address: Address, shared: bool, option: str) -> Iterator[Address]:
    """Holds the port, which is chosen now if it is 0, so that nothing takes it while indexes open.

    Workers share a port by SO_REUSEPORT, and so would a second server, without a word. Binding
    without that option first fails if anything listens there.
    """
    with socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind(address)
        except OSError as error:
            raise cannot_listen(address, error, option) from None
        address = Address(address.host, holder.getsockname()[1])
        if shared:
            # From here only our workers can bind: a second server's first step now fails.
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        elif sys.platform != "linux":
            # Only Linux lets the worker bind beside a holder that does not listen.
            holder.close()
        yield address
