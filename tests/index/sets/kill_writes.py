"""Kill servers with SIGKILL while they write key sets, and check what the next one finds.

python -m tests.index.sets.kill_writes [--kills 200] [--seed 0]
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.programs import Server, wait_for
from tests.index.sets.shop import ANY, members
from tests.samples import clustered, names
from tonari import Client, UnavailableError
from tonari._core.steps import run
from tonari._wire.remote import Remote
from tonari._wire.rpcs.sets import UPDATE_SET, SetChange
from tonari_builder import build
from tonari_index import Index

KEYS = names(4_000)
SETS = ("first", "second")


class Writer:
    """Changes one set without pause, and knows the two states that it may be in."""

    def __init__(self, name, seed):
        self.name, self._rng = name, random.Random(f"{name} {seed}")
        self.acknowledged = self.in_flight = set()
        self.changes = 0

    def write(self, address):
        # Not a Client, which would wait some seconds for the server to come back.
        remote = Remote(address, None, 60, None, None, awaits=False, patience=0)
        try:
            while True:
                # Large enough that the server spends most of its time inside a change.
                keys = self._rng.sample(KEYS, self._rng.randrange(2, 2_000))
                if self._rng.random() < 0.2:
                    self.in_flight = set(keys)
                    change = SetChange(self.name, "replace", keys)
                else:
                    self.in_flight = self.acknowledged.union(keys[::2]) - set(keys[1::2])
                    change = SetChange(self.name, "update", keys[::2], keys[1::2])
                run(remote.answer(UPDATE_SET, change))
                self.acknowledged = self.in_flight
                self.changes += 1
        except UnavailableError:
            run(remote.close())

    def check(self, client, bystander):
        """Returns whether the unanswered change was made."""
        found = members(client, self.name)
        assert found in (self.acknowledged, self.in_flight), "a change was lost or half made"
        assert client.list_sets()[self.name] == len(found)
        assert bystander is None or members(bystander, self.name) == found
        made, self.acknowledged = found != self.acknowledged, found
        return made


def kill_writes(folder, kills, seed):
    shop, rng, tally = folder / "shop", random.Random(seed), Counter()
    build(clustered(len(KEYS), len(ANY)), shop, keys=KEYS, recall=1)
    for name in SETS:
        Index.open(shop).update_set(name)
    writers, bystander = [Writer(name, seed) for name in SETS], None
    for number in range(kills + 1):
        # One worker, so that the process killed is the one that writes.
        with (
            Server(shop, "--workers", 1) as server,
            Client(server.address, timeout=60) as client,
            ThreadPoolExecutor(len(writers)) as pool,
        ):
            tally["unanswered but made"] += sum(it.check(client, bystander) for it in writers)
            if number == kills:
                break
            # Half of the time another process has the file open, and catches up from its log.
            # Otherwise the next server has to recover the file.
            bystander = bystander or Index.open(shop) if number % 4 > 1 else None
            for name in SETS if bystander else ():
                members(bystander, name)
            before = writers[0].changes
            running = [pool.submit(it.write, server.address) for it in writers]
            try:
                wait_for(lambda before=before: writers[0].changes > before)
                time.sleep(rng.uniform(0, 0.05))
            finally:
                server.process.kill()
            for it in running:
                it.result()
            tally["kills"] += 1
    return tally | Counter(acknowledged=sum(it.changes for it in writers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print("Nothing lost or half made:", dict(kill_writes(Path(folder), **vars(arguments))))
