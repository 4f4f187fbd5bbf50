"""Prometheus metrics. Workers write theirs to files in one folder, and the endpoint sums them."""

import functools
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from tonari._wire.rpc import Answer
from tonari.errors import TonariError
from tonari_server.observe.metrics import Metrics

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30)

# What workers write for the endpoint to work other figures out from.
_NUMBER, _BUILT = "tonari_index_version", "tonari_index_built_timestamp_seconds"
_HITS, _SAMPLES = "tonari_live_recall_hits", "tonari_live_recall_samples"


def _labelled(kind: Any, name: str, description: str, *labels: str, **options: Any) -> Any:
    """`labels()` takes a lock and builds a tuple each time, so its results are kept."""
    return functools.cache(kind(name, description, labels, registry=None, **options).labels)


class PrometheusMetrics(Metrics):
    """One worker's counts, in the files that the endpoint reads."""

    enabled = True

    def __init__(self) -> None:
        counter = functools.partial(_labelled, Counter)
        lowest = functools.partial(_labelled, Gauge, multiprocess_mode="livemin")
        summed = functools.partial(_labelled, Gauge, multiprocess_mode="livesum")
        self._calls = counter("tonari_calls", "Calls, by status code.", "rpc", "code")
        self._errors = counter("tonari_errors", "Failed calls and queries of batches.", "reason")
        self._seconds = _labelled(
            Histogram, "tonari_call_seconds", "Time to answer a call.", "rpc", buckets=_SECONDS
        )
        self._plans = counter("tonari_queries", "Queries answered, by plan.", "index", "plan")
        self._unknown = counter(
            "tonari_unknown_keys", "Unknown keys that were skipped.", "index", "field"
        )
        self._swaps = counter("tonari_swaps", "Switches to another version.", "index")
        self._failures = counter("tonari_swap_failures", "Versions that were refused.", "index")
        self._number = lowest(_NUMBER, "The number of the oldest version in service.", "index")
        self._built = lowest(_BUILT, "When that version was built.", "index")
        self._hits = summed(_HITS, "The sum of the recall of the sampled queries.", "index")
        self._samples = summed(_SAMPLES, "How many queries the live recall rests on.", "index")

    def called(self, rpc: str, code: str, reason: str, seconds: float) -> None:
        self._calls(rpc, code).inc()
        self._seconds(rpc).observe(seconds)
        if reason:
            self._errors(reason).inc()

    def answered(self, index: str, answer: Answer) -> None:
        if isinstance(answer, TonariError):
            self._errors(answer.reason).inc()
            return
        self._plans(index, answer.plan).inc()
        if answer.unknown or answer.unknown_filtered:
            self._unknown(index, "inputs").inc(len(answer.unknown))
            self._unknown(index, "filters").inc(answer.unknown_filtered)

    def serving(self, index: str, version: str, created: str) -> None:
        self._number(index).set(int(version.partition("-")[0]))
        self._built(index).set(datetime.fromisoformat(created).timestamp())
        # Shown as 0 from the start, so that an alert on their increase sees the first one.
        self._swaps(index).inc(0)
        self._failures(index).inc(0)

    def swapped(self, index: str) -> None:
        self._swaps(index).inc()

    def swap_failed(self, index: str) -> None:
        self._failures(index).inc()

    def audited(self, index: str, total: float, samples: int) -> None:
        self._hits(index).set(total)
        self._samples(index).set(samples)


class _AllWorkers:
    """Collects every worker's files, and works out the figures that span them."""

    def __init__(self, folder: str) -> None:
        self._files: Any = MultiProcessCollector(None, folder)  # type: ignore[no-untyped-call]

    def collect(self) -> Iterator[Metric]:
        families = {family.name: family for family in self._files.collect()}
        built, hits, samples = (_by_index(families.get(it)) for it in (_BUILT, _HITS, _SAMPLES))
        yield from (family for name, family in families.items() if name != _HITS)
        ages = {index: time.time() - when for index, when in built.items()}
        yield _gauge("tonari_index_age_seconds", "The age of the version in service.", ages)
        recall = {index: min(hits.get(index, 0) / n, 1) for index, n in samples.items() if n}
        yield _gauge("tonari_live_recall", "The recall of recent real queries.", recall)


def _by_index(family: Metric | None) -> dict[str, float]:
    return {sample.labels["index"]: sample.value for sample in family.samples} if family else {}


def _gauge(name: str, description: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(name, description, labels=["index"])
    for index, value in values.items():
        family.add_metric([index], value)
    return family


def start_endpoint(host: str, port: int, folder: str) -> int:
    """Returns the port, which is chosen now if it is 0."""
    registry = CollectorRegistry()
    registry.register(_AllWorkers(folder))
    server, _ = start_http_server(port, host, registry)
    return server.server_port


def forget_worker(pid: int) -> None:
    """Its counts stay in the totals; its gauges go."""
    mark_process_dead(pid)  # type: ignore[no-untyped-call]
