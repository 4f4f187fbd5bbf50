"""What a worker reports. This one reports nothing; prometheus.py holds the one that does."""

from tonari._core.calls import Answer


class Metrics:
    enabled = False

    def called(self, rpc: str, code: str, reason: str, seconds: float) -> None: ...

    def answered(self, index: str, answer: Answer) -> None: ...

    def serving(self, index: str, version: str, created: str) -> None: ...

    def swapped(self, index: str) -> None: ...

    def swap_failed(self, index: str) -> None: ...

    def audited(self, index: str, total: float, samples: int) -> None: ...


def open_metrics(enabled: bool) -> Metrics:
    if not enabled:
        return Metrics()
    # prometheus_client decides where to keep its values when it is imported, so not before now.
    from tonari_server.observe.prometheus import PrometheusMetrics

    return PrometheusMetrics()
