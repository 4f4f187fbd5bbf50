"""Record what a database's own client says to it, for the load generator to say again."""

import select
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.peers.processes import HOST
from harness.replay import BYTES_PER_READ, dial


class Tap:
    """A tap relays one connection."""

    def __init__(self, listener: socket.socket, port: int) -> None:
        self.port = listener.getsockname()[1]
        self._listener, self._target = listener, port
        self._turns: list[list[bytes]] = []

    def take(self) -> list[tuple[bytes, bytes]]:
        """Return each request since the last call, with its reply."""
        turns, self._turns = self._turns, []
        return [(request, reply) for request, reply in turns]

    def relay(self) -> None:
        with self._listener.accept()[0] as client, dial(f"{HOST}:{self._target}") as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                is_request = client in select.select([client, server], [], [])[0]
                source, sink = (client, server) if is_request else (server, client)
                if not (data := source.recv(BYTES_PER_READ)):
                    return
                if is_request and (not self._turns or self._turns[-1][1]):
                    self._turns.append([b"", b""])
                self._turns[-1][not is_request] += data
                sink.sendall(data)


@contextmanager
def tapping(port: int) -> Iterator[Tap]:
    with socket.create_server((HOST, 0)) as listener:
        tap = Tap(listener, port)
        threading.Thread(target=tap.relay, daemon=True).start()
        yield tap
