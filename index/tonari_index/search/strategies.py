"""Scores other than the cosine with one vector."""

from collections.abc import Sequence

import numpy as np

from tonari.errors import InvalidQueryError
from tonari_index.native.kernel import Eligible, Page
from tonari_index.search.eligible import list_rows
from tonari_index.search.inputs import QueryVectors
from tonari_index.search.vectors import Probe, Vectors, best_rows

# Few enough that the rows are still in the cache for the second input.
ROWS_PER_STEP = 2_048
COSMUL_EPSILON = np.float32(1e-6)


def closest(vectors: Vectors, probes: Sequence[Probe], pages: Sequence[Page]) -> Page:
    """Merges each positive's page. A row that one search found may be closer to another input."""
    found = np.concatenate([page.rows for page in pages])
    found_scores = np.concatenate([page.scores for page in pages])
    ranked = found[np.lexsort((found, -found_scores))]
    firsts = np.sort(np.unique(ranked, return_index=True)[1])
    rows = np.sort(ranked[firsts[: probes[0].topn]])
    scores = vectors.score(probes[0].vector, rows)
    for probe in probes[1:]:
        np.maximum(scores, vectors.score(probe.vector, rows), out=scores)
    return best_rows(rows, scores, probes[0].topn)


def cosmul(vectors: Vectors, inputs: QueryVectors, eligible: Eligible, topn: int) -> Page:
    """3CosMul, as in gensim. No index serves a product of cosines, so it is always a scan."""
    rows = list_rows(eligible, vectors.norms)
    scores = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), ROWS_PER_STEP):
        some = rows[start : start + ROWS_PER_STEP]
        toward, away = np.ones((2, len(some)), np.float32)
        with np.errstate(all="ignore"):
            for at, vector in enumerate(inputs.vectors):
                product = toward if at < inputs.positives else away
                product *= (1 + vectors.score(vector, some)) / 2
            scores[start : start + len(some)] = toward / (away + COSMUL_EPSILON)
    underflowed = len(rows) > 1 and scores.max() < np.finfo(np.float32).tiny
    if underflowed or not np.isfinite(scores).all():
        raise InvalidQueryError(
            "The cosmul scores are past float32's range. Pass fewer inputs, of about unit length."
        )
    return best_rows(rows, scores, topn)
