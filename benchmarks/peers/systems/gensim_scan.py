"""Search with gensim's `most_similar`, which is an exact scan."""

from gensim.models import KeyedVectors

from benchmarks.peers.corpus import PeerQuery
from benchmarks.peers.system import Search, Setting, Way
from benchmarks.peers.systems.library import SCAN_ALL, Library, survivors
from benchmarks.peers.workloads import Workload

LONG_EXCLUSION = 1_000


class Gensim(Library):
    label = "gensim"
    packages = ("gensim", "numpy")

    def recipe(self) -> str:
        return "no index"

    def build(self, threads: int) -> None:
        pass

    def load(self) -> None:
        self.model = KeyedVectors(self.corpus.dimensions)
        self.model.vectors = self.corpus.vectors
        self.model.index_to_key = self.corpus.keys
        self.model.key_to_index = self.corpus.row_of
        self.model.fill_norms()

    def index_ways(self, workload: Workload) -> list[Way]:
        # gensim makes a Python pair of each result, so a long over-fetch costs more than a mask.
        first = workload.queries[0]
        if len(first.exclude) >= LONG_EXCLUSION or first.where or first.boost:
            return [SCAN_ALL]
        return [Way("over-fetch", exact=True)]

    def index_searcher(self, setting: Setting) -> Search:
        return self._overfetch

    def _overfetch(self, query: PeerQuery) -> list[str]:
        topn = query.topn + query.offset + len(query.exclude)
        positive = query.positive or [query.vector]
        pairs = self.model.most_similar(positive, query.negative, topn)
        return survivors([key for key, _ in pairs], query)
