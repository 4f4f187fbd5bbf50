"""What a careful user writes around a library that knows only row numbers."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import islice

import faiss
import numpy as np

from benchmarks.peers.corpus import Corpus, Floats, Question, Rows
from benchmarks.peers.questions import TOPN, Workload
from benchmarks.peers.system import Search, Setting, System, Way

SCAN_ALLOWED = Way("scan the allowed rows", exact=True)


def banned_count(question: Question) -> int:
    return len(question.positive) + len(question.negative) + len(question.exclude)


def survivors(keys: Sequence[str], question: Question, limit: int = TOPN) -> list[str]:
    """A set of the candidates is cheaper than a set, or the rows, of a long exclusion list."""
    left = set(keys)
    left.difference_update(question.positive, question.negative, question.exclude)
    return list(islice(filter(left.__contains__, keys), limit))


def best_of(corpus: Corpus, rows: Rows, direction: Floats, limit: int = TOPN) -> Rows:
    """By exact score. FAISS scores rows where they lie, which beats NumPy's gather."""
    rows = np.ascontiguousarray(rows, np.int64)
    scores = np.empty(len(rows), np.float32)
    pointers = map(faiss.swig_ptr, (scores, direction, corpus.vectors, rows))
    faiss.fvec_inner_products_by_idx(*pointers, corpus.dimensions, 1, len(rows))
    if len(rows) > 20 * limit:
        top = scores.argpartition(-limit)[-limit:]
        rows, scores = rows[top], scores[top]
    return rows[scores.argsort()[: -limit - 1 : -1]]


class Library(System):
    """A peer in process. All scan a short allow list, which no index of theirs does as fast."""

    @abstractmethod
    def index_ways(self, workload: Workload) -> list[Way]: ...

    @abstractmethod
    def index_searcher(self, setting: Setting) -> Search: ...

    def ways(self, workload: Workload) -> list[Way]:
        return self.index_ways(workload) if workload.questions[0].allow is None else [SCAN_ALLOWED]

    def searcher(self, setting: Setting) -> Search:
        if setting.way == SCAN_ALLOWED.name:
            return self._scan_allowed
        return self.index_searcher(setting)

    def _scan_allowed(self, question: Question) -> list[str]:
        corpus = self.corpus
        direction = corpus.direction(question)
        rows = corpus.rows(question.allow or [])
        best = best_of(corpus, rows, direction, TOPN + banned_count(question))
        return survivors(corpus.spell(best), question)
