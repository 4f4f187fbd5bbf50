"""The metrics. Under the same names, native/scoring/metric.c makes their queries and scores."""

from typing import NamedTuple

from tonari._core.checked_query import CheckedQuery


class Metric(NamedTuple):
    """A metric is a way to measure similarity."""

    name: str
    weighs_lengths: bool = False
    """If so, each segment gives the kernel its rows' lengths, to score rows and bound lists by."""
    favours_length: bool = False
    """If so, the longest rows are the likeliest results, and are searched first."""
    is_distance: bool = False
    """If so, it compares points: its index stores rows as they were given, a row of zeros is like
    any other, and a score is a float64."""

    def tie(self, score: float) -> float:
        """Gives how far below this score another is as good, but for rounding."""
        share = 1e-12 if self.is_distance else 1e-6
        return share * abs(score) if self.weighs_lengths else share


COSINE = Metric("cosine")
DOT = Metric("dot", weighs_lengths=True, favours_length=True)
EUCLIDEAN = Metric("euclidean", weighs_lengths=True, is_distance=True)
METRICS = {it.name: it for it in (COSINE, DOT, EUCLIDEAN)}


def metric_of(query: CheckedQuery, own: str) -> Metric:
    """`own` is the index's. cosmul is a product of cosines on any index."""
    return COSINE if query.strategy == "cosmul" else METRICS[query.metric or own]
