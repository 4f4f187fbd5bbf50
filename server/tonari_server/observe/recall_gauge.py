"""The live recall gauge: now and then, a real query is asked again exactly."""

import queue
import random
import threading
import time
from collections import deque
from collections.abc import Sequence

from tonari._core.checked_query import CheckedQuery
from tonari._core.steps import run
from tonari._wire.rpcs.searches import MOST_SIMILAR
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.opening import View
from tonari_index.search.metrics import COSINE, metric_of
from tonari_server.observe.disk_samples import DiskSamples, exactly
from tonari_server.observe.logs import log
from tonari_server.observe.metrics import Metrics
from tonari_server.observe.recent import RecentCalls

WINDOW = 1_000
"""The gauge is the mean of this many of each worker's latest samples of a version."""

# The query that ends a rest is more often a slow one, or the first of its batch. So where queries
# are plentiful, it is passed over, with up to this many more.
MAX_SKIPPED = 128
# Queries count as plentiful for some 70 samples after one came during a rest.
FADING = 0.99
# Waking the thread costs the server about this much more than the thread itself sees.
WAKING_SECONDS = 0.0002
# The most of a worker's time that it takes for a console alone.
CONSOLE_SHARE = 0.01


class RecallGauge:
    """Samples answered queries on a thread of its own, within a share of the CPU.

    Without metrics, it does so only while the recent statistics are watched.
    """

    def __init__(
        self,
        cpu_share: float,
        metrics: Metrics,
        recent: RecentCalls,
        indexes: Sequence[str],
        workers: int = 1,
    ) -> None:
        self._share = cpu_share if metrics.enabled else min(cpu_share, CONSOLE_SHARE)
        self._metrics, self._recent, self._indexes = metrics, recent, indexes
        self.is_listening = metrics.enabled
        """Whether answers must be reported, to the metrics and to `offer`."""
        self._waiting: queue.SimpleQueue[tuple[View, CheckedQuery, Result]] = queue.SimpleQueue()
        self._samples: dict[str, tuple[str, deque[float]]] = {}
        # The workers share the disk.
        self._on_disk = DiskSamples(self._share / workers, self._judge)
        # Counts down to the next sample, and on below zero while that one is in hand.
        self._countdown = 0
        if cpu_share > 0:
            self._countdown = 1
            threading.Thread(target=self._run, name="recall", daemon=True).start()

    def offer(self, backend: View, request: CheckedQuery, result: Result) -> None:
        # A varied or pinned page is not the best by score, so scores cannot judge it.
        if request.exact or request.diversity or request.pin:
            return
        if backend.on_disk and backend.manifest.recall:
            if self._share and (self._metrics.enabled or self._recent.watched.is_set()):
                self._on_disk.offer(backend, request, result)
            return
        self._countdown = left = self._countdown - 1
        if left == 0:
            self.is_listening = self._metrics.enabled
            self._waiting.put((backend, request, result))

    def _run(self) -> None:
        missed = 0.0
        while True:
            if not self._metrics.enabled:
                self._recent.watched.wait()
                self.is_listening = True
            # Resting in proportion to the work done is what holds the share.
            time.sleep(self._timed(*self._waiting.get()) * (1 / self._share - 1))
            missed = max(min(-self._countdown, MAX_SKIPPED), missed * FADING)
            self._countdown = 2 + random.randint(0, round(missed)) if missed > 0.5 else 1

    def _timed(self, backend: View, request: CheckedQuery, result: Result) -> float:
        start = time.thread_time()
        try:
            truth = result if result.exact else run(backend.answer(MOST_SIMILAR, exactly(request)))
            self._judge(backend, request, result, truth)
        except TonariError:
            # A set that it named has since been deleted.
            pass
        except Exception:
            log.exception("The live recall gauge failed on a query.")
        return time.thread_time() - start + WAKING_SECONDS

    def _judge(self, backend: View, request: CheckedQuery, result: Result, truth: Result) -> None:
        if not truth:
            return
        version, samples = self._samples.get(backend.name, ("", deque()))
        if version != backend.version:
            # The last model's good record must not hide a worse one.
            samples = deque(maxlen=WINDOW)
            self._samples[backend.name] = backend.version, samples
        # Inner products may be of any size.
        last, metric = truth[-1][1], metric_of(request, backend.manifest.metric)
        floor = last - min(metric.tie(last), COSINE.tie(last))
        hits = sum(score >= floor for _, score in result)
        samples.append(min(hits / len(truth), 1))
        self._metrics.recall_sampled(backend.name, sum(samples), len(samples))
        self._recent.recalls.append((self._indexes.index(backend.name), samples[-1]))
