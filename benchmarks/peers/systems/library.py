"""What a careful user writes around a library that knows only row numbers."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from itertools import islice

import faiss
import numpy as np

from benchmarks.peers.corpus import Corpus, Floats, Question, Rows
from benchmarks.peers.questions import TOPN, Workload
from benchmarks.peers.system import Search, Setting, System, Way

SCAN_ALLOWED = Way("scan the allowed rows", exact=True)
SCAN_ALL = Way("scan every row", exact=True)
OVER_FETCH = "over-fetch"
# Past this share of the rows, no index is asked to fetch them all.
MAX_FETCHED = 0.2
# A boost brings in rows that are far from the query, so those that it favours most are always
# scored: this many for each candidate from the index.
FAVOURED_PER_FETCHED = 1


def wanted(question: Question, most: int) -> int:
    """How many of an index's best may be needed, if it can give `most`."""
    if question.where or question.boost:
        return most
    banned = len(question.positive) + len(question.negative) + len(question.exclude)
    return min(TOPN + question.offset + banned, most)


def survivors(keys: Sequence[str], question: Question, limit: int = TOPN) -> list[str]:
    """A set of the candidates is cheaper than a set, or the rows, of a long exclusion list."""
    left = set(keys)
    left.difference_update(question.positive, question.negative, question.exclude)
    return list(islice(filter(left.__contains__, keys), question.offset, question.offset + limit))


def page_of(corpus: Corpus, rows: Rows, question: Question) -> list[str]:
    """From an index's best rows, in order."""
    if question.where:
        rows = rows[corpus.passing(question.where).mask[rows]]
    if question.boost:
        rows = np.union1d(
            rows.astype(np.int64), _favoured(corpus)[: FAVOURED_PER_FETCHED * len(rows)]
        )
        scores = scores_of(corpus, rows, corpus.direction(question))
        scores += question.boost * corpus.log_counts[rows]
        rows = _best(rows, scores, wanted(question._replace(boost=0), len(rows)))
    return survivors(corpus.spell(rows), question)


@functools.cache
def _favoured(corpus: Corpus) -> Rows:
    return np.argsort(-corpus.counts, kind="stable")


def scores_of(corpus: Corpus, rows: Rows, direction: Floats) -> Floats:
    """FAISS scores rows where they lie, which beats NumPy's gather."""
    rows, scores = np.ascontiguousarray(rows, np.int64), np.empty(len(rows), np.float32)
    pointers = map(faiss.swig_ptr, (scores, direction, corpus.vectors, rows))
    faiss.fvec_inner_products_by_idx(*pointers, corpus.dimensions, 1, len(rows))
    return scores


def best_of(corpus: Corpus, rows: Rows, direction: Floats, limit: int = TOPN) -> Rows:
    """By exact score."""
    return _best(rows, scores_of(corpus, rows, direction), limit)


def _best(rows: Rows, scores: Floats, limit: int) -> Rows:
    if len(rows) > 20 * limit:
        top = scores.argpartition(-limit)[-limit:]
        rows, scores = rows[top], scores[top]
    return rows[scores.argsort()[: -limit - 1 : -1]]


class Library(System):
    """A peer in process. All may scan instead, where no index of theirs is as fast."""

    @abstractmethod
    def index_ways(self, workload: Workload) -> list[Way]: ...

    @abstractmethod
    def index_searcher(self, setting: Setting) -> Search: ...

    def ways(self, workload: Workload) -> list[Way]:
        first = workload.questions[0]
        if first.allow is not None:
            return [SCAN_ALLOWED]
        ways = self.index_ways(workload)
        if workload.depth > MAX_FETCHED * self.corpus.count:
            return [SCAN_ALL, SCAN_ALLOWED, *(it for it in ways if OVER_FETCH not in it.name)]
        return [SCAN_ALLOWED] * bool(first.where) + ways

    def searcher(self, setting: Setting) -> Search:
        scans = {SCAN_ALLOWED.name: self._scan_allowed, SCAN_ALL.name: self._scan_all}
        return scans.get(setting.way) or self.index_searcher(setting)

    def _scan_allowed(self, question: Question) -> list[str]:
        corpus = self.corpus
        if question.where:
            rows = corpus.passing(question.where).rows
        elif question.allow is not None:
            rows = corpus.rows(question.allow)
        else:
            eligible = np.ones(corpus.count, np.bool_)
            eligible[corpus.rows(question.exclude)] = False
            rows, question = np.flatnonzero(eligible), question._replace(exclude=[])
        limit = TOPN + len(question.positive)
        best = best_of(corpus, rows, corpus.direction(question), limit)
        return survivors(corpus.spell(best), question)

    def _scan_all(self, question: Question) -> list[str]:
        corpus = self.corpus
        scores = corpus.vectors @ corpus.direction(question)
        if question.where:
            scores[~corpus.passing(question.where).mask] = -np.inf
        if question.boost:
            scores += question.boost * corpus.log_counts
        scores[corpus.rows(question.positive + question.negative + question.exclude)] = -np.inf
        best = scores.argpartition(-TOPN - question.offset)[-TOPN - question.offset :]
        return corpus.spell(best[np.argsort(-scores[best])][question.offset :])


def is_filtered(workload: Workload) -> bool:
    """Whether an index's own filter could be of use."""
    first = workload.questions[0]
    return bool(first.exclude or first.where) and not first.boost
