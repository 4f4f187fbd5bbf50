"""Exact searches by inner product: implicit's `recommend`, and a scan that stops early."""

import numpy as np

from benchmarks.peers.corpus import Question
from benchmarks.peers.questions import TOPN, Workload
from benchmarks.peers.system import Search, Setting, System, Way

FIRST_ROWS = 2_048


class _Scan(System):
    def build(self, threads: int) -> None:
        pass

    def ways(self, workload: Workload) -> list[Way]:
        return [Way("scan")] if workload.name == "user" else []


class Implicit(_Scan):
    """It is handed its own matrix of what users have seen, so it looks up no excluded key."""

    label = "implicit"
    packages = ("implicit",)

    def recipe(self) -> str:
        return "no index"

    def searcher(self, setting: Setting) -> Search:
        from implicit.cpu.als import AlternatingLeastSquares

        corpus, model = self.corpus, AlternatingLeastSquares(num_threads=1)
        model.item_factors, (model.user_factors, seen) = corpus.vectors, corpus.users

        def search(question: Question) -> list[str]:
            user = int(question.user)
            return corpus.spell(model.recommend(user, seen[user], TOPN)[0])

        return search


class LongestFirst(_Scan):
    """Scores rows in order of length, until the rest are too short to make the page."""

    label = "NumPy, longest first"
    packages = ("numpy",)

    def recipe(self) -> str:
        return "the rows, sorted by length"

    def load(self) -> None:
        norms = np.linalg.norm(self.corpus.vectors, axis=1)
        self.order = np.argsort(-norms)
        self.rows, self.shortness = self.corpus.vectors[self.order], -norms[self.order]
        self.place_of = {key: at for at, key in enumerate(self.corpus.spell(self.order))}

    def searcher(self, setting: Setting) -> Search:
        return self._search

    def _search(self, question: Question) -> list[str]:
        query = self.corpus.direction(question)
        seen = np.fromiter(map(self.place_of.__getitem__, question.exclude), np.int64)
        length, scores, end = np.sqrt(query @ query), np.empty(0, np.float32), FIRST_ROWS
        while len(scores) < min(end, len(self.rows)):
            scores = np.concatenate([scores, self.rows[len(scores) : end] @ query])
            scores[seen[seen < end]] = -np.inf
            best = scores.argpartition(-TOPN)[-TOPN:]
            end = min(self.shortness.searchsorted(-scores[best].min() / length), 2 * len(scores))
        return self.corpus.spell(self.order[best[np.argsort(-scores[best])]])
