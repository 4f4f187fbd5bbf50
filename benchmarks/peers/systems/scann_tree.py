"""Search with ScaNN and SOAR. Its Python interface has no filter, so it over-fetches."""

import math
from typing import Any

import scann

from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.system import Search, Setting, Way, margins, power_of_two_near
from benchmarks.peers.systems.library import Library, fetch_needed, page_of
from benchmarks.peers.workloads import TOPN, Workload

SOAR_LAMBDA, ANISOTROPIC_THRESHOLD, DIMENSIONS_PER_BLOCK = 1.5, 0.2, 2
TRAINING_ROWS = 200_000


class Scann(Library):
    label = "ScaNN"
    packages = ("scann",)

    @property
    def leaves(self) -> int:
        return power_of_two_near(3 * math.sqrt(self.corpus.count))

    @property
    def variants(self) -> dict[str, tuple[bool, float]]:
        """Give each its threshold, and whether centroids have length 1, which suits unit rows."""
        if not self.corpus.users:
            return {"": (True, ANISOTROPIC_THRESHOLD)}
        # Spherical centroids are several times as slow on rows whose lengths differ.
        return {"anisotropic": (False, ANISOTROPIC_THRESHOLD), "isotropic": (False, math.nan)}

    def recipe(self) -> str:
        return (
            f"{self.leaves} leaves, SOAR {SOAR_LAMBDA}, {DIMENSIONS_PER_BLOCK} dimensions a block, "
            f"anisotropic threshold {ANISOTROPIC_THRESHOLD}, exact re-rank"
            + "; k-means centroids, and also with no threshold"
            * bool(self.corpus.users)
        )

    def build(self, threads: int) -> None:
        for name, variant in self.variants.items():
            (self.folder / name).mkdir(exist_ok=True)
            self._built(threads, *variant).serialize(str(self.folder / name), relative_path=True)

    def _built(self, threads: int, spherical: bool, threshold: float) -> Any:
        builder = scann.scann_ops_pybind.builder(self.corpus.vectors, TOPN, "dot_product")
        builder.set_n_training_threads(threads)
        builder.tree(
            self.leaves,
            self.leaves // 20,
            training_sample_size=TRAINING_ROWS,
            min_partition_size=10,
            spherical=spherical,
            quantize_centroids=True,
            soar_lambda=SOAR_LAMBDA,
        )
        builder.score_ah(DIMENSIONS_PER_BLOCK, threshold)
        return builder.reorder(10 * TOPN).build()

    def load(self) -> None:
        load = scann.scann_ops_pybind.load_searcher
        self.indexes = {name: load(str(self.folder / name)) for name in self.variants}

    def index_ways(self, workload: Workload) -> list[Way]:
        past = workload.topn + workload.depth
        fetches = [past + 2 * margin for margin in margins(workload)]
        return [Way(f"over-fetch {it}".strip(), 1, self.leaves, fetches) for it in self.variants]

    def index_searcher(self, setting: Setting) -> Search:
        corpus, nearest = self.corpus, self.indexes[setting.way.partition(" ")[2]].search
        _, fetch, leaves = setting

        def search(query: PeerQuery) -> list[str]:
            direction = corpus.direction(query)
            rows, _ = nearest(direction, fetch_needed(query, fetch), fetch, leaves)
            return page_of(corpus, rows, query)

        return search
