"""The recall of one setting on one workload, measured once and then cached."""

import json
import time
from statistics import fmean, median
from typing import NamedTuple

from benchmarks.peers.questions import Workload
from benchmarks.peers.system import Setting, System


class Trial(NamedTuple):
    setting: Setting
    recall: float
    scored: int
    """How many queries the recall is the mean of."""
    cost: float
    """Rough seconds a query. It steers the sweep, and is never reported."""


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
        """On the first `count` queries."""
        questions = self.workload.questions[:count]
        known = self.known.setdefault(str(setting), [])
        if len(known) < len(questions):
            clock = time.perf_counter if self.system.served else time.thread_time
            with self.system.connect(setting) as search:
                for at in range(len(known), len(questions)):
                    start = clock()
                    answer = search(questions[at])
                    seconds = clock() - start
                    known.append([self.workload.recall(at, answer), round(seconds, 7)])
            if self.system.peer:
                self.path.with_suffix(".part").write_text(json.dumps(self.known))
                self.path.with_suffix(".part").replace(self.path)
        recalls, costs = zip(*known[:count], strict=True)
        return Trial(setting, fmean(recalls), len(questions), median(costs))
