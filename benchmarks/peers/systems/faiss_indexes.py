"""Search with bare FAISS, by IVF with fast scan or by HNSW. Both end with an exact re-rank."""

import math
from collections.abc import Callable
from typing import Any

import faiss
import numpy as np

from benchmarks.peers.corpus import Corpus, Floats, PeerQuery, Rows
from benchmarks.peers.system import (
    HNSW_BUILD_EFFORT,
    HNSW_LINKS,
    Search,
    Setting,
    Way,
    margins,
    power_of_two_near,
)
from benchmarks.peers.systems.library import (
    Library,
    best_of,
    fetch_needed,
    is_filtered,
    page_of,
    survivors,
)
from benchmarks.peers.workloads import TOPN, Workload

PRODUCT = faiss.METRIC_INNER_PRODUCT
ROWS_TO_TRAIN_A_LIST = 48
# Scoring the centroids by fast scan pays while few of them are wanted.
FEW_LISTS, CENTROID_RERANK = 1 / 8, 1.5
# The scalar quantiser's SIMD path needs a multiple of this many dimensions.
SIMD_WIDTH = 32


class FaissIvf(Library):
    label = "FAISS IVF"
    packages = ("faiss-cpu",)

    @property
    def lists(self) -> int:
        count = self.corpus.count
        return power_of_two_near(min(6 * math.sqrt(count), count / 60))

    @property
    def codes(self) -> list[str]:
        """The codes have two or four bits a dimension. The sweep picks between them."""
        dimensions = self.corpus.dimensions
        return [f"PQ{dimensions // each}x4fsr" for each in (2, 1) if dimensions % each == 0]

    def recipe(self) -> str:
        return f"IVF{self.lists} with {' or '.join(self.codes)}, exact re-rank"

    def build(self, threads: int) -> None:
        rows, dimensions = self.corpus.vectors, self.corpus.dimensions
        means = faiss.Kmeans(
            dimensions,
            self.lists,
            niter=10,
            spherical=not self.corpus.users,
            min_points_per_centroid=1,
            max_points_per_centroid=ROWS_TO_TRAIN_A_LIST,
        )
        means.train(rows)
        for code in self.codes:
            index = faiss.index_factory(dimensions, f"IVF{self.lists},{code}", PRODUCT)
            index.quantizer.add(means.centroids)
            by_product = index.quantizer
            if self.corpus.users:
                # By inner product, nearly every row would go to one of the longest centroids.
                index.quantizer = means.index
            index.train(rows)
            index.add(rows)
            index.quantizer = by_product
            faiss.write_index(index, str(self.folder / code))

    def load(self) -> None:
        self.indexes = {code: faiss.read_index(str(self.folder / code)) for code in self.codes}
        flat = faiss.clone_index(self.indexes[self.codes[0]].quantizer)
        centroids = flat.reconstruct_n(0, self.lists)
        fast = faiss.index_factory(flat.d, f"{self.codes[0].removesuffix('r')},RFlat", PRODUCT)
        faiss.downcast_index(fast.base_index).pq.cp.min_points_per_centroid = 1
        fast.train(centroids)
        fast.add(centroids)
        fast.k_factor = CENTROID_RERANK
        self.flat_centroids, self.fast_centroids = flat, fast
        for index in self.indexes.values():
            index.own_fields = False

    def index_ways(self, workload: Workload) -> list[Way]:
        ways = []
        for code in self.codes:
            spare = [margin * (2 if code != self.codes[-1] else 1) for margin in margins(workload)]
            if is_filtered(workload):
                fetches = [workload.topn + n for n in spare]
                ways.append(Way(f"{code} selector", 1, self.lists, fetches))
            past = workload.topn + workload.depth
            ways.append(Way(f"{code} over-fetch", 1, self.lists, [past + n for n in spare]))
        return ways

    def index_searcher(self, setting: Setting) -> Search:
        code, way = setting.way.split()
        index, corpus = self.indexes[code], self.corpus
        few = setting.effort <= FEW_LISTS * self.lists
        index.quantizer = self.fast_centroids if few else self.flat_centroids
        parameters = faiss.SearchParametersIVF(nprobe=setting.effort)
        shortlist = _shortlister(index, parameters, setting.fetch)

        def overfetch(query: PeerQuery) -> list[str]:
            direction = corpus.direction(query)
            rows = shortlist(direction)
            if not query.boost:
                rows = best_of(corpus, rows, direction, fetch_needed(query, len(rows)))
            return page_of(corpus, rows, query)

        return _selecting(corpus, parameters, shortlist) if way == "selector" else overfetch


class FaissHnsw(Library):
    label = "FAISS HNSW"
    packages = ("faiss-cpu",)

    @property
    def width(self) -> int:
        return -(-self.corpus.dimensions // SIMD_WIDTH) * SIMD_WIDTH

    def recipe(self) -> str:
        return (
            f"HNSW{HNSW_LINKS},SQ8 padded to {self.width} dimensions, "
            f"efConstruction {HNSW_BUILD_EFFORT}, exact re-rank"
        )

    def build(self, threads: int) -> None:
        padded = np.pad(self.corpus.vectors, ((0, 0), (0, self.width - self.corpus.dimensions)))
        index = faiss.index_factory(self.width, f"HNSW{HNSW_LINKS},SQ8", PRODUCT)
        index.hnsw.efConstruction = HNSW_BUILD_EFFORT
        index.train(padded)
        index.add(padded)
        faiss.write_index(index, str(self.folder / "graph"))

    def load(self) -> None:
        self.index = faiss.read_index(str(self.folder / "graph"))

    def index_ways(self, workload: Workload) -> list[Way]:
        least, most = workload.topn + workload.depth // 2, self.corpus.count
        past = workload.topn + workload.depth
        # A longer list of results costs a graph little, so a few lengths are enough.
        fetches = [past + margin for margin in margins(workload)[3::2]]
        overfetch = Way("over-fetch", least, most, fetches)
        selector = Way("selector", least, most, [_reranked(workload.topn, past)])
        return [selector, overfetch] if is_filtered(workload) else [overfetch]

    def index_searcher(self, setting: Setting) -> Search:
        corpus, padded = self.corpus, np.zeros(self.width, np.float32)
        parameters = faiss.SearchParametersHNSW(efSearch=setting.effort)
        nearest = _shortlister(self.index, parameters, setting.fetch)

        def shortlist(direction: Floats) -> Rows:
            padded[: len(direction)] = direction
            return nearest(padded)

        def overfetch(query: PeerQuery) -> list[str]:
            direction = corpus.direction(query)
            rows = shortlist(direction)
            if query.where or query.boost or query.offset:
                return page_of(corpus, best_of(corpus, rows, direction, len(rows)), query)
            keys = survivors(corpus.keys_of(rows), query, _reranked(query.topn, setting.fetch))
            return corpus.keys_of(best_of(corpus, corpus.rows(keys), direction, query.topn))

        return _selecting(corpus, parameters, shortlist) if setting.way == "selector" else overfetch


def _reranked(topn: int, fetch: int) -> int:
    """Eight bits a dimension misorder few rows, but more the deeper the page lies."""
    return max(topn + 2 * TOPN, topn * 9 // 8, fetch // 8)


def _shortlister(index: Any, parameters: Any, fetch: int) -> Callable[[Floats], Rows]:
    """Call below FAISS's Python wrapper, whose checks and allocations would count against it."""
    scores, rows = np.empty(fetch, np.float32), np.empty(fetch, np.int64)
    outputs = faiss.swig_ptr(scores), faiss.swig_ptr(rows)

    def shortlist(direction: Floats) -> Rows:
        index.search_c(1, faiss.swig_ptr(direction), len(scores), *outputs, parameters)
        return rows if rows[-1] >= 0 else rows[rows >= 0]

    return shortlist


def _selecting(corpus: Corpus, parameters: Any, shortlist: Callable[[Floats], Rows]) -> Search:
    eligible = np.ones(corpus.count, np.bool_)

    def search(query: PeerQuery) -> list[str]:
        direction = corpus.direction(query)
        if query.where:
            bitmap = corpus.passing(query.where).bitmap
        else:
            banned = corpus.rows(query.positive + query.negative + query.exclude)
            eligible[banned] = False
            bitmap = np.packbits(eligible, bitorder="little")
            eligible[banned] = True
        parameters.sel = selector = faiss.IDSelectorBitmap(bitmap)
        rows = shortlist(direction)
        # FAISS holds no reference to the selector, so it must live until here.
        del selector
        return corpus.keys_of(best_of(corpus, rows, direction, query.topn))

    return search
