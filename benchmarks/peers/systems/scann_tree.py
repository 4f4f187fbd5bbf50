"""ScaNN with SOAR. Its Python interface has no filter, so it over-fetches."""

import math

import scann

from benchmarks.peers.questions import TOPN, Question, Workload
from benchmarks.peers.system import Search, Setting, Way, margins, power_of_two_near
from benchmarks.peers.systems.library import Library, banned_count, survivors

SOAR_LAMBDA, ANISOTROPIC_THRESHOLD, DIMENSIONS_PER_BLOCK = 1.5, 0.2, 2
TRAINING_ROWS = 200_000


class Scann(Library):
    label = "ScaNN"
    packages = ("scann",)

    @property
    def leaves(self) -> int:
        return power_of_two_near(3 * math.sqrt(self.corpus.count))

    def recipe(self) -> str:
        return (
            f"{self.leaves} leaves, SOAR {SOAR_LAMBDA}, {DIMENSIONS_PER_BLOCK} dimensions a block, "
            f"anisotropic threshold {ANISOTROPIC_THRESHOLD}, exact re-rank"
        )

    def build(self, threads: int) -> None:
        builder = scann.scann_ops_pybind.builder(self.corpus.unit, TOPN, "dot_product")
        builder.set_n_training_threads(threads)
        builder.tree(
            self.leaves,
            self.leaves // 20,
            training_sample_size=TRAINING_ROWS,
            min_partition_size=10,
            spherical=True,
            quantize_centroids=True,
            soar_lambda=SOAR_LAMBDA,
        )
        builder.score_ah(DIMENSIONS_PER_BLOCK, ANISOTROPIC_THRESHOLD)
        builder.reorder(10 * TOPN).build().serialize(str(self.folder), relative_path=True)

    def load(self) -> None:
        self.index = scann.scann_ops_pybind.load_searcher(str(self.folder))

    def index_ways(self, workload: Workload) -> list[Way]:
        fetches = [TOPN + workload.depth + 2 * margin for margin in margins(workload)]
        return [Way("over-fetch", 1, self.leaves, fetches)]

    def index_searcher(self, setting: Setting) -> Search:
        corpus, query = self.corpus, self.index.search
        _, fetch, leaves = setting

        def search(question: Question) -> list[str]:
            direction = corpus.direction(question.positive, question.negative)
            rows, _ = query(direction, min(fetch, TOPN + banned_count(question)), fetch, leaves)
            return survivors(corpus.spell(rows), question)

        return search
