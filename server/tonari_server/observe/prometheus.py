"""The endpoint that Prometheus reads, which combines the workers' tables."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from tonari._wire.rpc import RPCS
from tonari_server.observe.metrics import BUCKETS, GAUGES, SeriesTable
from tonari_server.settings import Settings

# The description of each, and its labels.
_COUNTERS = {
    "calls": ("Calls, by status code.", "rpc", "code"),
    "errors": ("Failed calls and queries of batches.", "reason"),
    "queries": ("Queries answered, by plan.", "index", "plan"),
    "unknown_keys": ("Unknown keys that were skipped.", "index", "field"),
    "swaps": ("Switches to another version.", "index"),
    "swap_failures": ("Versions that were refused.", "index"),
}
_INDEX_GAUGES = {
    "index_version": "The number of the oldest version in service.",
    "index_built_timestamp_seconds": "When that version was built.",
    "index_age_seconds": "The age of the version in service.",
    "pending_changes": "Changes that are not yet sealed into files.",
    "changes_lag_seconds": "How long a worker has not kept up with the log.",
    "live_recall": "The recall of recent real queries.",
    "live_recall_samples": "How many queries the live recall rests on.",
}


class AllWorkers:
    """A collector of every worker's values, and of the figures that are worked out from them."""

    def __init__(self, settings: Settings, file: int) -> None:
        self._tables = [SeriesTable(settings, it, file) for it in range(settings.workers)]

    def serve(self, host: str, port: int) -> int:
        """Starts the endpoint. Returns the port, which is chosen now if it is 0."""
        (registry := CollectorRegistry()).register(self)
        return start_http_server(port, host, registry)[0].server_port

    def collect(self) -> Iterator[Metric]:
        values = self._combined()
        for index, built in values["index_built_timestamp_seconds"].items():
            values["index_age_seconds"][index] = time.time() - built
        for index, samples in values["live_recall_samples"].items():
            if samples:
                hits = values["live_recall_hits"].get(index, 0)
                values["live_recall"][index] = min(hits / samples, 1)
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, (description, *labels) in _COUNTERS.items():
            families[name] = CounterMetricFamily(f"tonari_{name}", description, labels=labels)
        for name, description in _INDEX_GAUGES.items():
            families[name] = GaugeMetricFamily(f"tonari_{name}", description, labels=["index"])
        for name, family in families.items():
            for series, value in values[name].items():
                family.add_metric(series, value)
            yield family
        times = HistogramMetricFamily(
            "tonari_call_seconds", "Time to answer a call.", labels=["rpc"]
        )
        for rpc in RPCS:
            counts = accumulate(values["call_seconds_bucket"].get((rpc, it), 0) for it in BUCKETS)
            total = values["call_seconds_sum"].get((rpc,), 0)
            times.add_metric([rpc], list(zip(BUCKETS, counts, strict=True)), total)
        yield times

    def _combined(self) -> dict[str, dict[tuple[str, ...], float]]:
        """Returns the values of all the workers together, by metric and then by labels."""
        each = defaultdict(list)
        for table in self._tables:
            for series, value in table.items():
                if not math.isnan(value):
                    each[series].append(value)
        combined: dict[str, dict[tuple[str, ...], float]] = defaultdict(dict)
        for (name, *labels), values in each.items():
            combined[name][tuple(labels)] = GAUGES.get(name, sum)(values)
        return combined
