"""Measure the recall of one setting on one workload once, and then cache it."""

import json
import time
from collections.abc import Callable
from statistics import fmean, median
from typing import NamedTuple

from benchmarks.peers.system import Setting, System
from benchmarks.peers.workloads import Workload


class Trial(NamedTuple):
    setting: Setting
    recall: float
    scored: int
    """The recall is the mean of this many queries."""
    cost: float
    """This rough time for a query steers the sweep, and is never reported."""


class Trials:
    def __init__(self, system: System, workload: Workload) -> None:
        self.system = system
        self.workload = workload
        self.path = system.folder / f"recall-{workload.name}-{workload.digest}.json"
        self.known: dict[str, list[list[float]]] = {}
        # Tonari's search can change while its index stays, so it is scored afresh in every run.
        if system.peer and self.path.exists():
            self.known = json.loads(self.path.read_text())

    def run(self, setting: Setting, count: int) -> Trial:
        """Try the setting on the first `count` queries."""
        queries = self.workload.queries[:count]
        known = self.known.setdefault(str(setting), [])
        if len(known) < len(queries):
            clock = self._clock()
            with self.system.connect(setting) as search:
                for at in range(len(known), len(queries)):
                    start = clock()
                    answer = search(queries[at])
                    seconds = clock() - start
                    known.append([self.workload.recall(at, answer), round(seconds, 7)])
            if self.system.peer:
                self.path.with_suffix(".part").write_text(json.dumps(self.known))
                self.path.with_suffix(".part").replace(self.path)
        recalls, costs = zip(*known[:count], strict=True)
        return Trial(setting, fmean(recalls), len(queries), median(costs))

    def _clock(self) -> Callable[[], float]:
        if self.system.served:
            return time.perf_counter
        return time.process_time if self.system.has_threads else time.thread_time
