"""Find true pages by a full scan in NumPy, which shares nothing with any system under test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tonari_index.recall.workloads import Case

CASES_PER_PRODUCT = 100


class TruePage(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray


def true_pages(
    vectors: np.ndarray, cases: Sequence[Case], boosted_by: np.ndarray | None = None
) -> list[TruePage]:
    """Answer each case. No row may be zeros, and for cases by cosine each must have length 1."""
    pages = []
    for start in range(0, len(cases), CASES_PER_PRODUCT):
        batch = cases[start : start + CASES_PER_PRODUCT]
        queries = np.stack([_query_vector(vectors, it) for it in batch])
        for case, scores in zip(batch, queries @ vectors.T, strict=True):
            for boost in case.boost:
                scores += boost.weight * boosted_by
            scores[np.concatenate([case.positive, case.negative, case.exclude])] = -np.inf
            rows = np.arange(len(vectors)) if case.allow is None else case.allow
            if len(rows) > (end := case.offset + case.topn):
                rows = rows[np.argpartition(-scores[rows], end)[:end]]
            rows = rows[np.isfinite(scores[rows])]
            rows = rows[np.lexsort((rows, -scores[rows]))][case.offset :].astype(np.int32)
            pages.append(TruePage(rows, scores[rows]))
    return pages


def _query_vector(vectors: np.ndarray, case: Case) -> np.ndarray:
    total = case.vector
    if total is None:
        total = vectors[case.positive].sum(0) - vectors[case.negative].sum(0)
    if case.metric == "dot":
        return total / max(len(case.positive) + len(case.negative), 1)
    return total / (np.linalg.norm(total) or np.float32(1))
