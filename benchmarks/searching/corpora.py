"""Debian's packages, and any number of documents grown from them, kept in a folder."""

import json
import re
import shutil
import tempfile
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from tonari_builder import build
from tonari_builder.embedding.staging import stage_model
from tonari_index.format.directory import Directory

WORD = re.compile(r"[^\W_]+")
KEYWORDS, MODEL = "key,description", "Xenova/all-MiniLM-L6-v2"
GROWN_DIMENSIONS = 128
MAX_DF_OF_A_NAME = 20
"""A word of so few packages is a name, and a larger catalogue has more names."""
NAME_SKEW, NAMES = 1.3, 10_000
MORE_SENTENCES = 0.5
"""A grown document goes on with another sentence with this chance, again and again."""
LATER_SENTENCE, NAME, NOISE = 0.6, 0.25, 0.25
"""Each of these adds a vector of this length to that of the first sentence."""


class Corpus:
    """`data` is the stem of DATA.npy and DATA.items.jsonl, whose rows are in the same order."""

    def __init__(self, data: Path, cache: Path, documents: int | None = None) -> None:
        self.folder = cache / f"{data.name}-{documents or 'whole'}"
        if not self.folder.exists():
            _prepare(data, self.folder, documents)
        self.items = pd.read_parquet(self.folder / "items.parquet")
        self.keys = self.items["key"].tolist()
        self.vectors = np.load(self.folder / "vectors.npy", mmap_mode="r")

    @cached_property
    def texts(self) -> list[str]:
        return (self.items["key"] + " " + self.items["description"]).tolist()

    def project(self, embedded: np.ndarray) -> np.ndarray:
        """Take the model's vectors into the space of this corpus."""
        return unit(embedded @ np.load(self.folder / "axes.npy"))

    def index(self, name: str = "index", rebuild: bool = False, **options: object) -> Path:
        """Build an index of the corpus, unless one is kept under that name."""
        path = self.folder / name
        if rebuild:
            shutil.rmtree(path, ignore_errors=True)
        if not (path / "CURRENT").exists():
            source, items = self.folder / "vectors.npy", self.folder / "items.parquet"
            options = {"keywords": KEYWORDS, "sample_queries": self._typed_samples()} | options
            build(source, path, keys=self.keys, items=items, **options)
        return path

    def _typed_samples(self) -> Path:
        """Draw queries of a word or two, as `--embed` does to calibrate on."""
        if not (path := self.folder / "samples.npy").exists():
            random = np.random.default_rng(1)
            known = sorted(
                {
                    it
                    for text in random.choice(self.items["description"], 1_000)
                    for it in words(text)
                }
            )
            typed = [" ".join(random.choice(known, random.integers(1, 3))) for _ in range(1_000)]
            np.save(path, self.project(embed(typed)))
        return path


def words(text: str) -> list[str]:
    return WORD.findall(text.lower())


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def embed(texts: list[str]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        model = stage_model(MODEL, Directory(Path(folder, "index")), Path(folder))
        return model.embedder().queries(texts)


def grow(items: pd.DataFrame, vectors: np.ndarray, count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Make each document of a package's line and others from its section, with new names.

    So words keep their company and their frequencies, the vocabulary grows by Zipf's law, and a
    vector is the sum of the true embeddings of its document's sentences.
    """
    random = np.random.default_rng(0)
    first = random.integers(len(items), size=count)
    variants = (random.zipf(NAME_SKEW, count) - 1) % NAMES
    grown = items.iloc[first].reset_index(drop=True)
    keys, lines = _with_names_marked(items)
    texts = [lines[row] for row in first]
    made = vectors[first]

    by_section = np.argsort(items["section"].to_numpy(), kind="stable")
    sections = items["section"].to_numpy()[by_section]
    low, high = (sections.searchsorted(items["section"], it)[first] for it in ("left", "right"))
    longer = np.arange(count)
    while len(longer := longer[random.random(len(longer)) < MORE_SENTENCES]):
        others = by_section[random.integers(low[longer], high[longer])]
        made[longer] += LATER_SENTENCE * vectors[others]
        for row, other in zip(longer, others, strict=True):
            texts[row] += ". " + lines[other]
    made += NAME * unit(random.standard_normal((NAMES, made.shape[1])))[variants]
    made += NOISE * unit(random.standard_normal(made.shape, np.float32))

    letters = str.maketrans("0123456789", "bdkmnprtvz")
    endings = [f"o{it}".translate(letters) if it else "" for it in variants]
    names = pd.Series([keys[row].replace("\0", it) for row, it in zip(first, endings, strict=True)])
    repeat = names.groupby(names).cumcount()
    grown["key"] = names.where(repeat == 0, names + "~" + repeat.astype(str))
    grown["description"] = [it.replace("\0", end) for it, end in zip(texts, endings, strict=True)]
    return grown, unit(made)


def _with_names_marked(items: pd.DataFrame) -> list[list[str]]:
    df = Counter(it for text in items["key"] + " " + items["description"] for it in {*words(text)})

    def marked(word: re.Match) -> str:
        return word[0] + "\0" * (df[word[0].lower()] <= MAX_DF_OF_A_NAME)

    return [[WORD.sub(marked, it) for it in items[name]] for name in ("key", "description")]


def _prepare(data: Path, folder: Path, documents: int | None) -> None:
    with Path(f"{data}.items.jsonl").open(encoding="utf-8") as lines:
        items = pd.DataFrame(map(json.loads, lines))
    vectors = np.load(f"{data}.npy")
    axes = np.eye(vectors.shape[1], dtype=np.float32)
    if documents:
        axes = np.linalg.eigh(vectors.T @ vectors)[1][:, ::-1][:, :GROWN_DIMENSIONS]
        items, vectors = grow(items, unit(vectors @ axes), documents)
    (partial := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
    items.to_parquet(partial / "items.parquet")
    np.save(partial / "vectors.npy", vectors)
    np.save(partial / "axes.npy", axes)
    partial.rename(folder)
