"""Prometheus metrics. Workers write theirs to files, and the endpoint sums them."""

import functools
import json
import operator
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.mmap_dict import MmapedDict

from tonari import errors
from tonari._wire.rpc import RPCS, Answer
from tonari.errors import SettingsError, TonariError
from tonari_server.observe.metrics import MetricFiles, Metrics

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30)

# What workers write for the endpoint to work other figures out from.
_NUMBER, _BUILT = "tonari_index_version", "tonari_index_built_timestamp_seconds"
_HITS, _SAMPLES = "tonari_live_recall_hits", "tonari_live_recall_samples"
_OPENED = "tonari_opened"
_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_FAILURES = {("CANCELLED", "CANCELLED")} | {
    (kind.code, kind.reason)
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, TonariError)
}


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
        highest = functools.partial(_labelled, Gauge, multiprocess_mode="livemax")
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
        self._changes = highest("tonari_pending_changes", "Not yet compacted.", "index")
        self._lag = highest(
            "tonari_changes_lag_seconds", "How long a worker has not kept up with the log.", "index"
        )
        # A counter shows 0 from the start, or rate() and increase() would miss its first event.
        for code, reason in _FAILURES:
            self._errors(reason)
            for rpc in RPCS:
                self._calls(rpc, code)
        for rpc in RPCS:
            self._calls(rpc, "OK")
            self._seconds(rpc)
        # Each kind of metric has a file, and none can be added once the folder is gone.
        for gauge in (lowest, highest, summed):
            gauge(_OPENED, "Not shown.", "index")("")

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
        self._swaps(index)
        self._failures(index)
        for field in ("inputs", "filters"):
            self._unknown(index, field)

    def swapped(self, index: str) -> None:
        self._swaps(index).inc()

    def swap_failed(self, index: str) -> None:
        self._failures(index).inc()

    def following(self, index: str, changes: int, lag: float) -> None:
        self._changes(index).set(changes)
        self._lag(index).set(lag)

    def audited(self, index: str, total: float, samples: int) -> None:
        self._hits(index).set(total)
        self._samples(index).set(samples)


class AllWorkers(MetricFiles):
    """Collects every worker's files, and works out the figures that span them.

    They are held open and have no names, so a cleaner of the temporary folder cannot reach them.
    """

    def __init__(self) -> None:
        self._open: dict[str, dict[str, int]] = {}
        self._ended: dict[tuple[str, str], float] = {}
        self._lock = threading.Lock()

    def new_folder(self) -> dict[str, str]:
        return {_FOLDER: _new_folder()}

    def adopt(self, variables: dict[str, str]) -> None:
        folder = variables[_FOLDER]
        files = {it.name: os.open(it, os.O_RDONLY) for it in Path(folder).glob("*.db")}
        with self._lock:
            self._open[folder] = files
        shutil.rmtree(folder, ignore_errors=True)

    def forget(self, variables: dict[str, str]) -> None:
        """Its counts stay in the totals; its gauges go."""
        shutil.rmtree(variables[_FOLDER], ignore_errors=True)
        with self._lock:
            for name, file in self._open.pop(variables[_FOLDER], {}).items():
                if not name.startswith("gauge"):
                    _add(self._ended, name, file)
                os.close(file)

    def _merged(self) -> dict[str, Metric]:
        """prometheus_client merges only files with names, and a full disk has no room for any."""
        with self._lock:
            totals = dict(self._ended)
            for own in self._open.values():
                for name, file in own.items():
                    _add(totals, name, file)
        families: dict[str, Metric] = {}
        below: dict[str, float] = {}
        for (kind, key), value in totals.items():
            name, sample, labels, description = json.loads(key)
            family = families.setdefault(name, Metric(name, description, kind))
            if bound := labels.pop("le", None):
                # A file lists a histogram's buckets in order, and each has only its own calls.
                series = f"{name}{labels}"
                value = below[series] = below.get(series, 0) + value
            family.add_sample(sample, labels | {"le": bound} if bound else labels, value)
            if bound == "+Inf":
                family.add_sample(f"{name}_count", labels, value)
        return families

    def collect(self) -> Iterator[Metric]:
        families = self._merged()
        built, hits, samples = (_by_index(families.get(it)) for it in (_BUILT, _HITS, _SAMPLES))
        yield from (family for name, family in families.items() if name not in (_HITS, _OPENED))
        ages = {index: time.time() - when for index, when in built.items()}
        yield _gauge("tonari_index_age_seconds", "The age of the version in service.", ages)
        recall = {index: min(hits.get(index, 0) / n, 1) for index, n in samples.items() if n}
        yield _gauge("tonari_live_recall", "The recall of recent real queries.", recall)


def _new_folder() -> str:
    try:
        Path(tempfile.gettempdir()).mkdir(parents=True, exist_ok=True)
        return tempfile.mkdtemp(prefix="tonari-metrics-")
    except OSError:
        raise SettingsError("--metrics needs a writable temporary folder. Set TMPDIR.") from None


def _add(totals: dict[tuple[str, str], float], name: str, file: int) -> None:
    """The first words of a file's name give its kind of metric, and how workers' values combine."""
    kind, mode, *_ = name.split("_")
    combine: Any = {"livemin": min, "livemax": max}.get(mode, operator.add)
    os.lseek(file, 0, os.SEEK_SET)
    read: Any = MmapedDict.read_all_values_from_file
    for key, value, *_ in read(f"/dev/fd/{file}"):
        totals[kind, key] = combine(totals[kind, key], value) if (kind, key) in totals else value


def _by_index(family: Metric | None) -> dict[str, float]:
    return {sample.labels["index"]: sample.value for sample in family.samples} if family else {}


def _gauge(name: str, description: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(name, description, labels=["index"])
    for index, value in values.items():
        family.add_metric([index], value)
    return family


def start_endpoint(host: str, port: int, workers: AllWorkers) -> int:
    """Returns the port, which is chosen now if it is 0."""
    registry = CollectorRegistry()
    registry.register(workers)
    server, _ = start_http_server(port, host, registry)
    return server.server_port
