"""Search with SymphonyQG, from rabitqlib. It has no filter, so it over-fetches."""

import numpy as np
from rabitqlib import SymqgIndex

from benchmarks.peers.corpus import Floats, PeerQuery
from benchmarks.peers.system import Search, Setting, Way
from benchmarks.peers.systems.library import Library, fetch_needed, page_of
from benchmarks.peers.workloads import Workload

DEGREE, BUILD_EFFORT = 64, 200
MIN_DIMENSIONS = 64


class SymphonyQg(Library):
    label = "SymphonyQG"
    packages = ("rabitqlib",)

    def recipe(self) -> str:
        return f"degree {DEGREE}, ef_construction {BUILD_EFFORT}, float32 rows"

    def build(self, threads: int) -> None:
        vectors = _widened(self.corpus.vectors)
        # Among unit vectors the nearest by L2, its default, are the nearest by cosine.
        metric = {"metric": "ip"} if self.corpus.users else {}
        index = SymqgIndex(
            vectors.shape[1], max_degree=DEGREE, ef_construction=BUILD_EFFORT, seed=0, **metric
        )
        index.add(vectors, num_threads=threads)
        index.save(self.folder / "graph")

    def load(self) -> None:
        self.index = SymqgIndex.load(self.folder / "graph")

    def index_ways(self, workload: Workload) -> list[Way]:
        return [Way("over-fetch", workload.topn + workload.depth, self.corpus.count)]

    def index_searcher(self, setting: Setting) -> Search:
        corpus, nearest, effort = self.corpus, self.index.search, setting.effort

        def search(query: PeerQuery) -> list[str]:
            direction = _widened(corpus.direction(query)[None])
            rows = nearest(direction, fetch_needed(query, effort), effort)[0][0]
            return page_of(corpus, rows[rows >= 0], query)

        return search


def _widened(vectors: Floats) -> Floats:
    missing = MIN_DIMENSIONS - vectors.shape[1]
    return np.pad(vectors, ((0, 0), (0, missing))) if missing > 0 else vectors
