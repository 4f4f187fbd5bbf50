"""Time keywords beside the peers, with a vector, and on a live index, and weigh their postings."""

import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measuring import in_turns, keep_to_one_core, print_table
from benchmarks.searching import peers, typed
from benchmarks.searching.corpora import Corpus
from tonari_builder import backup, restore
from tonari_index import Index

ROUNDS = 5
PENDING = 300
"""So many upserts, changes of text and deletions each: together, nearly a whole tail."""


def beside_peers(corpus: Corpus, queries: int, rebuild: bool) -> None:
    index = Index.open(corpus.index(rebuild=rebuild))
    ways = {
        "tantivy": peers.open_tantivy(corpus),
        "bm25s": peers.open_bm25s(corpus),
        "Tonari": [lambda text: [key for key, _ in index.most_similar(keywords=text)]],
    }
    keep_to_one_core()

    def row(kind: str, texts: list[str]) -> list[str]:
        times = _microseconds({it: (it, texts) for each in ways.values() for it in each})
        *theirs, ours = (min(times[it] for it in each) for each in ways.values())
        return [kind, *(f"{it:,.0f}" for it in (*theirs, ours)), f"{ours / min(theirs):.2f}"]

    print_table(
        [f"{len(corpus.keys):,} documents, µs", *ways, "Over the faster peer's"],
        (row(*it) for it in typed.draw(corpus, queries).items()),
    )


def with_a_vector(corpus: Corpus, queries: int, rebuild: bool) -> None:
    index = Index.open(corpus.index(rebuild=rebuild))
    asked = typed.with_vectors(corpus, queries)
    asked["Words unrelated to the vector"] = unrelated(asked[typed.FEW])
    keep_to_one_core()
    ways = {
        "Words": lambda it: index.most_similar(keywords=it["keywords"]),
        "Vector": lambda it: index.most_similar(it["positive"]),
        "Both": lambda it: index.most_similar(it["positive"], keywords=it["keywords"]),
    }

    def row(kind: str, each: list[dict]) -> list[str]:
        times = _microseconds({name: (call, each) for name, call in ways.items()})
        ratio = times["Both"] / times["Vector"]
        return [kind, *(f"{it:,.0f}" for it in times.values()), f"{ratio:.2f}"]

    print_table(
        [f"{len(corpus.keys):,} documents, µs", *ways, "Both over the vector's"],
        (row(*it) for it in asked.items()),
    )


def when_live(corpus: Corpus, queries: int, rebuild: bool) -> None:
    built, asked = corpus.index("live", rebuild, live=True), typed.with_vectors(corpus, queries)
    with tempfile.TemporaryDirectory(dir=corpus.folder) as folder:
        # A live index keeps to its folder and store, so the changes go to a restored backup.
        backup(built, Path(folder, "backup"))
        restore(Path(folder, "backup"), Path(folder, "changed"))
        with Index.open(built) as fresh, Index.open(Path(folder, "changed")) as changed:
            _change(changed, corpus)
            keep_to_one_core()
            _compare_live(fresh, changed, asked)


def building(corpus: Corpus, queries: int, rebuild: bool) -> None:
    """Build everything afresh. Tonari's time is that of its stage for the words."""
    seconds, sizes = {}, {}
    for name, make in {"tantivy": peers.build_tantivy, "bm25s": peers.build_bm25s}.items():
        shutil.rmtree(path := corpus.folder / name, ignore_errors=True)
        seconds[name], sizes[name] = _seconds(partial(make, corpus, path)), _size(path, "*")
    stages: dict[str, float] = {}
    built = corpus.index(
        rebuild=True, progress=lambda it, *_: stages.setdefault(it, time.process_time())
    )
    seconds["Tonari"] = dict(zip(stages, np.diff([*stages.values()]), strict=False))[
        "Indexing words"
    ]
    sizes["Tonari"], text = _size(built, "words.*"), sum(len(it.encode()) for it in corpus.texts)
    print_table(
        [f"{text / 1e6:.1f} MB of text", "CPU seconds", "MB", "Over the text's size"],
        (
            [name, f"{seconds[name]:.1f}", f"{size / 1e6:.1f}", f"{size / text:.2f}"]
            for name, size in sizes.items()
        ),
    )


def unrelated(queries: list[dict]) -> list[dict]:
    """Give each query the vector of the one before it."""
    return [it | {"positive": queries[at - 1]["positive"]} for at, it in enumerate(queries)]


def _change(index: Index, corpus: Corpus) -> None:
    count = min(PENDING, len(corpus.keys) // 10)
    rows = np.random.default_rng(0).choice(len(corpus.keys), (3, count), replace=False)
    copied, edited, deleted = ([corpus.keys[row] for row in it] for it in rows)
    texts = [{"description": it} for it in corpus.items["description"].iloc[rows[0]]]
    index.upsert([f"{it}-new" for it in copied], corpus.vectors[rows[0]], texts)
    index.update_attributes(edited, texts)
    index.delete(deleted)


def _compare_live(fresh: Index, changed: Index, asked: dict[str, list[dict]]) -> None:
    def after_a_write(query: dict) -> float:
        changed.upsert("written", query["positive"], [{"description": query["keywords"]}])
        changed.most_similar(query["positive"])
        return _seconds(partial(changed.most_similar, keywords=query["keywords"]))

    def row(kind: str, each: list[dict]) -> list[str]:
        by_words = [{"keywords": it["keywords"]} for it in each]
        times = _microseconds(
            {
                (at, index is fresh): (lambda it, index=index: index.most_similar(**it), queries)
                for at, queries in enumerate((by_words, each))
                for index in (fresh, changed)
            }
        )
        first = 1e6 * np.median([after_a_write(it) for it in each[:15]])
        return [kind, *(f"{it:,.0f}" for it in (*times.values(), first))]

    columns = ["Words", "with changes", "Words and vector", "with changes", "Words, after a write"]
    print_table(["µs", *columns], (row(*it) for it in asked.items()))


def _microseconds(calls: Mapping[object, tuple[Callable, Sequence]]) -> dict[object, float]:
    """Give each call's mean over its queries, in its best round."""

    def each(call: Callable, queries: Sequence) -> float:
        return 1e6 * _seconds(lambda: list(map(len, map(call, queries)))) / len(queries)

    return in_turns({name: partial(each, *it) for name, it in calls.items()}, ROUNDS)


def _seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def _size(folder: Path, pattern: str) -> int:
    return sum(it.stat().st_size for it in folder.rglob(pattern) if it.is_file())
