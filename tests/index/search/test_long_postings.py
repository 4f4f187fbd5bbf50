"""Keywords where a word has thousands of items, against the plain-Python oracle and bm25s."""

import json
import random
import re
from dataclasses import replace

import bm25s
import numpy as np
import pytest

from tests.index.search.test_properties import assert_keeps_promise, worded
from tests.oracle import Oracle, keys_of
from tests.samples import build_uncalibrated, clustered, lists_at_no_cost, names
from tests.words import K1, B, some_text, some_typed, words_in
from tonari import Query
from tonari_builder import build, compact
from tonari_builder.live.compaction import seal
from tonari_index import Index
from tonari_index.native import kernel

ROWS, DIMENSIONS = 5_000, 8
WORDING = {"keywords": ["key", "blurb"], "language": "english"}


class Shop:
    """It keeps, in dicts, what its index must hold."""

    def __init__(self, folder, builder=build, text=some_text, **options):
        self.random, self.path, self.text = random.Random(0), folder / "shop", text
        # Some keys differ only in case, and some are words of other items.
        keys = [*names(ROWS - 4), "K3", "red", "85123a", "85123A"]
        vectors = clustered(ROWS, DIMENSIONS)
        vectors[::1_000] = 0
        self.vectors = dict(zip(keys, vectors, strict=True))
        self.items = {key: self.item() for key in keys}
        # A stretch of rows that all tie, and a word that only the last rows have.
        for key in keys[3_800:4_400]:
            self.items[key]["blurb"] = "red lantern"
        for key in keys[-300::2]:
            self.items[key]["blurb"] += " unheard"
        lines = (json.dumps({"key": key} | it) + "\n" for key, it in self.items.items())
        (table := folder / "items.jsonl").write_text("".join(lines))
        builder(vectors, self.path, keys=keys, items=table, **WORDING | options)

    def item(self):
        return {"blurb": self.text(self.random), "stock": self.random.randrange(40)}

    def oracle(self):
        return Oracle(self.vectors, list(self.vectors.values()), self.items, **WORDING)

    def change(self, index, count):
        """Replaces and adds items, changes the words of some and not of others, and deletes."""
        keys = self.random.sample(list(self.vectors), 4 * count)
        upserted, edited, counted, deleted = (keys[at::4] for at in range(4))
        upserted += [f"new-{it}" for it in upserted]
        vectors = clustered(len(upserted), DIMENSIONS, self.random.getrandbits(32))
        self.vectors |= zip(upserted, vectors, strict=True)
        self.items |= {key: self.item() for key in upserted + edited}
        index.upsert(upserted, vectors, [self.items[it] for it in upserted])
        index.update_attributes(edited, [self.items[it] for it in edited])
        index.update_attributes(counted, [{"stock": 0}] * count)
        self.items |= {key: self.items[key] | {"stock": 0} for key in counted}
        index.delete(deleted)
        for key in deleted:
            del self.vectors[key], self.items[key]

    def query(self, oracle):
        draw, keys = self.random, oracle.keys
        query = Query([self.vectors[draw.choice(keys)] + 0.01], topn=draw.choice([1, 10, 10, 700]))
        query = worded(query, draw, keys[:9] + keys[-9:])
        best = [keys[row] for row in np.argsort(-oracle.scores(query))]
        options = {
            "exclude": best[: draw.choice([5, 130, 2_500])],
            "allow": draw.sample(keys, draw.choice([20, 900])),
            "where": draw.choice([{"stock": {"lt": 30}}, {"stock": 7}, {"blurb": {"match": "of"}}]),
            "boost": {"stock": draw.choice([0.002, -0.01, {"log": 0.3}])},
            "restrict_vocab": draw.choice([4_095, 4_096, 4_097]),
            "group_by": "stock",
            "pin": {best[3]: 1, best[-1]: 2},
            "offset": 130,
            "exact": True,
        }
        return replace(query, **{name: it for name, it in options.items() if draw.random() < 0.2})

    def check(self, index, queries):
        oracle, found = self.oracle(), []
        for query in (self.query(oracle) for _ in range(queries)):
            page = index.most_similar(**vars(query))
            try:
                assert_keeps_promise(page, query, oracle)
                assert page.exact or query.positive, "Keywords alone give the true page."
            except AssertionError as error:
                error.add_note(str(query))
                raise
            if not page.exact and page:
                true = index.most_similar(**vars(query) | {"exact": True})
                found.append(len(dict(page).keys() & dict(true).keys()) / len(true))
        return found


@pytest.mark.parametrize("level", range(kernel.SIMD_LEVEL))
def test_every_build_of_the_kernel_unpacks_postings_alike(tmp_path, monkeypatch, level):
    shop = Shop(tmp_path)
    monkeypatch.setattr(kernel, "native", kernel.load(level))
    with Index.open(shop.path) as index:
        shop.check(index, 20)


@pytest.mark.parametrize("shards", [1, 2])
def test_pages_are_the_oracles_as_built_with_changes_sealed_and_merged(tmp_path, shards):
    with lists_at_no_cost():
        builder = build_uncalibrated if shards == 1 else build
        shop = Shop(tmp_path, builder, live=True, shards=shards)
        with Index.open(shop.path, follow=True) as index:
            recalls = shop.check(index, 30)
            for step in (seal, compact):
                shop.change(index, 150)
                recalls += shop.check(index, 12)
                step(shop.path)
                recalls += shop.check(index, 12)
    assert shards > 1 or np.mean(recalls) > 0.9


def test_scores_are_those_of_bm25s_over_the_sum_of_the_idfs(tmp_path):
    # bm25s has no words that add nothing to a length, as the parts of codes do.
    shop = Shop(tmp_path, text=lambda it: re.sub(r"\d", "", some_text(it)), keywords="blurb")
    documents = [words_in(it["blurb"], "english")[0] for it in shop.items.values()]
    peer, keys = bm25s.BM25(k1=K1, b=B), np.array(list(shop.items))
    peer.index(documents, show_progress=False)
    # With k1 at 0, each word that a document has scores its idf.
    idfs = bm25s.BM25(k1=0)
    idfs.index(documents, show_progress=False)
    has_vector = np.any(list(shop.vectors.values()), axis=1)
    with Index.open(shop.path) as index:
        for typed in (f"Lanterns {some_typed(shop.random, ['absent'])}" for _ in range(20)):
            words = [it for it in words_in(typed, "english")[0] if it in peer.vocab_dict]
            scores = peer.get_scores(words) / sum(idfs.get_scores([it]).max() for it in words)
            page = index.search(typed, ROWS)
            wanted = has_vector & (scores > 0)
            assert sorted(keys_of(page)) == sorted(keys[wanted])
            found = dict(page)
            np.testing.assert_allclose([found[it] for it in keys[wanted]], scores[wanted], 1e-5)
