"""A worker killed under load, and SIGTERM under load."""

import os
import signal
import time
from functools import partial

import grpc

from harness import probes
from harness.programs import Server, wait_for
from tests.faults.load import Load
from tests.samples import clustered, names
from tonari import Client
from tonari.v1 import search_pb2 as pb
from tonari_builder import build

ROWS, LONG_CALLS, QUERIES = 20_000, 8, 1_000


def _all_are_called(server):
    """An idle worker wakes only to look for a new version, which takes far less than this."""
    pids = probes.workers(server)
    before = [probes.cpu_seconds(pid) for pid in pids]
    time.sleep(0.5)
    used = [probes.cpu_seconds(pid) - it for pid, it in zip(pids, before, strict=True)]
    return min(used) > max(used) / 3


def _kill_workers(server, rng, kills):
    replaced = []
    with Client(server.address) as client:
        answer = client.most_similar("k1")

        def call():
            assert client.most_similar("k1") == answer

        with Load(call, call, call, pause=0.005) as load:
            for count in range(1, kills + 1):
                wait_for(lambda: _all_are_called(server))
                os.kill(rng.choice(probes.workers(server)), signal.SIGKILL)
                start = time.monotonic()
                wait_for(lambda: server.log.count("took its place") == count)  # noqa: B023
                replaced.append(time.monotonic() - start)
            wait_for(lambda: _all_are_called(server))
    yield f"{kills} workers killed, {len(load.seconds):,} calls, {len(load.failures)} failed"
    load.assert_no_failure()
    yield f"the slowest call took {max(load.seconds):.2f} s, and replacement {max(replaced):.1f} s"


def _terminate(server):
    pids = probes.workers(server)
    with probes.channel(server.address) as first, probes.channel(server.address) as second:
        query = partial(probes.method(second, "MostSimilar"), probes.one_query("k1"), timeout=60)
        with Load(query, query) as load:
            wait_for(lambda: load.seconds)
            batch, data = probes.method(first, "BatchMostSimilar"), probes.exact_batch(QUERIES)
            calls = [batch.future(data, timeout=120) for _ in range(LONG_CALLS)]
            # Over gRPC, its answer shows that the calls before it have arrived. Over HTTP they
            # have the moment for which a stopping server still takes calls.
            probes.health(first)
            load.assert_no_failure()
            server.process.terminate()
            in_flight = sum(not call.done() for call in calls)
            replies = [pb.BatchMostSimilarResponse.FromString(it.result()) for it in calls]
            status = server.process.wait(60)
    assert in_flight, "no call was in flight"
    assert all(sum(it.HasField("result") for it in each.answers) == QUERIES for each in replies)
    codes = {error.code() for error in load.failures}
    assert codes <= {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED}, codes
    assert status == 0, server.log
    assert not any(map(probes.is_running, pids)), "a worker outlived the server"
    yield f"SIGTERM with {in_flight} batches in flight: all finished, and the exit status was 0"


def run(folder, rng, full, transport):
    build(clustered(ROWS, 32), folder / "index", keys=names(ROWS), recall=1)
    with Server(folder / "index", "--workers", 2, "--max-wait", 60, transport=transport) as server:
        yield from _kill_workers(server, rng, 10 if full else 1)
        yield from _terminate(server)
