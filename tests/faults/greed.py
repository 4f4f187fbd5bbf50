"""Queries that are within every limit and still huge, beside a stream of plain ones."""

import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import probes
from harness.fleet import route, shard_servers
from harness.programs import Server, wait_for
from tests.faults.load import Load
from tests.samples import clustered, names
from tonari import Client, DeadlineExceededError, LimitError, Query
from tonari.v1 import search_pb2 as pb
from tonari_builder import build

ROWS, INPUTS, TOPN = 100_000, 300, 60_000
# What a worker's peak may exceed its resting memory by, for a long page and for attributes.
MAX_FOR_A_PAGE_MB, MAX_FOR_ATTRIBUTES_MB = 100, 450
MAX_SECONDS_TO_STOP = 1


@contextmanager
def _watched(server, most_mb, report):
    with Client(server.address, timeout=120) as client:

        def plain():
            assert len(client.most_similar("k0")) == 10

        plain()
        before = probes.megabytes(server.process.pid)
        with Load(plain, plain, pause=0.01) as load:
            yield client
            wait_for(lambda: load.seconds)
        load.assert_no_failure()
    growth = probes.megabytes(server.process.pid, "VmHWM") - before
    assert growth < most_mb, growth
    report.append(
        f"none of {len(load.seconds):,} plain queries failed, the slowest took "
        f"{max(load.seconds):.2f} s, and memory grew by {growth:.0f} MB"
    )


def _long_page(client, vectors):
    start = time.monotonic()
    page = client.most_similar(names(INPUTS), topn=TOPN, strategy="best")
    seconds = time.monotonic() - start
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    truth = np.sort((unit[:INPUTS] @ unit[INPUTS:].T).max(axis=0))[::-1][:TOPN]
    np.testing.assert_allclose([score for _, score in page], truth, atol=1e-5)
    return seconds


def _endless(strategy):
    """Minutes of work, in what the server takes as one step."""
    inputs = [{"key": key} for key in names(10_000)]
    query = pb.Query(positive=inputs, topn=ROWS, strategy=strategy)
    return pb.BatchMostSimilarRequest(queries=[query] * 8).SerializeToString()


def _begin(server, connection, strategy):
    before = probes.cpu_seconds(server.process.pid)
    call = probes.method(connection, "BatchMostSimilar").future(_endless(strategy), timeout=600)
    wait_for(lambda: probes.cpu_seconds(server.process.pid) > before + 0.7)
    assert not call.done()
    return call


def _until_free(client):
    """This needs the same lane, and is shed if that stays busy."""
    start = time.monotonic()
    assert len(client.most_similar(names(20), strategy="best", exact=True)) == 10
    return time.monotonic() - start


def long_queries(folder, rng, full):
    vectors = clustered(ROWS, 100 if full else 48, rng.randrange(2**32))
    build(vectors, folder / "index", keys=names(ROWS), recall=0.95 if full else 1)
    options = "--workers", 1, "--max-work", 10**11, "--max-wait", 10, "--grace", 0.5
    with Server(folder / "index", *options) as server, probes.channel(server.address) as connection:
        report, stops = [], {}
        with _watched(server, MAX_FOR_A_PAGE_MB, report) as client:
            seconds = _long_page(client, vectors)
            with Client(server.address, timeout=1) as hasty, pytest.raises(DeadlineExceededError):
                hasty.most_similar_batch([Query(names(10_000), topn=ROWS, strategy="best")] * 8)
            stops["its deadline"] = _until_free(client)
            _begin(server, connection, "STRATEGY_COSMUL").cancel()
            stops["its caller went"] = _until_free(client)
        call, start = _begin(server, connection, "STRATEGY_BEST"), time.monotonic()
        server.process.terminate()
        assert server.process.wait(30) == 0
        stops["SIGTERM's grace"] = time.monotonic() - start - 0.5
        assert call.exception()
    yield f"the best {TOPN:,} for {INPUTS} inputs took {seconds:.1f} s"
    yield "a long query stopped " + ", ".join(f"{it:.2f} s after {k}" for k, it in stops.items())
    assert not full or max(stops.values()) < MAX_SECONDS_TO_STOP
    yield from report


def _wordy_index(folder, rows, rng):
    """The text, the tags and the numbers of all rows each count for over twice 3 KB a row."""
    columns = {"key": names(rows), "text": ["x" * 7_000] * rows, "tags": [names(110)] * rows}
    numbers = {f"n{at}": np.arange(rows) for at in range(110)}
    pq.write_table(pa.table(columns | numbers), folder / "items.parquet")
    options = {"keys": names(rows), "items": folder / "items.parquet", "recall": 1, "shards": 2}
    build(clustered(rows, 8, rng.randrange(2**32)), folder / "index", **options)
    return list(numbers)


def _ask_for_attributes(client, rows, numbers):
    for wanted in ("text", "tags", numbers, True):
        ask = partial(client.most_similar, "k0", with_attributes=wanted)
        with pytest.raises(LimitError, match=r"MB of attributes.*--max-message-mb"):
            ask(topn=rows)
        assert len(ask(topn=rows // 20).attributes) == rows // 20
        assert len(ask(topn=1, offset=rows - 2).attributes) == 1
    for options in ({}, {"offset": 1}):
        queries = [Query("k0", topn=rows // 10, with_attributes="text", **options)] * 30
        with pytest.raises(LimitError, match="MB of attributes"):
            client.most_similar_batch(queries)
    # Just under the limit, which counts neither the shards' spare rows nor those passed over.
    page = client.most_similar("k0", topn=rows * 2 // 5, with_attributes="text")
    assert page.attributes == [{"text": "x" * 7_000}] * (rows * 2 // 5)
    queries = [Query("k0", topn=1, offset=rows // 100, with_attributes="text")] * 100
    assert all(len(it.attributes) == 1 for it in client.most_similar_batch(queries))


def attributes(folder, rng, full):
    megabytes = 64 if full else 8
    rows, limit = 340 * megabytes, ("--max-message-mb", megabytes, "--workers", 1)
    numbers, path = _wordy_index(folder, rows, rng), folder / "index"
    with (
        Server(path, *limit) as server,
        shard_servers(path, [0, 1], *limit) as shards,
        route(*shards, *limit) as router,
    ):
        for name, target in (("server", server), ("router", router)):
            with _watched(target, MAX_FOR_ATTRIBUTES_MB, report := []) as client:
                _ask_for_attributes(client, rows, numbers)
            yield f"{name}: replies past {megabytes} MB of attributes were refused; {report[0]}"
