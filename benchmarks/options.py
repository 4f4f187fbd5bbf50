"""Time each option of a query, and the shop's page, beside the same query with no options.

    python -m benchmarks.options INDEX_DIR [--engine faiss] [--quick] [--served]

The index needs the attributes of benchmarks/catalogue.py. The options take turns on one core, and
each time is that of the best round. `--served` needs Linux and two cores.
"""

import argparse
import gc
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import shop
from benchmarks.measuring import (
    Arguments,
    borrowed,
    in_turns,
    keep_to_one_core,
    print_table,
    seconds_each,
)
from harness.call_cost import CALLERS, on_separate_cores
from harness.programs import TRANSPORTS, Server
from harness.replay import Callers, query_message, tonari_script
from tonari import Client
from tonari.v1 import search_pb2 as pb
from tonari_index import Index

BARE = "none"
OPTIONS: dict[str, Arguments] = {
    BARE: {},
    **shop.PARTS,
    "explain": {"explain": True},
    "diversity": {"diversity": 0.3},
    "best": {"strategy": "best"},
    "shop": shop.PAGE,
}

Workloads = Mapping[str, Sequence[Arguments]]


class Effort(NamedTuple):
    queries: int
    rounds: int
    scan_seconds: float
    """Recall is judged on as many of the queries as `exact=True` answers in this time."""
    load_seconds: float
    """A server is loaded with each option for this long in a round."""


FULL, QUICK = Effort(300, 7, 60, 0.3), Effort(100, 3, 5, 0.1)


def draw(index: Index, count: int) -> dict[str, list[Arguments]]:
    """Return the same `count` queries with each option, and store the set that some exclude."""
    rng, keys = np.random.default_rng(0), index.list_keys()
    index.replace_set(shop.SET_NAME, [keys[row] for row in shop.set_rows(len(keys))])
    queries: list[Arguments] = []
    while len(queries) < count:
        if index[key := keys[rng.integers(len(keys))]].any():
            seen = [near for near, _ in index.most_similar(key, topn=shop.SEEN, exact=True)]
            inputs = [seen[at] for at in rng.permutation(len(seen))[: shop.INPUTS]]
            queries.append({"positive": inputs, "exclude": seen})
    return {name: [query | options for query in queries] for name, options in OPTIONS.items()}


def scans(index: Index, workloads: Workloads, seconds: float) -> Iterator[list[tuple[float, ...]]]:
    """For one query after another, yield each option's recall, its time, and a scan's time.

    The two times are taken back to back, so that a change in the machine's speed falls on both.
    """

    def scan(query: Arguments) -> tuple[float, float, float]:
        start = time.perf_counter()
        page = index.most_similar(**query)
        middle = time.perf_counter()
        true_page = index.most_similar(**query, exact=True)
        times = middle - start, time.perf_counter() - middle
        return shop.recall(dict(page).values(), dict(true_page).values()), *times

    deadline = time.monotonic() + seconds
    for queries in zip(*workloads.values(), strict=True):
        yield [scan(query) for query in queries]
        if time.monotonic() > deadline:
            return


def in_process(index: Index, workloads: Workloads, effort: Effort) -> None:
    keep_to_one_core()
    timers = {name: partial(seconds_each, index.most_similar, it) for name, it in workloads.items()}
    times = in_turns(timers, effort.rounds)
    scanned = list(scans(index, workloads, effort.scan_seconds))
    means = dict(zip(workloads, np.mean(scanned, axis=0), strict=True))
    rows = (
        [
            name,
            f"{1e6 * times[name]:,.0f}",
            f"{times[name] / times[BARE]:.2f}",
            f"{searching / scanning:.3f}",
            f"{recall:.3f}",
        ]
        for name, (recall, searching, scanning) in means.items()
    )
    print_table(["Options", "Time, us", "Times no options", "Times `exact=True`", "Recall"], rows)
    print(f"Of {effort.queries} queries, {len(scanned)} were also asked with `exact=True`.")


def served(server: Server, transport: str, workloads: Workloads, effort: Effort) -> None:
    def seconds_a_call(callers: Callers) -> float:
        return 1 / callers.closed_loop(effort.load_seconds).per_second

    with ExitStack() as stack:
        stack.enter_context(on_separate_cores(server.process.pid))
        client, timers = stack.enter_context(Client(server.address)), {}
        for name, queries in workloads.items():
            messages = [pb.MostSimilarRequest(query=query_message(**it)) for it in queries]
            script = tonari_script(server.address, "MostSimilar", messages)
            timers[name, "trip"] = partial(seconds_each, client.most_similar, queries)
            callers = stack.enter_context(Callers(script, CALLERS))
            timers[name, "load"] = partial(seconds_a_call, callers)
        times = in_turns(timers, effort.rounds)
    rows = (
        [
            name,
            f"{1e6 * times[name, 'trip']:,.0f}",
            f"{times[name, 'trip'] / times[BARE, 'trip']:.2f}",
            f"{1 / times[name, 'load']:,.0f}",
        ]
        for name in workloads
    )
    header = ["Round trip, us", "Times no options", f"Calls/s, from {CALLERS} callers"]
    print_table([f"Options, over {transport}", *header], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("index", metavar="INDEX_DIR")
    add("--engine", choices=["kernel", "faiss"], default="kernel")
    add("--quick", action="store_true", help="ask fewer queries, in fewer rounds")
    add("--only", nargs="+", choices=OPTIONS, default=OPTIONS, help="the options to time")
    add("--served", nargs="*", choices=TRANSPORTS, help="time a server (default: http grpcio)")
    given = parser.parse_args()
    effort = QUICK if given.quick else FULL
    with tempfile.TemporaryDirectory() as sets:
        given.index = borrowed(given.index, sets)
        index = Index.open(given.index, engine=given.engine, sets=sets)
        if missing := sorted(set(shop.ATTRIBUTES) - set(index.info().attributes)):
            parser.error(f"The index lacks {', '.join(missing)}. See benchmarks/catalogue.py.")
        drawn = draw(index, effort.queries)
        workloads = {name: it for name, it in drawn.items() if name in (BARE, *given.only)}
        gc.freeze()
        if given.served is None:
            in_process(index, workloads, effort)
            return
        for transport in given.served or ["http", "grpcio"]:
            options = "--sets", sets, "--engine", given.engine
            with Server(given.index, *options, transport=transport) as server:
                served(server, transport, workloads, effort)


if __name__ == "__main__":
    main()
