"""What a write takes, what it refuses, and who sees it."""

import os
import pickle
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.index.changes.kill_changes import kill_changes
from tests.oracle import keys_of
from tests.redis_server import RedisServer
from tests.samples import build_uncalibrated, clustered, names
from tonari import InvalidQueryError, Query, SetStoreError, UnknownKeyError
from tonari._core.items import check_change
from tonari._core.steps import run
from tonari._wire.rpcs.items import DELETE_ITEMS
from tonari_builder import compact, create
from tonari_index import Index
from tonari_index.changes.snapshot.ledger import Ledger

ONE, TWO = np.ones((1, 4)), np.ones((2, 4))
BAD = [
    ("upsert", (["a", "b"], np.ones((2, 5))), "'a' has 5 dimensions, but the index has 4"),
    ("upsert", (["a", "b", "c"], [[1] * 4, [1] * 3, [1] * 4]), "most have 4, but not that of 'b'"),
    ("upsert", (["a", "b"], [[1] * 4, [1, np.nan, 1, 1]]), "'b' holds NaN"),
    ("upsert", (["a", "b"], [[1] * 4, [1e60] * 4]), "'b' holds NaN, or a value too large"),
    ("upsert", (["a", "b"], ONE), "2 keys but 1 vectors"),
    ("upsert", (["a"], [["x"] * 4]), "a row of numbers"),
    ("upsert", ({"a", "b"}, TWO), "no order"),
    ("upsert", (["a", "a"], TWO), "'a' more than once"),
    ("upsert", (["k0", "first"], TWO), "'k0' more than once, as 'k0', 'first'"),
    ("upsert", (["x" * 5_000], ONE), "longer than 4,096 bytes"),
    ("upsert", (["a", "b"], TWO, [{}, {"price": "free"}]), "integer, so 'b' cannot have"),
    ("upsert", (["a", "b"], TWO, [{"size": 1}, {"size": "L"}]), "number, so 'b' cannot have"),
    ("upsert", (["a", "b"], TWO, [{}]), "2 keys but attributes for 1"),
    ("upsert", (["a"], ONE, [{"x": {"y": 1}}]), "In 'x' of 'a'"),
    ("upsert", (["a"], ONE, [{str(it): 1 for it in range(1_000)}]), "'a' would give the index"),
    ("upsert", (["a", "b"], TWO, pd.DataFrame({"key": ["b", "a"]})), "in its order"),
    ("update_attributes", (["k1", "k2"], [{"price": 1}, {"price": True}]), "'k2' cannot have"),
    ("update_attributes", (["k1"], [{"price": np.inf}]), "In 'price' of 'k1'"),
    ("update_attributes", (["k1", "absent"], [{"price": 9}] * 2), "'absent' is not in the index"),
    ("delete", (["k1", "k1"],), "'k1' more than once"),
    ("delete", (names(100_001),), "at most 100,000 items"),
]


def state(index):
    return index.info(), index.get_attributes(index.list_keys()), index[index.list_keys()].tolist()


@pytest.mark.parametrize("shards", [1, 2])
def test_bad_input_names_the_item_and_changes_nothing(make, shards):
    before = state(index := Index.open(make(shards=shards)))
    for method, arguments, message in BAD:
        with pytest.raises((InvalidQueryError, UnknownKeyError), match=message):
            getattr(index, method)(*arguments)
    assert state(index) == before


@pytest.mark.parametrize("shards", [1, 2])
def test_an_index_that_is_not_live_gives_attributes_and_takes_no_write(make, shards):
    index = Index.open(path := make(live=False, shards=shards))
    assert index.get_attributes(["k3", "first"], "price") == [{"price": 3}, {"price": 0}]
    with pytest.raises(InvalidQueryError, match=r"not live.*--live"):
        index.delete("k1")
    assert not (path / "sets.sqlite").exists()


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_a_table_of_attributes_reads_as_its_dicts_do(make, table):
    index = Index.open(make())
    columns = {
        "key": ["a", "b"],
        "price": [7, None],
        "weight": np.array([19.99, np.nan], np.float32),
        "brand": ["", "c"],
        "tags": [["x", "x", "y"], None],
        "added": [date(2026, 1, 31), None],
        "code": [2**60, 2**61],
    }
    index.upsert(["a", "b"], pd.Series(list(TWO)), table(columns))
    a = {"price": 7, "weight": 19.99, "brand": None, "tags": ["x", "y"], "added": "2026-01-31"}
    b = {"price": None, "weight": None, "brand": "c", "tags": [], "added": None}
    assert index.get_attributes(["a", "b"]) == [a | {"code": str(2**60)}, b | {"code": str(2**61)}]
    assert index.info().attributes["weight"] == "number"


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_an_index_may_be_empty_at_first_and_again_later(tmp_path, metric):
    create(path := tmp_path / "new", 4, metric)
    index = Index.open(path)
    for _ in range(2):
        assert (len(index), index.list_keys(), index.most_similar(ONE[0])) == (0, [], [])
        index.upsert("a", ONE[0], {"price": 1})
        for _ in range(2):
            page = index.most_similar(np.ones(4, np.float32), where={"price": 1})
            assert page == [("a", 4 if metric == "dot" else 1)]
            assert compact(path).count == 1
        assert index.delete("a") == 1
        assert compact(path).count == 0


def test_an_entity_answers_to_both_its_spellings(make):
    index = Index.open(make())
    index.upsert("ENTITY/New York", ONE)
    index.replace_set("seen", ["ENTITY/New York", *names(400)[1:]])
    assert index.resolve("ENTITY/New York") == ["ENTITY/New_York"]
    assert "ENTITY/New_York" not in dict(index.most_similar(ONE[0], exclude=["ENTITY/New York"]))
    assert keys_of(index.most_similar(ONE[0], exclude_sets="seen")) == ["k0"]


@pytest.fixture(params=["sqlite", "redis"])
def store(request):
    if request.param == "sqlite":
        yield None
    else:
        with RedisServer() as redis:
            yield redis.url


@pytest.mark.parametrize("key", ["k1", "absent"])
def test_a_write_that_is_sent_again_does_not_undo_a_later_one(make, store, key):
    index, change = Index.open(make(), sets=store), check_change("delete", [key])
    first = run(index._backend.answer(DELETE_ITEMS, change))
    index.upsert(key, ONE)
    assert run(index._backend.answer(DELETE_ITEMS, change)) == first
    assert key in index


def test_writers_that_race_delete_each_item_once(make, store):
    path = make()

    def delete_all(_):
        index = Index.open(path, sets=store)
        return sum(map(index.delete, names(40)))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(delete_all, range(4))) == 40


def test_a_query_sees_all_of_a_write_or_none(make):
    index, batches = Index.open(make()), [[f"{n}/{at}" for at in range(5)] for n in range(60)]

    def write():
        for number, keys in enumerate(batches):
            index.upsert(keys, np.ones((5, 4)))
            index.delete(batches[number - 1])

    with ThreadPoolExecutor(1) as pool:
        writing, sizes = pool.submit(write), set()
        while not writing.done():
            page = index.most_similar(np.ones(4, np.float32), topn=100, exclude=names(40))
            sizes |= {len(page), len(index.most_similar(ONE[0], topn=100, exact=True)) - 40}
        writing.result()
    assert {5} <= sizes <= {0, 5, 10}


def test_a_full_disk_refuses_the_write_and_keeps_the_rest(make):
    index = Index.open(make())
    index.delete("k1")
    before, limits = state(index), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(SetStoreError, match=r"log of changes in .*sets\.sqlite"):
            index.upsert(names(90_000), np.ones((90_000, 4)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert state(index) == before
    assert index.delete("k2") == 1


def test_a_read_only_store_is_followed_but_not_written(make, monkeypatch):
    Index.open(path := make()).delete("k1")
    real = os.access
    monkeypatch.setattr(os, "access", lambda it, mode: mode != os.W_OK and real(it, mode))
    with pytest.raises(SetStoreError, match="read-only"):
        (index := Index.open(path)).delete("k2")
    assert index.resolve(["k1", "k2"]) == [None, "k2"]


def test_a_record_that_was_interrupted_is_applied_whole(make, monkeypatch):
    reader = Index.open(path := make())
    Index.open(path).upsert(["a", "b"], TWO, [{"price": 1}, {"price": 2}])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(Ledger, "_describe", lambda *_: 1 / 0)
        len(reader)
    assert reader.list_keys(40) == ["a", "b"]
    assert reader.get_attributes(["a", "b"], "price") == [{"price": 1}, {"price": 2}]


@pytest.mark.parametrize(("dimensions", "metric"), [(50, "cosine"), (64, "dot"), (600, "cosine")])
def test_the_tail_is_scanned_whole(tmp_path, dimensions, metric):
    vectors, keys = clustered(5_000, dimensions), np.array(names(5_000))
    # Sparse, and unlike all that the lists were trained on.
    vectors[4_700:] *= np.random.default_rng(0).random((300, dimensions)) < 0.1
    build_uncalibrated(vectors[:4_000], tmp_path, keys=keys[:4_000], metric=metric, live=True)
    index, wanted, plans = Index.open(tmp_path), 0, set()
    for some in np.array_split(np.arange(4_000, 5_000), 9):
        index.upsert(keys[some], vectors[some])
    for key in keys[::11][vectors[::11].any(axis=1)].tolist():
        page, truth = index.most_similar(key), index.most_similar(key, exact=True)
        new = {it for it in keys_of(truth) if int(it[1:]) >= 4_000}
        assert new <= set(keys_of(page))
        wanted, plans = wanted + len(new), plans | {page.plan}
    assert wanted > 500
    assert "overfetch" in plans


def test_one_huge_vector_cannot_stop_the_queries(tmp_path):
    create(tmp_path, 2, "dot")
    (index := Index.open(tmp_path)).upsert(["a", "b"], [[1e17, 0], [1e17, 1e17]])
    with pytest.raises(InvalidQueryError, match="'d' is longer than"):
        index.upsert(["c", "d"], [[1, 1], [3e38, 0]])
    assert keys_of(index.most_similar("a")) == ["b"]


def test_a_killed_write_compaction_or_backup_loses_nothing(tmp_path):
    assert kill_changes(tmp_path, 24, 0)["acknowledged"] >= 12


def test_a_pickle_and_a_forked_child_go_on_following(make, store):
    index = Index.open(path := make(), sets=store)
    pickled = pickle.dumps(index)
    index.delete("k1")
    compact(path, sets=store)
    assert len(pickle.loads(pickled)) == 39
    if not (child := os.fork()):
        os._exit(index.delete(["k1", "k2", "k3"]))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert index.delete(["k2", "k4"]) == 1


def test_equal_numbers_share_a_group_wherever_they_are_stored(tmp_path):
    create(tmp_path, 2)
    values = [0.5, 2**60, 2**60 + 1, None, -0.0, float(2**60), 2**60 + 1, None, 0.0, 2**60 + 2]
    keys, vectors = list("abcdefghij"), [[1, at / 9] for at in range(10)]
    index = Index.open(tmp_path)
    for part in (slice(5), slice(5, 10)):
        compact(tmp_path)
        index.upsert(keys[part], vectors[part], [{"n": it} for it in values[part]])
    for _ in range(2):
        assert keys_of(index.most_similar(np.array([1.0, 0]), group_by="n")) == list("abcdehj")
        compact(tmp_path)


def test_a_batch_scans_an_index_whose_rows_were_all_written_since_its_files(tmp_path):
    create(tmp_path, 8)
    (index := Index.open(tmp_path)).upsert(keys := names(200), clustered(200, 8))
    batch = [Query(key, exact=True) for key in keys[:9]]
    assert index.most_similar_batch(batch) == [index.most_similar(key) for key in keys[:9]]
