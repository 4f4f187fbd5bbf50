"""Measure what a server spends on a plain call. This needs Linux and two cores."""

import os
import random
from contextlib import ExitStack, contextmanager
from itertools import compress
from statistics import median
from typing import NamedTuple

from harness import probes
from harness.programs import Server
from harness.replay import Callers, tonari_script
from tonari.v1 import search_pb2 as pb
from tonari_index import Index

CALLERS = 8
DISTINCT_QUERIES = 3_000


def random_keys(path):
    """Draw keys that can be asked about, which leaves out those of zero vectors."""
    index = Index.open(path)
    keys = random.Random(0).choices(index.list_keys(), k=DISTINCT_QUERIES)
    return list(compress(keys, index.get_vectors(keys).any(axis=1)))


@contextmanager
def on_separate_cores(*pids):
    """Those processes get one core, and this one another."""
    cores = sorted(os.sched_getaffinity(0))
    for pid in pids:
        probes.pin(pid, cores[-1])
    probes.pin(os.getpid(), cores[0])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class CallCost(NamedTuple):
    per_second: float
    microseconds: float
    """The server spent this much CPU time on each call."""
    generator_busy: float


class ServerLoad(Callers):
    """These callers ask a server about each of some keys."""

    def __init__(self, address, pid, keys, as_json=False):
        messages = [pb.MostSimilarRequest.FromString(probes.one_query(key)) for key in keys]
        super().__init__(tonari_script(address, "MostSimilar", messages, as_json), CALLERS)
        self._pid = pid

    def cost(self, seconds):
        with on_separate_cores(self._pid):
            before, load = probes.cpu_seconds(self._pid), self.closed_loop(seconds)
            used = probes.cpu_seconds(self._pid) - before
        return CallCost(load.per_second, 1e6 * used / load.calls, load.busy)


def gauge_cost(path, rounds, seconds):
    """Return the share of throughput lost, which on a busy core is the share of CPU time added.

    `seconds` must be longer than the gauge's rest between samples, or it samples too often.
    """
    with ExitStack() as stack:

        def loaded(*options):
            server = stack.enter_context(Server(path, *probes.METRICS, *options))
            return stack.enter_context(
                ServerLoad(server.address, server.process.pid, random_keys(path))
            )

        off, on, shares = loaded("--recall-cpu", 0), loaded(), []
        for turn in range(rounds):
            order = (off, on) if turn % 2 else (on, off)
            times = {it: it.cost(seconds).microseconds for it in order}
            shares.append(1 - times[off] / times[on])
    return median(shares)
