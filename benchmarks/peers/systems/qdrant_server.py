"""This stands in for Qdrant's server. It is Qdrant's embedded engine, behind the least of HTTP.

It answers only the shop's page, in one round trip of JSON. It errs in Qdrant's favour: it knows the
page's options beforehand, and has no validation, limits, logs or metrics. Against Qdrant, it does
in Python what the real one does in Rust: it reads the request, and caps the groups.
"""

import asyncio
import http.client
import json
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import httptools
import uvloop

from benchmarks.peers import processes
from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.system import Search, Setting, Way
from benchmarks.peers.systems.qdrant_graph import Qdrant
from benchmarks.peers.systems.qdrant_shop import IN_NUMPY, ShopPages
from benchmarks.peers.workloads import SHOP, Workload

READY = "Listening"


class QdrantServed(Qdrant):
    served = True
    served_label = "Qdrant's engine, behind a stand-in server"

    @property
    def folder(self) -> Path:
        return Qdrant(self.corpus, self.cache).folder

    def ways(self, workload: Workload) -> list[Way]:
        """Leave out what a real server could not do."""
        ways = super().ways(workload) if workload.name == SHOP else []
        return [way for way in ways if way.name != IN_NUMPY]

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.port = processes.free_port()
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.cache)))
            (folder / "system").write_bytes(pickle.dumps(Qdrant(self.corpus, self.cache)))
            command = [sys.executable, "-m", __name__, folder / "system", self.port]
            for core in processes.SERVER_CORES:
                log = folder / f"{core}.log"
                stack.enter_context(processes.server(command, log, partial(_is_ready, log), [core]))
            yield

    @contextmanager
    def connect(self, setting: Setting) -> Iterator[Search]:
        def search(query: PeerQuery) -> list[str]:
            connection.request("POST", "/", json.dumps([setting, query]).encode())
            return [key for key, _ in json.load(connection.getresponse())]

        with closing(http.client.HTTPConnection(processes.HOST, self.port)) as connection:
            yield search


def _is_ready(log: Path) -> bool:
    return READY in log.read_text()


class Connection(asyncio.Protocol):
    def __init__(self, pages: ShopPages) -> None:
        self._pages, self._body = pages, b""
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        (setting, query), self._body = json.loads(self._body), b""
        body = json.dumps(self._pages.page(Setting(*setting), PeerQuery(*query))).encode()
        self._transport.write(
            b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )


async def serve(system: Qdrant, port: int) -> None:
    with system.opened():
        connection = partial(Connection, system.shop_pages)
        server = await asyncio.get_running_loop().create_server(
            connection, processes.HOST, port, reuse_port=True
        )
        print(READY, flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(pickle.loads(Path(sys.argv[1]).read_bytes()), int(sys.argv[2])))
