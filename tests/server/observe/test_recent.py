"""What a server says of itself: its indexes, a token's rights, and its last minutes."""

import asyncio
import json
import os
import signal
import tempfile

import numpy as np
import pytest

from harness import http_probes, probes
from harness.fleet import route, shard_servers
from harness.programs import HTTP, Server, wait_for
from tests.samples import clustered, names
from tonari import AsyncClient, AuthenticationError, Client, UnknownIndexError, UnknownKeyError
from tonari._core.steps import run
from tonari._wire.rpcs.servers import GET_ACCESS, GET_STATISTICS
from tonari_builder import build
from tonari_server.observe.recent import INTERVAL, INTERVALS, RecentCalls
from tonari_server.settings import Settings

TOKENS = {"TONARI_READ_TOKEN": "reader", "TONARI_WRITE_TOKEN": "writer"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recent")
    build(clustered(100, 8), folder / "shop", keys=names(100), shards=2)
    build(clustered(50, 8), folder / "books", keys=names(50))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder / "shop", folder / "books", "--workers", 2, *HTTP, env=TOKENS) as server:
        yield server


def ask(client, rpc):
    return run(client._backend.answer(rpc, None))


def test_the_rings_of_all_workers_are_summed_and_old_intervals_leave():
    settings, start = Settings(indexes=["a", "b"], workers=2), 1_000 * INTERVAL
    times = np.random.default_rng(0).lognormal(-7, 1, 2_000)
    with tempfile.TemporaryFile() as file:
        first, second = (RecentCalls(settings, it, file.fileno()) for it in range(2))
    for worker, own in ((first, times[:500]), (second, times[500:])):
        worker.seconds, worker.errors = own.tolist(), 3
        worker.recalls += [(1, 0.5), (0, 1.0)]
        worker.flush(start)
    found = first.statistics(1, start + 2.5 * INTERVAL)
    assert (found.calls[-3:], found.errors[-2], found.workers) == ([0, 2_000, 0], 6, 2)
    assert (found.recall_sum[-2], found.recall_samples[-2]) == (1, 2)
    expected = np.percentile(times, [50, 99])
    assert [found.median[-2], found.p99[-2]] == pytest.approx(expected, rel=0.1)
    # Its place in the ring is read again, and then written again.
    assert sum(first.statistics(1, start + (INTERVALS + 4) * INTERVAL).calls) == 0
    first.seconds = [1e-9, 1e9]
    first.flush(later := start + (INTERVALS + 2) * INTERVAL)
    assert sum(second.statistics(1, later + 1.5 * INTERVAL).calls) == 2


def test_only_a_recent_request_makes_a_worker_watched():
    recent = RecentCalls(Settings())
    seen = []
    for now, asks in ((100, False), (101, True), (105, False), (200, False)):
        if asks:
            recent.statistics(None, now)
        recent.flush(now)
        seen.append(recent.watched.is_set())
    assert seen == [False, True, True, False]


def test_indexes_are_listed_without_naming_one(server):
    async def listed():
        async with AsyncClient(server.url, token="reader") as client:
            return await client.list_indexes()

    with Client(server.grpc, token="reader") as client:
        assert [client.list_indexes() for _ in range(10)] == [["books", "shop"]] * 10
    assert asyncio.run(listed()) == ["books", "shop"]


def test_a_token_is_told_what_it_may_do(server):
    for token, may_write in {"reader": False, "writer": True}.items():
        with Client(server.url, token=token) as client:
            assert ask(client, GET_ACCESS) is may_write
    with Client(server.url) as client, pytest.raises(AuthenticationError):
        ask(client, GET_ACCESS)


def test_every_workers_calls_are_counted_and_outlast_it(server):
    def totals():
        with Client(server.url, "books", token="reader") as client:
            found = ask(client, GET_STATISTICS)
        return sum(found.calls), sum(found.errors)

    before = totals()
    for _ in range(20):
        # Each connection reaches a worker by chance.
        with Client(server.url, "books", token="reader") as client:
            client.most_similar("k1")
            with pytest.raises(UnknownKeyError):
                client.most_similar("absent")
    wait_for(lambda: totals() == (before[0] + 40, before[1] + 20), 20)
    os.kill(probes.workers(server)[0], signal.SIGKILL)
    wait_for(lambda: "took its place" in server.log)
    assert {totals() for _ in range(10)} == {(before[0] + 40, before[1] + 20)}


def test_a_router_reports_its_shards_and_their_recall(folder):
    with (
        shard_servers(folder / "shop", [0, 1]) as shards,
        route(*shards, *HTTP) as router,
        Client(router.url) as client,
    ):

        def sampled():
            client.most_similar("k1")
            found = ask(client, GET_STATISTICS)
            return sum(found.recall_samples) and found

        found = wait_for(sampled)
        assert sum(found.recall_sum) == sum(found.recall_samples)
        assert [(it.address, it.version) for it in found.shard_servers] == [
            (it.address, client.info().version) for it in shards
        ]
        assert client.list_indexes() == ["shop"]
        with Client(router.url, "other") as other, pytest.raises(UnknownIndexError):
            ask(other, GET_STATISTICS)
        shards[1].kill()
        assert "Shard 1" in wait_for(lambda: ask(client, GET_STATISTICS).shard_servers[1].fault)


def test_the_consoles_files_need_no_token_and_nothing_else_is_served(server):
    page = http_probes.request(server.url, "GET", "/?from=mail")
    assert (page.status, page.headers["content-type"]) == (200, "text/html; charset=utf-8")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert http_probes.request(server.url, "HEAD", "/console/main.js").data == b""
    assert http_probes.request(server.url, "POST", "/").status == 405
    for path in ("/console/", "/console/../settings.py", "/console/%2e%2e/settings.py"):
        reply = http_probes.request(server.url, "GET", path)
        assert (reply.status, json.loads(reply.data)["code"]) == (404, "unimplemented")
