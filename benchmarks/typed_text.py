"""Measure what typed text costs through a server, and what it costs the calls beside it.

    python -m benchmarks.typed_text INDEX_DIR [--seconds 5]

The index needs a model (`--embed`). The texts are made of its own items' words.
"""

import argparse
import random
import threading
import time
from contextlib import contextmanager
from itertools import count

import numpy as np

from benchmarks.measuring import print_table
from harness.programs import Server
from tonari import Client
from tonari_index import Index
from tonari_index.text.embedding import item_text

TYPED_WORDS, LONG_CHARACTERS, STREAMS = 3, 10_000, 2
# One caller with pauses sees the waits that many independent callers would.
PAUSE_SECONDS = 0.002


def words_of(index):
    columns = index.info().text_columns
    items = index.list_items(limit=5_000).items()
    return [word for key, it in items for word in item_text(key, it, columns).split()]


def latencies(call, seconds):
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
        time.sleep(PAUSE_SECONDS)
    return [f"{it:.2f}" for it in np.percentile(times, [50, 99])]


@contextmanager
def long_texts(address, words):
    """Keep the server embedding the longest texts that it takes."""
    stop = threading.Event()
    texts = [" ".join(random.choices(words, k=5_000))[:LONG_CHARACTERS] for _ in range(50)]

    def stream():
        with Client(address) as client:
            while not stop.is_set():
                client.most_similar(text=random.choice(texts))

    threads = [threading.Thread(target=stream) for _ in range(STREAMS)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index")
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()
    random.seed(0)
    index, numbers = Index.open(arguments.index), count()
    words, keys = words_of(index), index.list_keys(0, 5_000)

    def typed():
        return " ".join([*random.choices(words, k=TYPED_WORDS), str(next(numbers))])

    index.search(repeated := typed())
    in_process = latencies(lambda: index.search(typed()), arguments.seconds)
    rows = [["`search`, in process", *in_process, "", ""]]
    with Server(arguments.index, transport="http") as server, Client(server.address) as client:
        calls = {
            "`most_similar` of a key": lambda: client.most_similar(random.choice(keys)),
            "`search`": lambda: client.search(typed()),
            "`search`, repeated": lambda: client.search(repeated),
        }
        for name, call in calls.items():
            alone = latencies(call, arguments.seconds)
            with long_texts(server.address, words):
                rows.append([name, *alone, *latencies(call, arguments.seconds)])
    print_table(["Call, ms", "Median", "99th", "Median beside long texts", "99th"], rows)


if __name__ == "__main__":
    main()
