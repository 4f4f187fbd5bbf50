"""The live recall gauge: now and then, a real query is asked again exactly."""

import queue
import threading
import time
from collections import defaultdict, deque

from tonari.errors import TonariError
from tonari.request import Request
from tonari.result import Result
from tonari_index.searcher import Searcher
from tonari_index.workloads import TIE
from tonari_server.metrics import Metrics

WINDOW = 1_000
"""The gauge is the mean of this many of each worker's latest samples."""


class Audit:
    def __init__(self, cpu_share: float, metrics: Metrics) -> None:
        self._share, self._metrics = cpu_share, metrics
        self._waiting: queue.SimpleQueue[tuple[Searcher, Request, Result]] = queue.SimpleQueue()
        self._samples: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=WINDOW))
        self._hungry = metrics.enabled and cpu_share > 0
        if self._hungry:
            threading.Thread(target=self._run, name="audit", daemon=True).start()

    def offer(self, searcher: Searcher, request: Request, result: Result) -> None:
        # A varied page is not the best by score, so scores cannot judge it.
        if self._hungry and not request.exact and not request.diversity:
            self._hungry = False
            self._waiting.put((searcher, request, result))

    def _run(self) -> None:
        while True:
            # Resting in proportion to the work done is what holds the share.
            time.sleep(self._sample(*self._waiting.get()) * (1 / self._share - 1))
            self._hungry = True

    def _sample(self, searcher: Searcher, request: Request, result: Result) -> float:
        """Returns the processor time that it took."""
        start = time.thread_time()
        try:
            truth = result if result.exact else searcher.search(request._replace(exact=True))
        except TonariError:
            # A set that it named has since been deleted.
            return time.thread_time() - start
        if truth:
            hits = sum(score >= truth[-1][1] - TIE for _, score in result)
            samples = self._samples[searcher.name]
            samples.append(min(hits / len(truth), 1))
            self._metrics.audited(searcher.name, sum(samples), len(samples))
        # Waking this thread costs the server more than the thread itself sees.
        return time.thread_time() - start + 0.0002
