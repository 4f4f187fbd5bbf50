"""gensim's `most_similar`: an exact scan."""

import numpy as np
from gensim.models import KeyedVectors

from benchmarks.peers.corpus import Question
from benchmarks.peers.questions import TOPN, Workload
from benchmarks.peers.system import Search, Setting, Way
from benchmarks.peers.systems.library import Library, survivors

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
        long = len(workload.questions[0].exclude) >= LONG_EXCLUSION
        return [Way("mask" if long else "over-fetch", exact=True)]

    def index_searcher(self, setting: Setting) -> Search:
        return self._mask if setting.way == "mask" else self._overfetch

    def _overfetch(self, question: Question) -> list[str]:
        topn = TOPN + len(question.exclude)
        pairs = self.model.most_similar(question.positive, question.negative, topn)
        return survivors([key for key, _ in pairs], question)

    def _mask(self, question: Question) -> list[str]:
        scores = self.model.most_similar(question.positive, question.negative, topn=None)
        scores[self.corpus.rows(question.positive + question.negative + question.exclude)] = -np.inf
        best = scores.argpartition(-TOPN)[-TOPN:]
        return self.corpus.spell(best[np.argsort(-scores[best])])
