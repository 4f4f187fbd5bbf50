"""Search exactly by inner product, with implicit's `recommend` or a scan that stops early."""

import numpy as np

from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.system import Search, Setting, System, Way
from benchmarks.peers.workloads import TOPN, Workload

FIRST_ROWS = 2_048


class _Scan(System):
    def build(self, threads: int) -> None:
        pass

    def ways(self, workload: Workload) -> list[Way]:
        return [Way("scan")] if workload.name == "user" else []


class Implicit(_Scan):
    """implicit is handed its own matrix of what users have seen, so it looks up no key."""

    label = "implicit"
    packages = ("implicit",)

    def recipe(self) -> str:
        return "no index"

    def searcher(self, setting: Setting) -> Search:
        from implicit.cpu.als import AlternatingLeastSquares

        corpus, model = self.corpus, AlternatingLeastSquares(num_threads=1)
        model.item_factors, (model.user_factors, seen) = corpus.vectors, corpus.users

        def search(query: PeerQuery) -> list[str]:
            user = int(query.user)
            return corpus.keys_of(model.recommend(user, seen[user], TOPN)[0])

        return search


class LongestFirst(_Scan):
    """This scores rows in order of length, until the rest are too short to make the page."""

    label = "NumPy, longest first"
    packages = ("numpy",)

    def recipe(self) -> str:
        return "the rows, sorted by length"

    def load(self) -> None:
        norms = np.linalg.norm(self.corpus.vectors, axis=1)
        self.order = np.argsort(-norms)
        self.rows, self.shortness = self.corpus.vectors[self.order], -norms[self.order]
        self.place_of = {key: at for at, key in enumerate(self.corpus.keys_of(self.order))}

    def searcher(self, setting: Setting) -> Search:
        return self._search

    def _search(self, query: PeerQuery) -> list[str]:
        vector = self.corpus.direction(query)
        seen = np.fromiter(map(self.place_of.__getitem__, query.exclude), np.int64)
        length, scores, end = np.sqrt(vector @ vector), np.empty(0, np.float32), FIRST_ROWS
        while len(scores) < min(end, len(self.rows)):
            scores = np.concatenate([scores, self.rows[len(scores) : end] @ vector])
            scores[seen[seen < end]] = -np.inf
            best = scores.argpartition(-TOPN)[-TOPN:]
            end = min(self.shortness.searchsorted(-scores[best].min() / length), 2 * len(scores))
        return self.corpus.keys_of(self.order[best[np.argsort(-scores[best])]])
