"""Search with Qdrant's engine, in process. It may over-fetch, or use its own filters."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import qdrant_edge as qdrant

from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.system import HNSW_BUILD_EFFORT, HNSW_LINKS, Search, Setting, Way
from benchmarks.peers.systems import qdrant_shop
from benchmarks.peers.systems.library import Library, fetch_needed, is_filtered, page_of
from benchmarks.peers.workloads import SHOP, Workload

POINTS_PER_WRITE = 2_000
# Qdrant's own default: a filter that leaves fewer kilobytes of vectors is scanned.
FULL_SCAN_KILOBYTES = 10_000


class Qdrant(Library):
    label = "Qdrant"
    packages = ("qdrant-edge-py",)
    answers_shop = True

    def recipe(self) -> str:
        return (
            f"HNSW, m {HNSW_LINKS}, ef_construct {HNSW_BUILD_EFFORT}, int8 with rescoring, "
            f"one segment, payloads in memory, payload indexes"
        )

    def build(self, threads: int) -> None:
        corpus = self.corpus
        config = qdrant.EdgeConfig(
            vectors=qdrant.EdgeVectorParams(corpus.dimensions, qdrant.Distance.Dot),
            hnsw_config=qdrant.HnswIndexConfig(
                HNSW_LINKS, HNSW_BUILD_EFFORT, FULL_SCAN_KILOBYTES, threads
            ),
            quantization_config=qdrant.ScalarQuantizationConfig(qdrant.ScalarType.Int8),
            optimizers=qdrant.EdgeOptimizersConfig(default_segment_number=1, indexing_threshold=1),
            max_search_threads=1,
            payload_memory=qdrant.Memory.Cached,
            wal_enabled=False,
        )
        shard = qdrant.EdgeShard.create(str(self.folder), config)
        indexes = dict(qdrant_shop.INDEXES) if corpus.shop else {}
        indexes |= dict.fromkeys(corpus.labels, qdrant.PayloadSchemaType.Keyword)
        for name, schema in indexes.items():
            shard.update(qdrant.UpdateOperation.create_field_index(name, schema))
        for start in range(0, corpus.count, POINTS_PER_WRITE):
            vectors = corpus.vectors[start : start + POINTS_PER_WRITE].tolist()
            points = [
                qdrant.Point(row, it, self._payload(row)) for row, it in enumerate(vectors, start)
            ]
            shard.update(qdrant.UpdateOperation.upsert_points(points))
        shard.optimize()
        shard.flush()
        shard.close()

    def _payload(self, row: int) -> dict[str, Any]:
        labels = {name: column[row] for name, column in self.corpus.labels.items()}
        return labels | (qdrant_shop.payload(self.corpus, row) if self.corpus.shop else {})

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.shard = qdrant.EdgeShard.load(str(self.folder))
        if self.corpus.shop:
            self.shop_pages = qdrant_shop.ShopPages(self.shard, self.corpus)
        try:
            yield
        finally:
            self.shard.close()

    def ways(self, workload: Workload) -> list[Way]:
        if workload.name == SHOP:
            return qdrant_shop.ways(self.corpus, workload)
        return super().ways(workload)

    def searcher(self, setting: Setting) -> Search:
        if setting.way in qdrant_shop.WAYS:
            return lambda query: [key for key, _ in self.shop_pages.page(setting, query)]
        return super().searcher(setting)

    def index_ways(self, workload: Workload) -> list[Way]:
        most, ways = self.corpus.count, []
        # Eight bits cannot hold rows whose lengths differ a thousandfold.
        for rows in ("int8", "float32") if self.corpus.users else ("int8",):
            ways.append(Way(f"{rows} over-fetch", workload.topn + workload.depth, most))
            if is_filtered(workload):
                ways.append(Way(f"{rows} filter", workload.topn, most))
        return ways

    def index_searcher(self, setting: Setting) -> Search:
        corpus, (rows, way) = self.corpus, setting.way.split()

        def nearest(query: PeerQuery, limit: int, only: qdrant.Filter | None) -> np.ndarray:
            # Every candidate of the walk is rescored, up to three for each result.
            spare = min(setting.effort / limit, 3)
            rescoring = qdrant.QuantizationSearchParams(rows != "int8", True, max(spare, 1))
            request = qdrant.SearchRequest(
                qdrant.Query.Nearest(corpus.direction(query).tolist()),
                limit,
                filter=only,
                params=qdrant.SearchParams(hnsw_ef=setting.effort, quantization=rescoring),
            )
            return np.array([it.id for it in self.shard.search(request)], np.int64)

        def overfetch(query: PeerQuery) -> list[str]:
            found = nearest(query, fetch_needed(query, setting.effort), None)
            return page_of(corpus, found, query)

        def filtered(query: PeerQuery) -> list[str]:
            if query.where:
                name, value = query.where
                only = qdrant.Filter(must=[qdrant.FieldCondition(name, qdrant.MatchValue(value))])
            else:
                banned = query.positive + query.negative + query.exclude
                ids = set(map(corpus.row_of.__getitem__, banned))
                only = qdrant.Filter(must_not=[qdrant.HasIdCondition(ids)])
            return corpus.keys_of(nearest(query, query.topn, only))

        return filtered if way == "filter" else overfetch
