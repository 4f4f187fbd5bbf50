"""The CPU time that a server spends on a plain call. Needs Linux and two cores."""

import asyncio
import os
import random
import time
from contextlib import contextmanager
from statistics import median

import grpc
import uvloop

from harness import probes
from harness.programs import Server
from tonari_index import Index

CONCURRENT_CALLS = 32
DISTINCT_QUERIES = 20_000


def random_keys(path):
    """Of rows that can be asked about."""
    segment = Index.open(path)._backend.segment
    rows = segment.vectors.norms.nonzero()[0].astype("int32")
    return random.Random(0).choices(segment.keys.spell(rows), k=DISTINCT_QUERIES)


@contextmanager
def serving(path, *options):
    with Server(path, *options) as server:
        yield server.address, server.process.pid


async def keep_busy(address, requests, seconds):
    async def caller(call):
        count = 0
        while time.monotonic() < end:
            await call(random.choice(requests), timeout=30)
            count += 1
        return count

    async with probes.channel(address, grpc.aio) as connection:
        call, end = probes.method(connection, "MostSimilar"), time.monotonic() + seconds
        return sum(await asyncio.gather(*(caller(call) for _ in range(CONCURRENT_CALLS))))


def microseconds(server, requests, seconds):
    """The server's CPU time for a call."""
    (address, pid), cores = server, sorted(os.sched_getaffinity(0))
    probes.pin(pid, cores[-1])
    probes.pin(os.getpid(), cores[0])
    try:
        before = probes.cpu_seconds(pid)
        calls = uvloop.run(keep_busy(address, requests, seconds))
        return 1e6 * (probes.cpu_seconds(pid) - before) / calls
    finally:
        os.sched_setaffinity(0, cores)


def gauge_cost(path, rounds, seconds):
    """The share of throughput lost, which on a busy core is the share of CPU time added.

    `seconds` must be longer than the gauge's rest between samples, or it samples too often.
    """
    requests = [probes.one_query(key) for key in random_keys(path)]
    without = serving(path, *probes.METRICS, "--recall-cpu", 0)
    with without as off, serving(path, *probes.METRICS) as on:
        shares = []
        for turn in range(rounds):
            order = (off, on) if turn % 2 else (on, off)
            times = {server: microseconds(server, requests, seconds) for server in order}
            shares.append(1 - times[off] / times[on])
    return median(shares)
