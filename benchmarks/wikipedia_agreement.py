"""Check Tonari's answers for a small model against those of the wikipedia2vec package."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.wikipedia_peer import peer
from tonari_builder import build
from tonari_index import Index

QUERIES, TOPN = 300, 10
ROUNDING = 1e-6
"""Tonari and the package compute a float32 cosine by different steps, so last digits differ."""

Page = Sequence[tuple[str, float]]


def same_page(index: Index, key: str, ours: Page, theirs: Page) -> bool:
    """Compare keys and scores, ignoring the order of keys whose scores differ by rounding."""
    scores = [score for _, score in ours]
    stated = [score for _, score in theirs]
    rescored = [index.similarity(key, other) for other, _ in theirs]
    return len(ours) == len(theirs) and np.allclose([stated, rescored], scores, 0, ROUNDING)


def compare(model: Path, folder: Path) -> bool:
    """Prints how many of each thing agree, and returns whether all do."""
    print(f"\n| {model.name} | Agree | Of |\n|---|---|---|")
    with peer(folder, model) as ask, tempfile.TemporaryDirectory(dir=folder) as scratch:
        checks = dict(_checks(model, ask, Path(scratch)))
    for name, agree in checks.items():
        print(f"| {name} | {sum(agree):,} | {len(agree):,} |")
    return all(map(all, checks.values()))


def _checks(model: Path, ask: Callable[..., Any], scratch: Path) -> Iterator[tuple[str, Any]]:
    index = _exact_index(model, scratch / "model")
    keys, counts, doc_counts, vectors = zip(*ask("items"), strict=True)
    yield "Keys", _equal(index.list_keys(), keys)
    yield "Vectors", np.isclose(index.get_vectors(keys), vectors, ROUNDING, 0).all(axis=1)

    everything = index.most_similar(np.float32(vectors[0]), topn=len(keys), with_attributes=True)
    found = dict(zip(dict(everything), everything.attributes, strict=True))
    stored = [(found[key]["count"], found[key]["doc_count"]) for key in keys]
    yield "Counts", _equal(stored, list(zip(counts, doc_counts, strict=True)))

    redirects = ask("redirects")
    yield "Redirects", _equal(index.resolve(redirects.keys()), list(redirects.values()))

    rows = np.random.default_rng(0).permutation(len(keys))[:QUERIES].tolist()
    ours = [index.most_similar(keys[row], topn=TOPN, exact=True) for row in rows]
    pages = list(zip(rows, ours, ask("neighbours", rows, TOPN)[1], strict=True))
    yield "Exact neighbours", [same_page(index, keys[row], a, b) for row, a, b in pages]

    for style in ("default", "word2vec", "glove"):
        ask("export", str(scratch / f"{style}.txt"), style)
        exported = set(_exact_index(scratch / f"{style}.txt", scratch / style).list_keys())
        shared = exported.intersection(keys)
        yield f"Keys of the {style} export", [key in shared for key in exported.union(keys)]


def _exact_index(source: Path, path: Path) -> Index:
    build(source, path, recall=1)
    return Index.open(path)


def _equal(ours: Sequence[object], theirs: Sequence[object]) -> list[bool]:
    return [a == b for a, b in zip(ours, theirs, strict=True)]
