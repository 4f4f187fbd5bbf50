"""The shop's page as a workload: its queries, their true pages, and the scoring of an answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from benchmarks import shop
from benchmarks.peers.corpus import Corpus, Floats, Question
from benchmarks.peers.questions import ROUNDING, SEED, SHOP, TOPN, Workload


@dataclass(frozen=True)
class ShopWorkload(Workload):
    true_scores: list[list[float]]

    def recall(self, at: int, answer: Sequence[str]) -> float:
        """An item that breaks a rule of the page has no score, or none that the true page has."""
        corpus, question = self.corpus, self.questions[at]
        rows = corpus.rows([key for key in dict.fromkeys(answer[:TOPN]) if key in corpus.row_of])
        scores = _scores(corpus, question, rows)
        return shop.recall(scores.tolist(), self.true_scores[at], ROUNDING)


def _scores(corpus: Corpus, question: Question, rows: np.ndarray | slice) -> Floats:
    """Score those rows in plain NumPy. One that may not be shown gets minus infinity."""
    eligible = corpus.shop.on_offer.copy()
    eligible[corpus.rows(question.positive + question.exclude)] = False
    scores = corpus.vectors[rows] @ corpus.direction(question) + corpus.shop.bonus[rows]
    return np.where(eligible[rows], scores, -np.inf)


def _best(scores: Floats, count: int) -> Floats:
    return np.sort(scores[np.isfinite(scores)])[::-1][:count]


def answered(corpus: Corpus, questions: list[Question]) -> ShopWorkload:
    """Find each true page, as the best of what each group may contribute."""
    groups = [np.flatnonzero(corpus.shop.groups == it) for it in np.unique(corpus.shop.groups)]
    pages, depths = [], []
    for question in questions:
        scores = _scores(corpus, question, slice(None))
        leaders = np.concatenate([_best(scores[rows], shop.GROUP_SIZE) for rows in groups])
        pages.append(_best(leaders, TOPN).tolist())
        seen = corpus.vectors[corpus.rows(question.exclude)] @ corpus.direction(question)
        depths.append((seen > pages[-1][-1]).sum())
    digest = xxhash.xxh3_64_hexdigest(repr([shop.PAGE, *map(tuple, questions)]).encode())
    floors, sizes = [page[-1] for page in pages], list(map(len, pages))
    depth = round(np.mean(depths))
    return ShopWorkload(SHOP, corpus, questions, floors, sizes, depth, digest, pages)


def draw(corpus: Corpus, count: int) -> ShopWorkload:
    rng, questions = np.random.default_rng(SEED), []
    for row in rng.integers(corpus.count, size=count):
        distances = -(corpus.vectors @ corpus.vectors[row])
        distances[row] = np.inf
        seen = np.sort(np.argpartition(distances, shop.SEEN)[: shop.SEEN])
        inputs = rng.choice(seen, shop.INPUTS, replace=False)
        questions.append(Question(corpus.spell(inputs), [], corpus.spell(seen), None, shop=True))
    return answered(corpus, questions)
