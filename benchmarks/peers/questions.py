"""The workloads in string keys, their true answers, and the scoring of any system's answers."""

import inspect
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from benchmarks.peers.corpus import Corpus, Question, Users
from tonari_index.native.kernel import Page
from tonari_index.recall import workloads

WORKLOADS = (
    "plain",
    "near-100",
    "near-1000",
    "region",
    "history",
    "analogy",
    "scattered",
    "random-10k",
    "allow-1%",
)
USER = "user"
"""The one workload of a corpus with users: a user's vector, less all that the user has seen."""
TOPN = 10
SEED = 20_260_101
ORACLE_BATCH = 100
DEPTH_SAMPLE = 30
ROUNDING = 1e-5


@dataclass(frozen=True)
class Workload:
    name: str
    corpus: Corpus
    questions: list[Question]
    floors: list[float]
    """The least true score that counts as a hit, for each question."""
    sizes: list[int]
    """The length of each true page."""
    depth: int
    """How many banned keys outscore the floor, on average: what an over-fetch must get past."""
    digest: str

    def recall(self, at: int, answer: Sequence[str]) -> float:
        """A banned key, an unknown key, a repeat or a key beyond the page is never a hit."""
        question = self.questions[at]
        keys = {key for key in answer[:TOPN] if key in self.corpus.row_of}
        keys.difference_update(question.positive, question.negative, question.exclude)
        if question.allow is not None:
            keys.intersection_update(question.allow)
        direction = self.corpus.direction(question)
        scores = self.corpus.vectors[self.corpus.rows(list(keys))] @ direction
        hits = int((scores >= self.floors[at]).sum())
        return hits / self.sizes[at] if self.sizes[at] else float(not answer)


def true_pages(corpus: Corpus, cases: Sequence[workloads.Case]) -> list[Page]:
    """By a full scan in NumPy, which shares nothing with any system under test."""
    vectors, pages = corpus.vectors, []
    for start in range(0, len(cases), ORACLE_BATCH):
        batch = cases[start : start + ORACLE_BATCH]
        sums = np.stack([it.vector if it.user else it.direction(vectors) for it in batch])
        for case, scores in zip(batch, sums @ vectors.T, strict=True):
            scores[np.concatenate([case.positive, case.negative, case.exclude])] = -np.inf
            rows = np.arange(corpus.count) if case.allow is None else case.allow
            if len(rows) > case.topn:
                rows = rows[np.argpartition(-scores[rows], case.topn)[: case.topn]]
            rows = rows[np.isfinite(scores[rows])]
            rows = rows[np.lexsort((rows, -scores[rows]))].astype(np.int32)
            pages.append(Page(rows, scores[rows]))
    return pages


def spelled(name: str, corpus: Corpus, cases: Sequence[workloads.Case]) -> Workload:
    """From cases that carry their true answers."""
    questions, depths, digest = [], [], xxhash.xxh3_64()
    for case in cases:
        banned = np.unique(np.concatenate([case.positive, case.negative, case.exclude]))
        allow = None if case.allow is None else corpus.spell(case.allow)
        question = Question(
            *map(corpus.spell, (case.positive, case.negative, case.exclude)), allow, case.user
        )
        questions.append(question)
        digest.update(banned)
        digest.update((case.user or "").encode())
        digest.update(b"" if case.allow is None else case.allow)
        if len(depths) < DEPTH_SAMPLE:
            direction = corpus.direction(question)
            depths.append((corpus.vectors[banned] @ direction > case.floor).sum())
    floors, sizes = [case.floor for case in cases], [case.size for case in cases]
    depth = round(np.mean(depths))
    return Workload(name, corpus, questions, floors, sizes, depth, digest.hexdigest())


def _of_users(corpus: Corpus, users: Users, queries: int) -> list[workloads.Case]:
    asked = np.random.default_rng(SEED).permutation(np.flatnonzero(users.vectors.any(axis=1)))
    anyone = workloads.Case(np.empty(0, np.int32), metric="dot")
    cases = [
        anyone._replace(user=str(it), vector=users.vectors[it], exclude=users.seen[it].indices)
        for it in asked[:queries].tolist()
    ]
    # Another order of additions moves an inner product by more than it does a cosine.
    pages = (page.scores - ROUNDING * abs(page.scores) for page in true_pages(corpus, cases))
    return [case.answered(scores.tolist()) for case, scores in zip(cases, pages, strict=True)]


def draw(corpus: Corpus, names: Sequence[str], queries: int, cache: Path) -> list[Workload]:
    if corpus.users:
        return [spelled(USER, corpus, _of_users(corpus, corpus.users, queries))]
    recipe = xxhash.xxh3_64_hexdigest(f"{SEED} {queries} {inspect.getsource(workloads)}".encode())
    path = cache / f"cases-{recipe}.pickle"
    if not path.exists():
        rng = np.random.default_rng(SEED)
        pool = rng.permutation(corpus.count)[: max(queries, workloads.DRAWN_FROM)].astype(np.int32)
        oracle = partial(true_pages, corpus)
        drawn = workloads.draw(oracle, pool, corpus.vectors.shape, rng, queries, far=False)
        path.with_suffix(".part").write_bytes(pickle.dumps(drawn))
        path.with_suffix(".part").replace(path)
    drawn = pickle.loads(path.read_bytes())
    return [spelled(name, corpus, drawn[name]) for name in names]
