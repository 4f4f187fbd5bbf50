"""Kill a writer and a compaction with SIGKILL, over and over, and check what is found after.

python -m tests.index.changes.kill_changes [--rounds 500] [--seed 0] [--sets redis://...]
"""

import argparse
import copy
import os
import random
import signal
import tempfile
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np

from tests.samples import names
from tonari_builder import compact, create
from tonari_index import Index
from tonari_index.index import verify

KEYS, DIMENSIONS = names(1_000), 16


def change(number, state):
    """The nth write, which follows from its number alone. A vector shows which write made it."""
    rng = random.Random(number)
    action = rng.choice(["upsert", "upsert", "update_attributes", "delete"]) if state else "upsert"
    among = list(state) if action == "update_attributes" else KEYS
    keys = rng.sample(among, min(rng.randint(2, 200), len(among)))
    vectors, attributes = np.full((len(keys), DIMENSIONS), number), [{"n": number}] * len(keys)
    for key in keys:
        if action == "delete":
            state.pop(key, None)
        else:
            state[key] = number if action == "upsert" else state[key][0], number
    given = {"upsert": (vectors, attributes), "update_attributes": (attributes,), "delete": ()}
    return action, (keys, *given[action])


def found_in(index):
    keys = index.list_keys()
    each = zip(keys, index.get_vectors(keys).mean(axis=1), index.get_attributes(keys), strict=True)
    return [(key, (round(vector), values["n"])) for key, vector, values in each]


def forked(work):
    if child := os.fork():
        return child
    try:
        work()
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def kill_changes(folder, rounds, seed, sets=None):
    create(path := folder / "shop", DIMENSIONS, recall=1, sets=sets)
    rng, tally, state, made = random.Random(seed), Counter(), {}, 0
    bystander = Index.open(path, sets=sets)

    def write():
        index = Index.open(path, sets=sets)
        for number in count(made + 1):
            action, arguments = change(number, state)
            getattr(index, action)(*arguments)
            os.write(told, b".")

    def keep_compacting():
        while True:
            compact(path, sets=sets)

    for _ in range(rounds):
        heard, told = os.pipe()
        children, files = (
            [forked(write), forked(keep_compacting)],
            set(path.glob("versions/[0-9]*")),
        )
        os.close(told)
        with os.fdopen(heard, "rb", 0) as acknowledgements:
            first = acknowledgements.read(1)
            for child in rng.sample(children, 2):
                time.sleep(rng.uniform(0, 0.06))
                os.kill(child, signal.SIGKILL)
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
            acknowledged = len(first + acknowledgements.readall())
        for _ in range(acknowledged):
            change(made := made + 1, state)
        change(made + 1, following := copy.copy(state))
        verify(path)
        found = found_in(Index.open(path, sets=sets))
        assert found in (list(state.items()), list(following.items())), "lost, or half made"
        if sets is None:
            assert found_in(bystander) == found
        if found != list(state.items()):
            state, made = following, made + 1
            tally["unanswered but made"] += 1
        compacted = files != set(path.glob("versions/[0-9]*"))
        tally.update({"kills": 2, "acknowledged": acknowledged, "rounds with new files": compacted})
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sets")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print("Nothing lost or half made:", dict(kill_changes(Path(folder), **vars(arguments))))
