"""The metrics. Under the same names, native/scoring/metric.c makes their queries."""

from typing import NamedTuple

from tonari._core.checked_query import CheckedQuery


class Metric(NamedTuple):
    """A metric is a way to measure similarity."""

    name: str
    weighs_lengths: bool
    """If so, each segment gives the kernel its rows' lengths, to score rows and bound lists by."""


COSINE, DOT = Metric("cosine", False), Metric("dot", True)
METRICS = {it.name: it for it in (COSINE, DOT)}


def metric_of(query: CheckedQuery, own: str) -> Metric:
    """`own` is the index's. cosmul is a product of cosines on any index."""
    return COSINE if query.strategy == "cosmul" else METRICS[query.metric or own]
