"""Search with LoRANN, in indexes of several shapes. It has no filter, so it over-fetches."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import lorann

from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.system import (
    Build,
    Search,
    Setting,
    Shape,
    Way,
    built_once,
    margins,
    usual_shapes,
)
from benchmarks.peers.systems.library import Library, fetch_needed, page_of
from benchmarks.peers.workloads import Workload

MIN_DIMENSIONS = 64
# Its scores are rougher than those of product quantisation, so it may re-rank many more rows: up
# to this share of them all, or this many times those that it must return.
MAX_SPARE_SHARE, MAX_SPARE_TIMES = 0.02, 3


class Lorann(Library):
    label = "LoRANN"
    packages = ("lorann",)

    @property
    def shapes(self) -> Sequence[Shape]:
        return self.given.lorann or usual_shapes(self.corpus)

    def recipe(self) -> str:
        return "8 bits, exact re-rank"

    def built(self, threads: int, keep_stale: bool = False) -> Build:
        """Each shape is cached apart, so that more can be tried. The costs are the first one's."""
        if self.corpus.dimensions < MIN_DIMENSIONS:
            raise RuntimeError(f"LoRANN needs {MIN_DIMENSIONS} dimensions. Leave it out by --only.")
        builds = [
            built_once(self.folder / str(it), str(it), partial(self.build, threads, it))
            for it in self.shapes
        ]
        each = ", ".join(f"{it.recipe} ({it.cpu_seconds:.0f} s)" for it in builds)
        return builds[0]._replace(recipe=f"lists x dimensions x rank {each}; {self.recipe()}")

    def build(self, threads: int, shape: Shape | None = None) -> None:
        shape = shape or self.shapes[0]
        index = lorann.LorannIndex(
            self.corpus.vectors, shape.lists, shape.dimensions, rank=shape.rank
        )
        index.build(n_threads=threads)
        index.save(str(self._path(shape)))

    def _path(self, shape: Shape | str) -> Path:
        return self.folder / str(shape) / "index"

    def load(self) -> None:
        # Each index holds its own copy of the rows, so one is read only when it is searched.
        self.indexes: dict[str, Any] = {}

    def index_ways(self, workload: Workload) -> list[Way]:
        past = workload.topn + workload.depth
        most = max(MAX_SPARE_SHARE * self.corpus.count, MAX_SPARE_TIMES * past)
        usual = margins(workload)
        spares = [8 * usual[0], *(4 * it for it in usual)]
        fetches = [past + it for it in spares if it <= most]
        return [Way(f"{it} over-fetch", 1, it.lists, fetches) for it in self.shapes]

    def index_searcher(self, setting: Setting) -> Search:
        way, fetch, lists = setting
        if (shape := way.split()[0]) not in self.indexes:
            self.indexes[shape] = lorann.LorannIndex.load(str(self._path(shape)))
        # This is below its Python wrapper, as for FAISS.
        corpus, nearest = self.corpus, self.indexes[shape].index.search

        def search(query: PeerQuery) -> list[str]:
            rows = nearest(corpus.direction(query), fetch_needed(query, fetch), lists, fetch, 0, 1)
            return page_of(corpus, rows if rows[-1] >= 0 else rows[rows >= 0], query)

        return search
