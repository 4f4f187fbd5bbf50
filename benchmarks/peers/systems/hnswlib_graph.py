"""Search with hnswlib, which may over-fetch or call back a filter."""

import hnswlib

from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.system import HNSW_BUILD_EFFORT, HNSW_LINKS, Search, Setting, Way
from benchmarks.peers.systems.library import Library, fetch_needed, is_filtered, page_of
from benchmarks.peers.workloads import Workload


class Hnswlib(Library):
    label = "hnswlib"
    packages = ("hnswlib",)

    def recipe(self) -> str:
        return f"M {HNSW_LINKS}, ef_construction {HNSW_BUILD_EFFORT}"

    def build(self, threads: int) -> None:
        index = hnswlib.Index("ip", self.corpus.dimensions)
        index.init_index(self.corpus.count, HNSW_LINKS, HNSW_BUILD_EFFORT)
        index.add_items(self.corpus.vectors, num_threads=threads)
        index.save_index(str(self.folder / "graph"))

    def load(self) -> None:
        self.index = hnswlib.Index("ip", self.corpus.dimensions)
        self.index.load_index(str(self.folder / "graph"))
        self.index.set_num_threads(1)

    def index_ways(self, workload: Workload) -> list[Way]:
        most = self.corpus.count * 3 // 4
        ways = [Way("over-fetch", workload.topn + workload.depth, most)]
        return [*ways, Way("filter", workload.topn, most)] if is_filtered(workload) else ways

    def index_searcher(self, setting: Setting) -> Search:
        corpus, nearest = self.corpus, self.index.knn_query
        self.index.set_ef(setting.effort)

        def overfetch(query: PeerQuery) -> list[str]:
            direction = corpus.direction(query)
            rows, _ = nearest(direction, fetch_needed(query, setting.effort))
            return page_of(corpus, rows[0], query)

        def filtered(query: PeerQuery) -> list[str]:
            direction = corpus.direction(query)
            if query.where:
                mask = corpus.passing(query.where).mask
                # It raises rather than give a short page.
                topn = min(query.topn, len(corpus.passing(query.where).rows))
                return corpus.keys_of(nearest(direction, topn, filter=mask.item)[0][0])
            banned, keys = {*query.positive, *query.negative, *query.exclude}, corpus.keys
            rows, _ = nearest(direction, query.topn, filter=lambda row: keys[row] not in banned)
            return corpus.keys_of(rows[0])

        return filtered if setting.way == "filter" else overfetch
