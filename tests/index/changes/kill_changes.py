"""Kill a writer, a compactor and a backup with SIGKILL, over and over, and check what is left.

python -m tests.index.changes.kill_changes [--kills 500] [--seed 0] [--sets redis://...]
"""

import argparse
import mmap
import os
import random
import shutil
import signal
import tempfile
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np

from tests.index.changes.numbered_writes import DIMENSIONS, NumberedWrites, found_in
from tonari_builder import backup, compact, create, restore
from tonari_builder.live.compaction import seal
from tonari_index import Index
from tonari_index.changes.compactor import Compactor
from tonari_index.index import verify

ACTIVITIES = ("nothing", "a write", "a seal", "a merge", "a backup")


class Child:
    """A process that works until it is killed, and shows in shared memory what it is doing."""

    def __init__(self):
        self._shown = np.frombuffer(mmap.mmap(-1, 4_096), np.float64)
        self.process, self._began = None, 0.0

    @property
    def activity(self):
        return ACTIVITIES[int(self._shown[0])]

    @property
    def acknowledged(self):
        """The number of the last write that it has made, or backed up."""
        return int(self._shown[1])

    def acknowledge(self, number):
        self._shown[1] = number

    def begin(self, activity):
        """Also notes how long the last activity took."""
        if activity != self.activity:
            self._shown[2 + int(self._shown[0])] = time.monotonic() - self._began
            self._shown[0], self._began = ACTIVITIES.index(activity), time.monotonic()

    def start(self, work):
        self._shown[0] = 0
        if child := os.fork():
            self.process = child
            return
        try:
            work()
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def kill_during(self, activity, rng):
        """Aims at any part of the activity, or just past it. Returns what it was really doing."""
        deadline = time.monotonic() + 60
        while self.activity != activity:
            has_ended = os.waitid(os.P_PID, self.process, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            assert not has_ended, "a child failed"
            assert time.monotonic() < deadline, f"it never got to {activity}"
            time.sleep(0.0005)
        # Until one has been seen to end, the aim is long.
        time.sleep(rng.uniform(0, 1.1 * (self._shown[2 + ACTIVITIES.index(activity)] or 0.5)))
        assert self.kill() == -signal.SIGKILL
        return self.activity

    def kill(self):
        if process := self.process:
            self.process = None
            os.kill(process, signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
        return None


def kill_changes(folder, kills, seed, sets=None):
    """Goes on until that many kills have fallen in some activity."""
    path, dest, copy = folder / "shop", folder / "backup", folder / "copy"
    create(path, DIMENSIONS, recall=1, sets=sets)
    backup(path, dest, sets=sets)
    rng, tally, writes, backed_up = (
        random.Random(seed),
        Counter(),
        NumberedWrites(),
        NumberedWrites(),
    )
    bystander = Index.open(path, sets=sets)
    writer, compactor, saver = Child(), Child(), Child()

    def keep_writing():
        # Only the process that is watched compacts, so that each kill's place is known.
        mock.patch.object(Compactor, "poll").start()
        index = Index.open(path, sets=sets)
        while True:
            writer.begin("a write")
            writes.make(index)
            writer.begin("nothing")
            writer.acknowledge(writes.made)

    def keep_compacting():
        for turn in count(rng.randrange(4)):
            compactor.begin("a seal")
            # A compaction seals first, and reports progress only once it merges.
            merging = {"progress": lambda *_: compactor.begin("a merge")}
            compact(path, sets=sets, **merging) if turn % 4 == 3 else seal(path, sets=sets)
            compactor.begin("nothing")

    def keep_backing_up():
        while True:
            before = writer.acknowledged
            saver.begin("a backup")
            backup(path, dest, sets=sets)
            saver.begin("nothing")
            saver.acknowledge(before)

    while sum(tally[it] for it in ACTIVITIES[1:]) < kills:
        aims = [(compactor, rng.choice(["a seal", "a merge"])), (saver, "a backup")]
        try:
            writer.start(keep_writing)
            compactor.start(keep_compacting)
            saver.start(keep_backing_up)
            # The writer goes last, or the others would run out of work.
            for child, activity in [*rng.sample(aims, 2), (writer, "a write")]:
                tally[child.kill_during(activity, rng)] += 1
        finally:
            for child in (writer, compactor, saver):
                child.kill()
        verify(path, sets=sets)
        found = found_in(Index.open(path, sets=sets))
        writes.advance_to(found, writer.acknowledged, writer.acknowledged + 1)
        tally["unanswered but made"] += writes.made - writer.acknowledged
        writer.acknowledge(writes.made)
        if sets is None:
            assert found_in(bystander) == found
        restore(dest, copy)
        backed_up.advance_to(found_in(Index.open(copy)), saver.acknowledged, writes.made)
        shutil.rmtree(copy)
    compact(path, sets=sets)
    assert found_in(Index.open(path, sets=sets)) == writes.state()
    assert len(list(path.glob("versions/*"))) == 1, "a killed compaction's files are left"
    return tally + Counter(acknowledged=writes.made - tally["unanswered but made"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sets")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print("Nothing lost or half made:", dict(kill_changes(Path(folder), **vars(arguments))))
