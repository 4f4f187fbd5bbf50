"""Compactions, builds and rollbacks of a live index never drop a change silently."""

import json
import os
import shutil
import time
from datetime import UTC, datetime, timedelta
from statistics import fmean
from unittest import mock

import numpy as np
import pytest

from tests.oracle import keys_of
from tests.redis_server import RedisServer
from tests.samples import build_approximate, clustered, names
from tonari import SetStoreError, UnknownVersionError, methods
from tonari._wire.rpcs import filters
from tonari_builder import BuildError, build, compact, create, publish
from tonari_builder.live import replay
from tonari_builder.rollback import rollback
from tonari_builder.stores import recover
from tonari_builder.training import tuning
from tonari_index import Index
from tonari_index.format.directory import Directory
from tonari_index.index import verify

VECTORS, ONE = clustered(40, 4), np.ones((1, 4))


def shop(path, vectors=VECTORS, **options):
    return build(vectors, path, keys=names(40), **{"live": True} | options)


def test_a_compaction_keeps_the_version_and_the_way_back(tmp_path):
    first, second = (shop(tmp_path, it).version for it in (VECTORS, -VECTORS))
    index = Index.open(tmp_path)
    for key in names(4):
        index.delete(key)
        assert compact(tmp_path).version == index.info().version == verify(tmp_path, second)[0]
    assert (index.info().changes, len(list((tmp_path / "versions").iterdir()))) == (0, 2)
    index.upsert("new", ONE)
    notes = []
    assert rollback(tmp_path, report=notes.append) == first
    assert notes == ["Skipped upserts whose vectors were made for another build: 1."]
    assert Index.open(tmp_path).list_keys() == names(40)[4:]


def test_a_replaced_build_takes_no_writes_unless_the_index_follows(tmp_path):
    old = shop(tmp_path).version
    kept, following = Index.open(tmp_path), Index.open(tmp_path, follow=True)
    new = shop(tmp_path, -VECTORS, live=False).version
    with pytest.raises(UnknownVersionError, match=f"{new} has replaced it"):
        kept.upsert("a", ONE)
    with pytest.raises(UnknownVersionError):
        following.upsert("a", ONE, version=old)
    following.upsert("a", ONE, version=new)
    assert (len(kept), len(following)) == (40, 41)


def test_a_write_during_a_build_refuses_it_or_is_replayed(tmp_path):
    shop(tmp_path)
    index, exported, keys = Index.open(tmp_path, follow=True), datetime.now(UTC), iter(names(40))
    real = publish.store

    def store(*given):
        index.delete(next(keys))
        return real(*given)

    with mock.patch.object(publish, "store", store):
        with pytest.raises(BuildError, match="--replay-since TIME"):
            shop(tmp_path)
        index.upsert("a", ONE)
        info = shop(tmp_path, -VECTORS, replay_since=exported.isoformat())
    assert index.list_keys() == names(40)[2:]
    assert "Skipped upserts whose vectors were made for another build: 1." in info.notes


def test_a_long_replay_is_compacted_before_it_is_served(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "MAX_REPLAYED", 2)
    shop(tmp_path)
    Index.open(tmp_path).upsert(["a", "b", "c"], np.ones((3, 4)))
    version = shop(tmp_path, replay_since="2020-01-01", same_space=True).version
    info = Index.open(tmp_path).info()
    assert (info.version, info.count, info.changes) == (version, 43, 0)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"replay_since": "yesterday"}, "takes a time such as"),
        ({"replay_since": "2999-01-01"}, "in the future"),
        ({"same_space": True}, "needs --replay-since"),
        ({"replay_since": "2020-01-01", "drop_changes": True}, "not both"),
        ({"replay_since": "2020-01-01", "live": False}, "no changes to replay"),
    ],
)
def test_terms_that_make_no_sense_are_refused(tmp_path, terms, message):
    with pytest.raises(BuildError, match=message):
        shop(tmp_path / "new", **terms)


def test_what_is_not_live_is_not_compacted_nor_returned_to_past_a_change(tmp_path):
    first = shop(tmp_path, live=False).version
    with pytest.raises(BuildError, match="not live"):
        compact(tmp_path)
    with pytest.raises(BuildError, match="already holds an index"):
        create(tmp_path, 4)
    shop(tmp_path)
    assert rollback(tmp_path) == first
    shop(tmp_path)
    Index.open(tmp_path).delete("k1")
    with pytest.raises(BuildError, match="cannot take the changes"):
        rollback(tmp_path)


def test_a_build_that_was_cut_short_is_put_right_by_a_compaction(tmp_path):
    shop(tmp_path)
    (index := Index.open(tmp_path)).delete("k0")
    with mock.patch.object(publish, "point_to", side_effect=OSError), pytest.raises(BuildError):
        shop(tmp_path, drop_changes=True)
    assert index.delete("k2") == 1
    if not (child := os.fork()):
        publish.point_to = lambda *_: os._exit(0)
        shop(tmp_path, drop_changes=True)
    os.waitpid(child, 0)
    with pytest.raises(UnknownVersionError, match="`tonari compact`"):
        index.delete("k1")
    compact(tmp_path)
    assert index.delete("k1") == 1


def test_another_store_is_never_taken_for_an_empty_log(tmp_path):
    shop(tmp_path / "unwritten", sets=tmp_path / "other.sqlite")
    with pytest.raises(SetStoreError, match=r"kept in .*other\.sqlite"):
        shop(tmp_path / "unwritten")
    shop(path := tmp_path / "shop")
    shop(path)
    Index.open(path, sets=(elsewhere := tmp_path / "elsewhere.sqlite")).delete("k1")
    for attempt in (Index.open, compact, rollback, lambda it: shop(it, drop_changes=True)):
        with pytest.raises(SetStoreError, match=r"kept in .*elsewhere\.sqlite"):
            attempt(path)
    compact(path, sets=elsewhere)
    elsewhere.unlink()
    recover(path)
    assert Index.open(path).delete(["k1", "k2"]) == 1
    assert len(Index.open(path)) == 38


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_the_log_is_kept_for_a_week_after_it_is_compacted(tmp_path, store):
    with RedisServer() as redis:
        sets = redis.url if store == "redis" else tmp_path / "sets.sqlite"
        shop(path := tmp_path / "shop", sets=sets)
        shop(path, -VECTORS, sets=sets)
        copy = shutil.copytree(path, tmp_path / "replica" / "shop")
        Index.open(path, sets=sets).upsert("k0", ONE)
        Index.open(path, sets=sets).delete("k0")
        for days, key in ((1, "k1"), (7.5, "k2"), (8.5, "k3")):
            assert len(Index.open(copy, sets=sets)) == 40 - int(key[1])
            Index.open(path, sets=sets).delete(key)
            with mock.patch("time.time", return_value=time.time() + days * 86_400):
                compact(path, sets=sets)
        with pytest.raises(SetStoreError, match="older than the log"):
            Index.open(copy, sets=sets)
        with pytest.raises(BuildError, match="no longer reaches back"):
            shop(path, sets=sets, replay_since=datetime.now(UTC) - timedelta(8))
        notes = []
        rollback(path, sets, notes.append)
        assert notes == ["Skipped upserts whose vectors were made for another build: 1."]
        assert Index.open(path, sets=sets).list_keys() == names(40)[4:]


def test_the_lists_are_kept_until_the_rows_have_doubled_and_recall_holds_throughout(tmp_path):
    vectors, keys = clustered(9_000, 16), names(9_000)
    build_approximate(vectors[:4_000], tmp_path, keys=keys[:4_000], live=True)
    index, directory, alive = Index.open(tmp_path), Directory(tmp_path), np.arange(9_000) < 4_000
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def centroids():
        return np.load(directory.folder(directory.history()[0]) / "lists.packed.centroids.npy")

    def recall():
        found = []
        for row in np.flatnonzero(alive)[::20]:
            order = np.argsort(-(unit @ unit[row]))
            near = [keys[it] for it in order[alive[order]][1:61]]
            page = index.most_similar(keys[row], exclude=near[:50])
            found.append(len(set(keys_of(page)) & set(near[50:])) / 10)
        return fmean(found)

    trained, region = centroids(), np.argsort(-(unit[:4_000] @ unit[0]))[:600]
    index.delete([keys[it] for it in region])
    alive[region] = False
    with mock.patch.multiple(tuning, MIN_ROWS=200, MIN_VALUES=0, MIN_SPEED_UP=0):
        for start, end, is_kept in ((4_000, 4_400, True), (4_400, 9_000, False)):
            index.upsert(keys[start:end], vectors[start:end])
            alive[start:end] = True
            assert recall() >= 0.94
            assert compact(tmp_path).kind == "ivf"
            assert np.array_equal(centroids(), trained) == is_kept
            assert recall() >= 0.94


def test_a_listing_that_a_compaction_overtakes_starts_again(tmp_path, monkeypatch):
    shop(tmp_path)
    index, real = Index.open(tmp_path), filters.ItemListing

    def overtaken(*given):
        if "k0" in index and index.delete("k0"):
            compact(tmp_path)
        return real(*given)

    monkeypatch.setattr(methods, "KEYS_PER_CALL", 30)
    monkeypatch.setattr(filters, "ItemListing", overtaken)
    assert index.list_keys() == names(40)[1:]


def test_a_change_of_price_copies_no_vector(tmp_path):
    shop(tmp_path)
    directory = Directory(tmp_path)
    before = (directory.folder(directory.history()[0]) / "vectors.npy").stat().st_ino
    Index.open(tmp_path).update_attributes("k1", {"price": 5})
    compact(tmp_path)
    folder = directory.folder(directory.history()[0])
    assert (folder / "vectors.npy").stat().st_ino == before
    assert json.loads((folder / "manifest.json").read_text())["requires"] == [
        "live",
        "types",
        "identity",
    ]
