"""A port that the event loop serves itself: its TLS, its bounds on connections, and its stop."""

import asyncio
import itertools
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from tonari_server.admission.access import server_context
from tonari_server.admission.files import SHARE_OF_A_PORT, allow_more_files
from tonari_server.dispatch import Dispatch

MAX_CONNECTIONS = 10_000
ACCEPTS_PER_TURN = 128
HANDSHAKE_SECONDS = 5
FIRST_REQUEST_SECONDS = 10
# For which a caller may take none of its reply.
STALL_SECONDS = 30
# Time for the last replies to leave, and for their callers to hang up.
FLUSH_SECONDS = 1.0
POLL_SECONDS = 0.05


class Peer(asyncio.Protocol, ABC):
    """One caller's connection."""

    transport: asyncio.Transport

    def __init__(self, listener: "Listener") -> None:
        self.listener = listener
        self.due: float = listener.clock + FIRST_REQUEST_SECONDS
        """The time by the listener's clock at which `expire` is to be called."""
        self.has_called = False
        self._unsent = self._stalled = 0

    @property
    @abstractmethod
    def is_busy(self) -> bool:
        """Whether one of its calls is being answered."""

    @abstractmethod
    def expire(self) -> None: ...

    @abstractmethod
    def drain(self) -> None:
        """Asks the caller to go elsewhere, since the server is stopping."""

    def unsent(self) -> int:
        return self.transport.get_write_buffer_size()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self.listener.admit(self)

    def connection_lost(self, cause: Exception | None) -> None:
        self.listener.peers.pop(self, None)

    def tick(self) -> None:
        before, self._unsent = self._unsent, self.unsent()
        self._stalled = self._stalled + 1 if before == self._unsent > 0 else 0
        if self._stalled >= STALL_SECONDS:
            self.transport.abort()
        elif self.listener.clock > self.due and not self._unsent:
            self.expire()


class Listener:
    """Accepts connections, and times them."""

    def __init__(
        self, address: str, alpn: str, dispatch: Dispatch, new: Callable[["Listener"], Peer]
    ) -> None:
        self._address, self._dispatch, self._new = address, dispatch, new
        self.settings = dispatch.settings
        self._tls = server_context(self.settings.access, alpn)
        self._max_peers = min(MAX_CONNECTIONS, int(allow_more_files() * SHARE_OF_A_PORT))
        self._loop = asyncio.get_running_loop()
        self._handshakes: set[asyncio.Task[None]] = set()
        self.peers: dict[Peer, None] = {}
        self.clock = 0
        """Seconds, counted by the loop, so that no caller is blamed for a stall of this process."""

    async def start(self) -> None:
        """Raises `OSError` if the port is taken."""
        host, _, port = self._address.rpartition(":")
        self._socket = own = socket.create_server(
            (host.strip("[]"), int(port)),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            backlog=socket.SOMAXCONN,
            reuse_port=self.settings.workers > 1,
            dualstack_ipv6=host == "[::]",
        )
        # Accepted connections inherit it. A caller's host that vanishes closes none.
        own.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        own.setblocking(False)
        self._listen()
        self._ticker = asyncio.create_task(self._tick())

    async def stop(self, grace: float) -> None:
        """Takes no new calls, and gives those in flight `grace` seconds."""
        await self._dispatch.quiet()
        self._accept()
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()
        await _until(lambda: not self._handshakes, FLUSH_SECONDS)
        for peer in list(self.peers):
            peer.drain()
        await _until(lambda: not any(it.is_busy or it.unsent() for it in self.peers), grace)
        await _until(lambda: not self.peers, FLUSH_SECONDS)
        for peer in list(self.peers):
            peer.transport.abort()
        self._ticker.cancel()

    def admit(self, peer: Peer) -> None:
        """Adds a connection. Without room, an idle one makes way: first, one that never called."""
        if len(self.peers) >= self._max_peers:
            unproven = (it for it in self.peers if not it.has_called)
            unused = (it for it in itertools.chain(unproven, self.peers) if not it.is_busy)
            (leaving := next(unused, peer)).transport.abort()
            self.peers.pop(leaving, None)
        self.peers[peer] = None

    def _listen(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        """Accepts many connections a turn. uvloop's own server takes one, which is too few."""
        for _ in range(ACCEPTS_PER_TURN):
            try:
                if len(self._handshakes) >= self._max_peers / 2:
                    raise OSError
                accepted, _ = self._socket.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:
                # There is no room for now. The rest wait in the kernel.
                self._loop.remove_reader(self._socket.fileno())
                self._loop.call_later(POLL_SECONDS, self._listen)
                return
            self._handshakes.add(task := self._loop.create_task(self._handshake(accepted)))
            task.add_done_callback(self._handshakes.discard)

    async def _handshake(self, accepted: socket.socket) -> None:
        seconds = HANDSHAKE_SECONDS if self._tls else None
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(
                lambda: self._new(self), accepted, ssl=self._tls, ssl_handshake_timeout=seconds
            )
        except OSError:
            accepted.close()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(1)
            self.clock += 1
            for peer in list(self.peers):
                peer.tick()


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        await asyncio.sleep(POLL_SECONDS)
