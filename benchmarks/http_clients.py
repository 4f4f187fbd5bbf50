"""The round trip of Tonari's own HTTP client, beside the same client on top of each library.

    pip install aiohttp pycurl pyqwest urllib3
    python -m benchmarks.http_clients INDEX_DIR

The index needs attributes. Only the exchange of bytes is replaced, so every row builds the same
requests and reads the same replies. A library is given nothing else to do: no redirects, retries,
compression, cookies, telemetry or checks of a silent server. The clients take turns.
"""

import argparse
import asyncio
import os
import time
from statistics import median

import aiohttp
import pycurl
import pyqwest
import urllib3

from harness import probes
from harness.programs import Server
from tonari import AsyncClient, Client

CALLS_PER_TURN = 50
OWN = "Tonari's own"
HEADERS = {
    "content-type": "application/proto",
    "connect-protocol-version": "1",
    "connect-timeout-ms": "30000",
}
PLAIN_PYQWEST = dict.fromkeys(
    ["enable_gzip", "enable_brotli", "enable_zstd", "enable_otel", "follow_redirects"], False
)


def by_urllib3(url):
    pool = urllib3.connection_from_url(url, retries=False, headers=HEADERS)
    return lambda path, data: pool.urlopen("POST", path, data, timeout=30, redirect=False).data


def by_pycurl(url):
    def post(path, data):
        curl.setopt(pycurl.URL, url + path)
        curl.setopt(pycurl.POSTFIELDS, data)
        return curl.perform_rb()

    curl = pycurl.Curl()
    curl.setopt(pycurl.HTTPHEADER, [f"{name}: {value}" for name, value in HEADERS.items()])
    curl.setopt(pycurl.TIMEOUT, 30)
    curl.setopt(pycurl.NOSIGNAL, 1)
    curl.setopt(pycurl.PROXY, "")
    return post


def by_pyqwest(url):
    client = pyqwest.SyncClient(pyqwest.SyncHTTPTransport(timeout=30, **PLAIN_PYQWEST))
    headers = pyqwest.Headers(HEADERS)
    return lambda path, data: client.post(url + path, headers, data).content


def by_async_pyqwest(url):
    async def post(path, data):
        return (await client.post(url + path, headers, data)).content

    client = pyqwest.Client(pyqwest.HTTPTransport(timeout=30, **PLAIN_PYQWEST))
    headers = pyqwest.Headers(HEADERS)
    return post


def by_aiohttp(session):
    async def post(path, data):
        async with session.post(path, data=data, allow_redirects=False) as reply:
            return await reply.read()

    return post


def sending_by(post, client):
    """Makes the client's connections send their bytes by `post`."""

    def call(rpc, data, _deadline):
        return rpc.response.FromString((yield post(rpc.path, data)))

    def connect(endpoint, own=client._backend._pool._connect):
        (connection := own(endpoint)).call = call
        return connection

    client._backend._pool._connect = connect
    return client


async def round_trip(client, keys, options):
    start = time.perf_counter()
    for key in keys:
        page = client.most_similar(key, **options)
        if isinstance(client, AsyncClient):
            page = await page
    assert len(page) == options["topn"]
    return (time.perf_counter() - start) / len(keys) * 1e6


async def compare(url, rounds):
    session = aiohttp.ClientSession(
        url,
        headers=HEADERS,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=["accept", "accept-encoding", "user-agent"],
    )
    blocking = {"pycurl": by_pycurl(url), "pyqwest": by_pyqwest(url), "urllib3": by_urllib3(url)}
    awaiting = {"aiohttp": by_aiohttp(session), "pyqwest": by_async_pyqwest(url)}
    with Client(url) as client:
        keys, attributes = client.index_to_key[:CALLS_PER_TURN], list(client.info().attributes)
    queries = {"bare": {"topn": 10}, "page": {"topn": 24, "with_attributes": attributes}}
    print("| Client | Query | Bytes sent by | Round trip, us | Relative |\n|---|---|---|---|---|")
    for kind, posts in ((Client, blocking), (AsyncClient, awaiting)):
        clients = {OWN: kind(url)} | {name: sending_by(it, kind(url)) for name, it in posts.items()}
        for query, options in queries.items():
            turns = [
                {name: await round_trip(it, keys, options) for name, it in clients.items()}
                for _ in range(rounds)
            ]
            for name in clients:
                micros = median(it[name] for it in turns)
                ratio = median(it[name] / it[OWN] for it in turns)
                print(f"| `{kind.__name__}` | {query} | {name} | {micros:.0f} | {ratio:.2f}x |")
    await session.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("index_dir")
    parser.add_argument("--rounds", type=int, default=80)
    given = parser.parse_args()
    with Server(given.index_dir, transport="http") as server:
        ours, theirs, *_ = os.sched_getaffinity(0)
        probes.pin(server.process.pid, theirs)
        probes.pin(os.getpid(), ours)
        asyncio.run(compare(server.url, given.rounds))


if __name__ == "__main__":
    main()
