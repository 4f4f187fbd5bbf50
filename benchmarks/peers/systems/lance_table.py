"""Search with LanceDB's engine, whose index is cached in memory and whose rows stay on disk.

It is called in the fastest way that it has. The caller keeps the keys and asks only for row
numbers. It also re-ranks, as `refine_factor` would, but reads no row that the query excludes.
Its graphs take more memory than its IVF_RQ lists, and it sends no telemetry unless asked to.
"""

import functools
import math
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from lance._dataset.scanner import serialize_row_addrs

from benchmarks.peers.corpus import ROWS_PER_CHUNK, Floats, PeerQuery, Rows
from benchmarks.peers.system import Search, Setting, System, Way, margins, power_of_two_near
from benchmarks.peers.systems.library import (
    MAX_FETCHED,
    OVER_FETCH,
    fetch_needed,
    is_filtered,
    survivors,
    with_most_boosted,
)
from benchmarks.peers.workloads import Workload

COLUMN = "vector"
BITS = (1, 3, 5)
"""An IVF_RQ index has this many bits a dimension. LanceDB's default is 5."""
ROW_OVERHEAD = 35
"""Its cache takes this many bytes for a row, besides the code."""
PREFILTER, RERANK, CODES_ONLY = "prefilter", "re-rank", "codes only"


class LanceDb(System):
    label = "LanceDB"
    packages = ("pylance",)
    has_threads = True

    @property
    def lists(self) -> int:
        return power_of_two_near(math.sqrt(self.corpus.count))

    @property
    def bits(self) -> list[int]:
        """It gets the smallest codes, and the largest that fit in the memory."""
        room = (self.given.memory or math.inf) / self.corpus.count - ROW_OVERHEAD
        fitting = (it for it in BITS if it * self.corpus.dimensions / 8 <= room)
        return sorted({BITS[0], max(fitting, default=BITS[0])})

    @property
    def path(self) -> str:
        return str(self.folder / "rows.lance")

    def recipe(self) -> str:
        return f"IVF_RQ with {self.lists} partitions, of {' or '.join(map(str, self.bits))} bits"

    def build(self, threads: int) -> None:
        """Each index is a tagged version of one table. In one file, a row's id is its number."""
        rows, width = self.corpus.vectors, self.corpus.dimensions
        schema = pa.schema([pa.field(COLUMN, pa.list_(pa.float32(), width), nullable=False)])
        parts = (rows[at : at + ROWS_PER_CHUNK] for at in range(0, len(rows), ROWS_PER_CHUNK))
        columns = (pa.FixedSizeListArray.from_arrays(it.ravel(), width) for it in parts)
        batches = (pa.record_batch([it], schema) for it in columns)
        table = lance.write_dataset(batches, self.path, schema, max_rows_per_file=len(rows))
        options = {"name": COLUMN, "replace": True, "num_partitions": self.lists}
        for bits in self.bits:
            table.create_index(COLUMN, "IVF_RQ", num_bits=bits, **options)
            table.tags.create(f"RQ{bits}", table.version)
            options["ivf_centroids"] = table.centroids(index_name=COLUMN)

    def load(self) -> None:
        # Each index has the whole of the memory, so one is opened only when it is searched.
        self._table = functools.cache(self._open)

    def _open(self, tag: str) -> Any:
        options = {"version": tag, "index_cache_size_bytes": self.given.memory}
        table = lance.dataset(f"file+uring://{self.path}", **options)
        if not self.given.lazy:
            table.prewarm_index(COLUMN)
        return table

    def ways(self, workload: Workload) -> list[Way]:
        first, ways = workload.queries[0], []
        must_filter = first.allow is not None or workload.depth > MAX_FETCHED * self.corpus.count
        passed = {} if must_filter else {OVER_FETCH: workload.depth}
        if must_filter or is_filtered(workload):
            passed[PREFILTER] = first.offset
        for excluding, depth in passed.items():
            fetches = [workload.topn + depth + it for it in margins(workload)]
            for bits in self.bits:
                ways.append(Way(f"RQ{bits}, {excluding}, {RERANK}", 1, self.lists, fetches))
            if not first.boost:
                name = f"RQ{self.bits[-1]}, {excluding}, {CODES_ONLY}"
                ways.append(Way(name, 1, self.lists, fetches))
        return ways

    def searcher(self, setting: Setting) -> Search:
        tag, excluding, ending = setting.way.split(", ")
        corpus, table = self.corpus, self._table(tag)

        def search(query: PeerQuery) -> list[str]:
            direction, filters = self._direction(table, query), {}
            if excluding == PREFILTER:
                filters = self._filters(query)
                query = query._replace(exclude=[], where=None)
            fetch = setting.fetch if ending == RERANK else fetch_needed(query, setting.fetch)
            nearest = {"column": COLUMN, "q": direction, "k": fetch, "nprobes": setting.effort}
            found = table.scanner(
                ["_distance"], nearest=nearest, with_row_id=True, fast_search=True, **filters
            )
            rows = found.to_table()["_rowid"].to_numpy().astype(np.int64)
            if query.where:
                rows = rows[corpus.passing(query.where).mask[rows]]
            if ending == RERANK:
                rows = self._reranked(table, rows, direction, query)
            return survivors(corpus.keys_of(rows), query)

        return search

    def _direction(self, table: Any, query: PeerQuery) -> Floats:
        """The inputs' rows are on disk too."""
        if query.vector is not None:
            return query.vector
        rows = _take(table, self.corpus.rows(query.positive + query.negative))
        total = rows[: len(query.positive)].sum(0) - rows[len(query.positive) :].sum(0)
        return total / np.sqrt(total @ total)

    def _filters(self, query: PeerQuery) -> dict[str, bytes]:
        """A bitmap of rows is much quicker than SQL that lists their keys."""
        corpus = self.corpus
        if query.where:
            return {"row_addr_allowlist": _bitmap(corpus.passing(query.where).rows)}
        if query.allow is not None:
            return {"row_addr_allowlist": _bitmap(corpus.rows(query.allow))}
        return {"row_addr_blocklist": _bitmap(corpus.rows(query.exclude))}

    def _reranked(self, table: Any, rows: Rows, direction: Floats, query: PeerQuery) -> Rows:
        """Read only the candidates that may be on the page, and order them by their true scores."""
        corpus = self.corpus
        if query.boost:
            rows = with_most_boosted(corpus, rows)
        eligible = set(corpus.keys_of(rows))
        eligible.difference_update(query.positive, query.negative, query.exclude)
        rows = np.sort(corpus.rows(list(eligible)))
        scores = _take(table, rows) @ direction if len(rows) else np.empty(0)
        if query.boost:
            scores += query.boost * corpus.log_counts[rows]
        return rows[np.argsort(-scores)]


def _bitmap(rows: Rows) -> bytes:
    return serialize_row_addrs(rows.tolist())


def _take(table: Any, rows: Rows) -> Floats:
    column = table.take(rows.tolist(), [COLUMN])[COLUMN].combine_chunks()
    return column.flatten().to_numpy().reshape(len(rows), -1)
