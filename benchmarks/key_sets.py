"""Time queries that name a large key set, as it is first used, reused and changed.

python -m benchmarks.key_sets INDEX_DIR [--sets redis://...]
"""

import argparse
import random
import tempfile
from collections import defaultdict
from statistics import fmean

from benchmarks.measuring import Arguments, borrowed, print_table, seconds_each
from harness.call_cost import random_keys
from harness.programs import Server
from tonari import Client
from tonari_index import Index

SET_NAME, SET_SIZE = "benchmark", 100_000
ROUNDS, QUERIES_PER_ROUND, CHANGES = 10, 200, 50
EXCLUDING = {"exclude_sets": SET_NAME}
OPTIONS = {"plain": {}, "exclude_sets": EXCLUDING, "allow_sets": {"allow_sets": SET_NAME}}


def measure(label: str, index: Index | Client, asked: list[str]) -> None:
    def timed(options: Arguments, count: int) -> float:
        queries = [{"positive": key, **options} for key in random.choices(asked, k=count)]
        return seconds_each(index.most_similar, queries)

    keys, times = index.list_keys(), defaultdict(list)
    index.replace_set(SET_NAME, random.sample(keys, min(SET_SIZE, len(keys) // 2)))
    timed({}, 1)
    first = timed(EXCLUDING, 1)
    # In turns, so that a change in the machine's speed falls on all alike.
    for _ in range(ROUNDS):
        for name, options in OPTIONS.items():
            times[name].append(timed(options, QUERIES_PER_ROUND))
    for key in random.choices(keys, k=CHANGES):
        index.update_set(SET_NAME, add=key)
        times["after adding a key"].append(timed(EXCLUDING, 1))
    index.delete_set(SET_NAME)
    means = {name: fmean(some) for name, some in times.items()} | {"first use of the set": first}
    rows = ([name, f"{1e6 * it:,.0f}", f"{it / means['plain']:.2f}"] for name, it in means.items())
    print_table([label, "Time, us", "Times a plain query"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("index", metavar="INDEX_DIR")
    parser.add_argument("--sets", help="a store to use in place of a temporary file")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        given.index = borrowed(given.index, folder)
        sets, asked = given.sets or folder, random_keys(given.index)
        measure("In process", Index.open(given.index, sets=sets), asked)
        with Server(given.index, "--sets", sets) as server, Client(server.address) as client:
            measure("Through a server", client, asked)


if __name__ == "__main__":
    main()
