"""This is what a careful user writes around a library that knows only row numbers."""

import functools
from abc import abstractmethod
from itertools import filterfalse, islice

import faiss
import numpy as np

from benchmarks.peers.corpus import Corpus, Floats, PeerQuery, Rows
from benchmarks.peers.system import Search, Setting, System, Way
from benchmarks.peers.workloads import Workload

SCAN_ALLOWED = Way("scan the allowed rows", exact=True)
SCAN_ALL = Way("scan every row", exact=True)
OVER_FETCH = "over-fetch"
# Past this share of the rows, no index is asked to fetch them all.
MAX_FETCHED = 0.2
# A boost brings in rows that are far from the query, so those that it favours most are always
# scored: this many for each candidate from the index.
BOOSTED_PER_FETCHED = 1


def fetch_needed(query: PeerQuery, most: int) -> int:
    """Say how many of an index's best may be needed, if it can give `most`."""
    if query.where or query.boost:
        return most
    banned = len(query.positive) + len(query.negative) + len(query.exclude)
    return min(query.topn + query.offset + banned, most)


def survivors(keys: list[str], query: PeerQuery, limit: int = 0) -> list[str]:
    """Drop what the query bans, by a set of the shorter list: its keys, or the candidates."""
    end = query.offset + (limit or query.topn)
    if len(query.exclude) < len(keys):
        if not (banned := {*query.positive, *query.negative, *query.exclude}):
            return keys[query.offset : end]
        return list(islice(filterfalse(banned.__contains__, keys), query.offset, end))
    left = set(keys)
    left.difference_update(query.positive, query.negative, query.exclude)
    return list(islice(filter(left.__contains__, keys), query.offset, end))


def page_of(corpus: Corpus, rows: Rows, query: PeerQuery) -> list[str]:
    """Make the page from an index's best rows, which come in order."""
    if query.where:
        rows = rows[corpus.passing(query.where).mask[rows]]
    if query.boost:
        rows = with_most_boosted(corpus, rows)
        scores = scores_of(corpus, rows, corpus.direction(query))
        scores += query.boost * corpus.log_counts[rows]
        rows = _best(rows, scores, fetch_needed(query._replace(boost=0), len(rows)))
    return survivors(corpus.keys_of(rows), query)


def with_most_boosted(corpus: Corpus, rows: Rows) -> Rows:
    most = _most_boosted(corpus)[: BOOSTED_PER_FETCHED * len(rows)]
    return np.union1d(rows.astype(np.int64), most)


@functools.cache
def _most_boosted(corpus: Corpus) -> Rows:
    return np.argsort(-corpus.counts, kind="stable")


def scores_of(corpus: Corpus, rows: Rows, direction: Floats) -> Floats:
    """FAISS scores rows where they lie, which beats NumPy's gather."""
    rows, scores = np.ascontiguousarray(rows, np.int64), np.empty(len(rows), np.float32)
    pointers = map(faiss.swig_ptr, (scores, direction, corpus.vectors, rows))
    faiss.fvec_inner_products_by_idx(*pointers, corpus.dimensions, 1, len(rows))
    return scores


def best_of(corpus: Corpus, rows: Rows, direction: Floats, limit: int) -> Rows:
    """Pick the best of those rows by their exact scores."""
    return _best(rows, scores_of(corpus, rows, direction), limit)


def _best(rows: Rows, scores: Floats, limit: int) -> Rows:
    if len(rows) > limit + 200:
        top = scores.argpartition(-limit)[-limit:]
        rows, scores = rows[top], scores[top]
    return rows[scores.argsort()[: -limit - 1 : -1]]


class Library(System):
    """A library is a peer in process. It may scan instead, where no index of its is as fast."""

    @abstractmethod
    def index_ways(self, workload: Workload) -> list[Way]: ...

    @abstractmethod
    def index_searcher(self, setting: Setting) -> Search: ...

    def ways(self, workload: Workload) -> list[Way]:
        first = workload.queries[0]
        if first.allow is not None:
            return [SCAN_ALLOWED]
        ways = self.index_ways(workload)
        if workload.depth > MAX_FETCHED * self.corpus.count:
            return [SCAN_ALL, SCAN_ALLOWED, *(it for it in ways if OVER_FETCH not in it.name)]
        return [SCAN_ALLOWED] * bool(first.where) + ways

    def searcher(self, setting: Setting) -> Search:
        scans = {SCAN_ALLOWED.name: self._scan_allowed, SCAN_ALL.name: self._scan_all}
        return scans.get(setting.way) or self.index_searcher(setting)

    def _scan_allowed(self, query: PeerQuery) -> list[str]:
        corpus = self.corpus
        if query.where:
            rows = corpus.passing(query.where).rows
        elif query.allow is not None:
            rows = corpus.rows(query.allow)
        else:
            eligible = np.ones(corpus.count, np.bool_)
            eligible[corpus.rows(query.exclude)] = False
            rows, query = np.flatnonzero(eligible), query._replace(exclude=[])
        limit = query.topn + len(query.positive)
        best = best_of(corpus, rows, corpus.direction(query), limit)
        return survivors(corpus.keys_of(best), query)

    def _scan_all(self, query: PeerQuery) -> list[str]:
        corpus = self.corpus
        scores = corpus.vectors @ corpus.direction(query)
        if query.where:
            scores[~corpus.passing(query.where).mask] = -np.inf
        if query.boost:
            scores += query.boost * corpus.log_counts
        scores[corpus.rows(query.positive + query.negative + query.exclude)] = -np.inf
        end = min(query.topn + query.offset, corpus.count)
        best = scores.argpartition(-end)[-end:]
        return corpus.keys_of(best[np.argsort(-scores[best])][query.offset :])


def is_filtered(workload: Workload) -> bool:
    """Say whether an index's own filter could be of use."""
    first = workload.queries[0]
    return bool(first.exclude or first.where) and not first.boost
