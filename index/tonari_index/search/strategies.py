"""Scores other than the cosine with one vector."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tonari._core.callers import stop_if_gone
from tonari._core.values import Floats
from tonari.errors import InvalidQueryError
from tonari_index.native.kernel import Eligible, Page, Probe, Rows, Scores, Scoring, weigh_rows
from tonari_index.search.eligible import list_rows
from tonari_index.search.inputs import QueryVectors
from tonari_index.search.vectors import Vectors, best_rows

# Far more than a product of unit vectors can differ from the kernel's score.
PRODUCT_ERROR = 1e-3

# Few enough that the rows are still in the cache for the second input.
ROWS_PER_STEP = 2_048
SCORES_PER_STEP = 1 << 20
MAX_HELD = 50_000
"""Results of the positives' own pages that wait to be merged."""
# A probe's vector takes about as much memory as this many results.
HELD_PER_PROBE = 200
COSMUL_EPSILON = np.float32(1e-6)


def is_large(probes: Sequence[Probe]) -> bool:
    """Whether a query's probes, or their pages, are too many to hold beside other queries'."""
    return len(probes) > 1 and len(probes) * max(probes[0].topn, HELD_PER_PROBE) > MAX_HELD


def closest(
    vectors: Vectors, probes: Sequence[Probe], found: Iterable[tuple[Page, str]]
) -> tuple[Page, str]:
    """Merges each positive's page as it comes, so that only a few are held at once."""
    pages, held, plan, topn = [], 0, "exact", probes[0].topn
    for page, own_plan in found:
        plan = own_plan if plan == "exact" else plan
        pages.append(page)
        if (held := held + len(page.rows)) > max(MAX_HELD, 2 * topn):
            pages, held = [_merged(pages, topn)], topn
    return _by_closest(vectors, probes, np.sort(_merged(pages, topn).rows)), plan


def closest_by_scan(vectors: Vectors, probes: Sequence[Probe]) -> Page:
    """The page that `closest` makes of exact scans, in one pass with no page for each positive."""
    rows, topn = list_rows(probes[0].eligible, vectors.norms), probes[0].topn
    if topn < len(rows):
        lowest, highest = _bounds(vectors, probes, rows)
        rows = rows[highest >= np.partition(lowest, -topn)[-topn]]
    return _by_closest(vectors, probes, rows)


def _bounds(vectors: Vectors, probes: Sequence[Probe], rows: Rows) -> NDArray[np.float64]:
    """Two rows of scores, between which each true one lies."""
    inputs, bounds = np.stack([it.vector for it in probes]), np.empty((2, len(rows)))
    scales = [(it.scoring.up, it.scoring.down) if it.scoring else (1, 1) for it in probes]
    ups, downs = np.array(scales, np.float32).T[..., None]
    # The probes differ only in those, and whatever else they weigh is the same.
    shared = next((it.scoring.unscaled() for it in probes if it.scoring), None)
    size = min(ROWS_PER_STEP, SCORES_PER_STEP // len(probes) + 1)
    for start in range(0, len(rows), size):
        stop_if_gone()
        some = rows[start : start + size]
        cosines = inputs @ vectors.unit[some].T
        for bound, error in zip(bounds, (-PRODUCT_ERROR / 2, PRODUCT_ERROR / 2), strict=True):
            if shared:
                rough = cosines + error
                best = (rough * np.where(rough < 0, downs, ups)).max(axis=0)
            else:
                best = cosines.max(axis=0) + error
            bound[start : start + size] = weigh_rows(shared, some, best)[1]
    return bounds


def _merged(pages: Sequence[Page], topn: int) -> Page:
    rows, scores = map(np.concatenate, zip(*pages, strict=True))
    ranked = np.lexsort((rows, -scores))
    firsts = ranked[np.sort(np.unique(rows[ranked], return_index=True)[1])[:topn]]
    return Page(rows[firsts], scores[firsts])


def _by_closest(vectors: Vectors, probes: Sequence[Probe], rows: Rows) -> Page:
    """A row that one search found may be closer to another input."""
    _, scores = weigh_by_closest(vectors, probes, rows)
    return _page(rows, scores, probes[0].topn)


def weigh_by_closest(
    vectors: Vectors, probes: Sequence[Probe], rows: Rows
) -> Sequence[Scores] | NDArray[np.float64]:
    """The rows' similarities and their scores."""
    if len(probes) == 1:
        return vectors.weigh(probes[0], rows)
    highest = np.full((2, len(rows)), -np.inf)
    for start in range(0, len(rows), ROWS_PER_STEP):
        some, own = rows[start : start + ROWS_PER_STEP], highest[:, start : start + ROWS_PER_STEP]
        for probe in probes:
            stop_if_gone()
            np.maximum(own, vectors.weigh(probe, some), out=own)
    return highest


def _page(rows: Rows, scores: Scores, topn: int) -> Page:
    similar_enough = scores > -np.inf
    return best_rows(rows[similar_enough], scores[similar_enough], topn)


def cosmul(
    vectors: Vectors, inputs: QueryVectors, scoring: Scoring | None, eligible: Eligible, topn: int
) -> Page:
    """3CosMul, as in gensim. No index serves a product of cosines, so it is always a scan."""
    rows = list_rows(eligible, vectors.norms)
    scores = cosmul_scores(vectors, inputs, rows)
    underflowed = len(rows) > 1 and scores.max() < np.finfo(np.float32).tiny
    if underflowed or not np.isfinite(scores).all():
        raise InvalidQueryError(
            "The cosmul scores are past float32's range. Pass fewer inputs, of about unit length."
        )
    return _page(rows, weigh_rows(scoring, rows, scores)[1], topn)


def cosmul_scores(vectors: Vectors, inputs: QueryVectors, rows: Rows) -> Floats:
    scores = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), ROWS_PER_STEP):
        some = rows[start : start + ROWS_PER_STEP]
        toward, away = np.ones((2, len(some)), np.float32)
        with np.errstate(all="ignore"):
            for at, vector in enumerate(inputs.vectors):
                stop_if_gone()
                product = toward if at < inputs.positives else away
                product *= (1 + vectors.score(vector, some)) / 2
            scores[start : start + len(some)] = toward / (away + COSMUL_EPSILON)
    return scores
