"""Judge pages on Cranfield's questions, on keys typed whole, and on Japanese titles."""

import random
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import fugashi
import ipadic
import numpy as np
import pandas as pd
import Stemmer

from benchmarks.measuring import print_table
from benchmarks.searching.corpora import Corpus, embed
from benchmarks.searching.peers import K1, TOPN, bm25s_pages
from tonari import Result
from tonari_builder import build
from tonari_index import Index

DISCOUNTS = 1 / np.log2(np.arange(TOPN) + 2)
STOP_WORDS = {"no stop words": None, "`en`": "en", "`en_plus`": "en_plus"}
BM25S_OWN_K1 = 1.5
CASES = {"As it is": str, "Lower": str.lower, "Upper": str.upper, "Title": str.title}


def cranfield(data: Path, model: str) -> None:
    import bm25s

    files = dict(_members(data, "cran*"))
    texts, questions = (_abstracts(files[it]) for it in ("cran.all.1400", "cran.qry"))
    wanted = [set() for _ in questions]
    for question, text, grade in np.array(files["cranqrel"].split(), int).reshape(-1, 3):
        if grade > 0:
            wanted[question - 1].add(text - 1)

    found = {}
    for language in ("", "english"):
        pages, stemmer = {}, Stemmer.Stemmer(language) if language else None
        for name, stop_words in STOP_WORDS.items():
            options = {"stopwords": stop_words, "stemmer": stemmer, "show_progress": False}
            split = [bm25s.tokenize(it, return_ids=False, **options) for it in (texts, questions)]
            pages[f"bm25s, {name}"] = bm25s_pages(*split, K1)
        pages[f"bm25s, {name}, k1 {BM25S_OWN_K1}"] = bm25s_pages(*split, BM25S_OWN_K1)
        with tempfile.TemporaryDirectory() as folder:
            items = pd.DataFrame({"key": [f"d{it}" for it in range(len(texts))], "text": texts})
            with _embedded(items, Path(folder), model, language=language or None) as index:
                for name, ask in _ways(index).items():
                    pages[name] = [[int(key[1:]) for key, _ in ask(it)] for it in questions]
        for name, each in pages.items():
            found.setdefault(name, []).append(f"{np.mean(list(map(ndcg, each, wanted))):.3f}")
    print_table(
        ["NDCG at 10", "Words as they are", "Stemmed"], ([name, *it] for name, it in found.items())
    )


def ndcg(page: Sequence[int], wanted: set[int]) -> float:
    gains = [row in wanted for row in page]
    return DISCOUNTS[: len(gains)] @ gains / DISCOUNTS[: len(wanted)].sum()


def package_keys(corpus: Corpus, queries: int, rebuild: bool) -> None:
    index = Index.open(corpus.index(rebuild=rebuild))

    def with_vector(texts: list[str]) -> list[Result]:
        vectors = corpus.project(embed(texts))
        return [index.search(t, positive=it) for it, t in zip(vectors, texts, strict=True)]

    sample = random.Random(0).sample(corpus.keys, min(queries, len(corpus.keys)))
    _print_firsts(
        {
            "Keywords": (corpus.keys, lambda it: (index.most_similar(keywords=t) for t in it)),
            "`search`, with the text's vector": (sample, with_vector),
        }
    )


def retail_keys(data: Path, model: str) -> None:
    """Every stock code counts as it is written, among them those that differ only in case."""
    with tarfile.open(data) as archive:
        days = [it for it in archive if Path(it.name).match("[!.]*.csv")]
        lines = pd.concat(pd.read_csv(archive.extractfile(it), dtype=str) for it in days)
    names = lines.dropna(subset="Description").groupby("StockCode")["Description"]
    items = names.agg(lambda it: it.mode()[0].strip()).rename_axis("key").reset_index(name="text")
    with tempfile.TemporaryDirectory() as folder, _embedded(items, Path(folder), model) as index:
        keys = items["key"].tolist()
        _print_firsts(
            {name: (keys, lambda it, ask=ask: map(ask, it)) for name, ask in _ways(index).items()}
        )


def livedoor(data: Path, queries: int) -> None:
    articles = sorted(it for it in _members(data, "*/*/[!.]*.txt") if it[0] != "LICENSE.txt")
    # The URL and the date come first.
    titles, bodies = zip(*(text.split("\n", 3)[2:] for _, text in articles), strict=True)
    tagger, draw = fugashi.GenericTagger(ipadic.MECAB_ARGS), random.Random(0)

    def tokens(text: str, kind: str = "") -> list[str]:
        found = (it.surface for it in tagger(text) if it.feature_raw.startswith(kind))
        return [it.lower() for it in found if any(map(str.isalnum, it))]

    nouns = {row: sorted(set(tokens(it, "名詞"))) for row, it in enumerate(titles)}
    rows = [row for row, it in nouns.items() if len(it) >= 2]
    rows = draw.sample(rows, min(queries, len(rows)))
    asked = [draw.sample(nouns[row], 2) for row in rows]

    def row(name: str, texts: Sequence[str]) -> list[str]:
        split = [tokens(it) for it in texts]
        # bm25s gets the very nouns, and then what MeCab makes of them as they are typed.
        each = [bm25s_pages(split, it) for it in (asked, [tokens(" ".join(it)) for it in asked])]
        keys = [f"article{it}" for it in range(len(texts))]
        items = pd.DataFrame({"key": keys, "text": texts})
        vectors, sizes = np.ones((len(keys), 2), np.float32), []
        for language in (None, "japanese"):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "index")
                build(vectors, path, keys=keys, items=items, keywords="text", language=language)
                sizes.append(sum(it.stat().st_size for it in path.rglob("words.*")))
                with Index.open(path) as index:
                    pages = (index.search(" ".join(it)) for it in asked)
                    each.append([[keys.index(key) for key, _ in it] for it in pages])
        hits = np.array([list(map(list.__contains__, it, rows)) for it in each], float)
        lead, text = hits[3] - hits[1], len("".join(texts).encode())
        difference = f"{lead.mean():+.3f} ± {lead.std() / len(lead) ** 0.5:.3f}"
        shares = ", ".join(f"{it / text:.2f}" for it in sizes)
        return [name, *(f"{it:.3f}" for it in hits.mean(axis=1)), difference, shares]

    whole = [f"{title}\n{body}" for title, body in zip(titles, bodies, strict=True)]
    print_table(
        [
            *("On the page", "bm25s, given the nouns", "bm25s, as typed", "Tonari"),
            *("With --language japanese", "That less bm25s as typed", "Postings over the text"),
        ],
        (row(*it) for it in {"Titles and bodies": whole, "Titles alone": titles}.items()),
    )


def _members(archive: Path, pattern: str) -> Iterator[tuple[str, str]]:
    with tarfile.open(archive) as opened:
        for it in opened:
            if it.isfile() and (path := Path(it.name)).match(pattern):
                yield path.name, opened.extractfile(it).read().decode().replace("\r\n", "\n")


def _abstracts(text: str) -> list[str]:
    """An abstract is a record's last field, and starts with the title."""
    records = re.split(r"(?m)^\.I .*\n", text)[1:]
    return [" ".join(it.partition(".W\n")[2].split()) for it in records]


def _embedded(items: pd.DataFrame, folder: Path, model: str, **options: object) -> Index:
    items.to_parquet(source := folder / "items.parquet")
    build(source, folder / "index", embed=model, text_columns="text", **options)
    return Index.open(folder / "index")


def _ways(index: Index) -> dict[str, Callable[[str], Result]]:
    return {
        "Keywords": lambda it: index.most_similar(keywords=it),
        "Vectors": lambda it: index.most_similar(text=it),
        "`search`": index.search,
    }


def _print_firsts(ways: dict[str, tuple[list[str], Callable]]) -> None:
    """A key that differs only in case is as good, except in the last column."""

    def row(name: str, keys: list[str], ask: Callable) -> list[str]:
        firsts = [
            [page[0][0] if page else "" for page in ask(list(map(case, keys)))]
            for case in CASES.values()
        ]
        missed = [
            sum(a.lower() != b.lower() for a, b in zip(it, keys, strict=True)) for it in firsts
        ]
        other = sum(map(str.__ne__, firsts[0], keys))
        return [name, *(f"{it:,}" for it in (len(keys), *missed, other))]

    print_table(
        ["Keys that did not come first", "Typed", *CASES, "As it is, that very key"],
        (row(name, *it) for name, it in ways.items()),
    )
