"""Sealed segments give the pages that one index would, and stay few."""

import threading
from contextlib import nullcontext
from statistics import fmean
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from tests.oracle import Oracle, assert_same_page, keys_of
from tests.samples import build_approximate, clustered, names, open_by, short_of_memory
from tonari import Query
from tonari_builder import compact, create
from tonari_builder.live.compaction import seal
from tonari_builder.live.segments import folding
from tonari_builder.training import tuning
from tonari_index import Index
from tonari_index.changes import compactor, merge_policy
from tonari_index.format.directory import Directory
from tonari_index.index import verify

BUILT, DIMENSIONS = 24_000, 32


@pytest.fixture(autouse=True, scope="module")
def _no_compactor():
    with mock.patch.object(compactor.Compactor, "poll"):
        yield


def manifest_of(path):
    directory = Directory(path)
    return directory.with_current(directory.manifest)


class Shop:
    """An index with lists, beside what it should hold."""

    def __init__(self, path, rows=BUILT, **options):
        self.path, self.rng, self.metric = path, np.random.default_rng(0), options.get("metric")
        self.pool = iter(clustered(3 * rows, DIMENSIONS))
        self.vectors = {key: next(self.pool) for key in names(rows)}
        self.items = {key: self.values(False) for key in self.vectors}
        table = pd.DataFrame([{"key": key, **it} for key, it in self.items.items()])
        matrix, keys = np.array(list(self.vectors.values())), list(self.vectors)
        build_approximate(matrix, path, keys=keys, items=table, live=True, **options)
        self.index = Index.open(path)

    def values(self, is_new):
        price, brand = self.rng.integers(100, size=2).tolist()
        return {"price": price, "brand": f"b{brand + 50 * is_new}", "new": is_new}

    def some(self, count):
        return self.rng.choice(list(self.vectors), count, replace=False).tolist()

    def upsert(self, keys, vectors=None):
        vectors = [next(self.pool) for _ in keys] if vectors is None else vectors
        items = [self.values(True) for _ in keys]
        self.index.upsert(keys, vectors, items)
        self.vectors |= zip(keys, vectors, strict=True)
        self.items |= zip(keys, items, strict=True)

    def churn(self, count):
        self.upsert([f"new {self.rng.integers(2**60)}" for _ in range(count)] + self.some(count))
        self.index.delete(deleted := self.some(count // 2))
        for key in deleted:
            del self.vectors[key]
        self.index.update_attributes(changed := self.some(count), [{"price": 150}] * count)
        for key in changed:
            self.items[key]["price"] = 150

    def oracle(self):
        matrix = np.array(list(self.vectors.values()))
        return Oracle(self.vectors, matrix, self.items, {}, {}, self.metric or "cosine")


def recall_of(index, oracle, queries, plans=None):
    """Also checks each page's length, its scores, and that all its items are eligible."""
    recalls = []
    for query, page in zip(queries, index.most_similar_batch(queries), strict=True):
        true, rows = oracle.page(query), [oracle.row[key] for key in keys_of(page)]
        assert len(set(rows) & set(oracle.eligible(query))) == len(page) == len(true)
        np.testing.assert_allclose(
            list(dict(page).values()), oracle.scores(query)[rows], 1e-4, 1e-5
        )
        recalls.append(len(set(keys_of(page)) & set(keys_of(true))) / len(true))
        plans is None or plans.append(page.plan)
    return fmean(recalls)


@pytest.fixture(scope="module", params=["cosine", "dot"])
def shop(request, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("segments") / "shop", metric=request.param)
    for count in (2_500, 900, 300, 31, 2):
        shop.churn(count)
        seal(shop.path)
    shop.churn(60)
    segments = manifest_of(shop.path).live.segments
    assert [it.unlisted for it in segments] == [0] * 5
    return shop, shop.oracle()


OPTIONS = {
    "plain": {},
    "long": {"topn": 100},
    "only new": {"where": {"new": True}},
    "narrow": {"where": {"brand": "b120"}},
    "boosted new": {"boost": {"new": 0.3}},
    "boosted price": {"boost": {"price": 0.002}},
    "groups": {"group_by": "brand"},
    "best": {"strategy": "best"},
    "nearest excluded": {},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_one_search_of_the_lists_covers_every_segment(shop, name):
    (shop, oracle), queries, plans = shop, [], []
    for _ in range(60):
        inputs = shop.some(3 if name == "best" else 1)
        near = keys_of(oracle.page(Query(inputs, topn=100))) if "excluded" in name else None
        queries.append(Query(inputs, exclude=near, **OPTIONS[name]))
    assert recall_of(shop.index, oracle, queries, plans) >= 0.94
    assert name != "plain" or plans.count("selector") > 30
    for query in queries[:3]:
        exact = Query(**vars(query) | {"exact": True})
        assert_same_page(shop.index.most_similar_batch([exact])[0], oracle.page(exact))


def test_the_faiss_engine_reads_them_too(shop):
    shop, oracle = shop
    queries = [Query([key]) for key in shop.some(60)]
    assert recall_of(open_by(shop.path, "faiss"), oracle, queries) >= 0.94


def test_keys_and_sets_reach_into_every_segment(shop):
    shop, _ = shop
    keys, index = list(shop.vectors), shop.index
    assert index.list_keys() == keys
    assert index.find_keys("new 1", 900) == [it for it in keys if it.startswith("new 1")][:900]
    index.update_set("late", late := keys[-3_500::7])
    assert set(keys_of(index.most_similar(keys[0], topn=999, allow_sets=["late"]))) == set(late)


def test_rows_unlike_the_trained_ones_keep_their_recall_and_call_for_training(tmp_path):
    shop = Shop(tmp_path, 12_000)
    # Crowded far more closely than the codes can tell apart, and in few dimensions.
    rng, centres = shop.rng, shop.rng.standard_normal((3, DIMENSIONS)) * (np.arange(DIMENSIONS) < 6)
    odd = centres[rng.integers(3, size=5_000)] + 0.05 * rng.standard_normal((5_000, DIMENSIONS))
    shop.upsert(keys := [f"odd {it}" for it in range(5_000)], odd.astype(np.float32))
    queries, oracle = [Query([it]) for it in keys[:80]], shop.oracle()
    seal(tmp_path)
    assert recall_of(shop.index, oracle, queries) >= 0.94
    with mock.patch.multiple(tuning, MIN_SPEED_UP=0, MIN_VALUES=0):
        compact(tmp_path)
    assert manifest_of(tmp_path).live.wear[0].trained == 17_000
    assert recall_of(shop.index, oracle, queries) >= 0.94


@pytest.mark.parametrize("memory", [nullcontext, short_of_memory])
def test_a_segment_that_the_lists_would_miss_is_scanned(tmp_path, memory):
    shop = Shop(tmp_path, 12_000)
    shop.upsert(keys := [f"astray {it}" for it in range(3_000)])

    def anywhere(encoder, unit, known):
        return shop.rng.choice(np.flatnonzero(encoder.sizes), len(unit)).astype(np.int32)

    with mock.patch.object(folding.StoredEncoder, "assign", anywhere), memory():
        seal(tmp_path)
    assert manifest_of(tmp_path).live.segments[0].unlisted == 3_000
    assert merge_policy.needs_full_merge(manifest_of(tmp_path))
    assert recall_of(shop.index, shop.oracle(), [Query([it]) for it in keys[:60]]) >= 0.94


@pytest.mark.parametrize(
    ("retrains", "memory"),
    [(False, nullcontext), (False, short_of_memory), (True, short_of_memory)],
)
def test_seals_go_on_during_a_merge_and_are_carried_over(tmp_path, monkeypatch, retrains, memory):
    shop, real, sealed = Shop(tmp_path, 6_000), folding.Folding.write, threading.Event()
    monkeypatch.setattr(merge_policy, "MAX_TAIL", 1)
    monkeypatch.setattr(folding, "MAX_CROWDING", 0 if retrains else 2)

    def write(*given):
        for _ in range(3):
            shop.churn(150)
            while shop.index.info().changes:
                sealed.wait(0.01)
        return real(*given)

    shop.churn(300)
    monkeypatch.setattr(folding.Folding, "write", write)
    with mock.patch.multiple(tuning, MIN_ROWS=200, MIN_VALUES=0, MIN_SPEED_UP=0), memory():
        assert compact(tmp_path).count == len(shop.vectors) == 6_150 + 3 * 75
    assert manifest_of(tmp_path).count == 6_150
    live = manifest_of(tmp_path).live
    assert (live.segments[0].start, live.segments[-1].end) == (1_050, 1_050 + 3 * 525)
    assert live.wear[0].trained == (6_150 if retrains else 6_000)
    assert not any(it.unlisted for it in live.segments)
    assert shop.index.list_keys() == list(shop.vectors)
    queries = [Query([it], where={"price": {"gt": 50}}) for it in list(shop.vectors)[-80:]]
    assert recall_of(shop.index, shop.oracle(), queries) >= 0.94
    assert verify(tmp_path)


def test_segments_are_merged_by_size_and_stay_few(tmp_path):
    create(tmp_path, 4)
    index, rng, written, most = Index.open(tmp_path), np.random.default_rng(0), 0, 0
    # Ever shorter ones are the worst for merging by size.
    for number, count in enumerate([*(int(900 * 0.8**it) for it in range(20)), *[100] * 40]):
        index.upsert([f"{number} {it}" for it in range(count)], rng.random((count, 4)))
        seal(tmp_path)
        segments = manifest_of(tmp_path).live.segments
        written, most = written + segments[-1].vectors, max(most, len(segments))
    assert most == merge_policy.MAX_SEGMENTS
    assert len(index) < written < 4 * len(index)
