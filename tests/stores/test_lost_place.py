"""An `Index` whose store has gone back in time, lost its log, or been trimmed past it."""

import shutil
import sqlite3
from contextlib import ExitStack, closing
from unittest import mock

import pytest
from redis import Redis

from harness.programs import wait_for
from tests.stores.shops import (
    VECTORS,
    command,
    gone,
    gone_if_answered,
    run_cure,
    set_back,
    shop,
)
from tonari import SetStoreError, TonariError
from tonari_builder import compact
from tonari_index import Index
from tonari_index.changes import follower
from tonari_index.changes.log import open_log
from tonari_index.changes.snapshot.stack import Stack
from tonari_index.format.directory import Directory
from tonari_index.sets import open_store


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """Each call looks at the log and nothing else does, so the tests decide who comes first."""
    monkeypatch.setattr(follower, "_poll", lambda _: None)
    monkeypatch.setattr(follower, "PAUSED_SECONDS", -1, raising=False)
    monkeypatch.setattr("time.sleep", lambda _: None)


@pytest.fixture
def path(tmp_path, store):
    return shop(tmp_path / "the shop", sets=store)


def log_of(path, store):
    return open_log(open_store(Directory(path), store))


def test_a_store_from_before_the_last_compaction_is_mended_from_the_files(path, store):
    with Index.open(path, sets=store) as index:
        index.delete("k1")
        with set_back(store):
            index.delete("k2")
            compact(path, sets=store)
    with pytest.raises(SetStoreError, match="was set back"):
        command("verify", path, "--sets", store)
    index = Index.open(path, sets=store)
    assert gone(index) == {"k1", "k2"}
    assert index.delete("k3") == 1
    compact(path, sets=store)
    command("verify", path, "--sets", store)
    assert gone(Index.open(path, sets=store)) == {"k1", "k2", "k3"}


@pytest.mark.parametrize("is_compacted", [False, True])
def test_each_reader_puts_back_what_it_has_read(path, store, is_compacted):
    behind, ahead = (Index.open(path, sets=store) for _ in range(2))
    with set_back(store):
        ahead.delete("k1")
        if is_compacted:
            compact(path, sets=store)
        ahead.upsert("new", VECTORS[:1], [{"price": 5}])
        assert "new" in behind
        ahead.delete("k2")
    assert gone(behind) == {"k1"}
    assert gone(ahead) == gone(behind) == {"k1", "k2"}
    assert behind.delete("k3") == 1
    fresh = Index.open(path, sets=store)
    assert (gone(fresh), fresh.get_attributes("new")) == ({"k1", "k2", "k3"}, [{"price": 5}])


@pytest.mark.parametrize("is_compacted", [False, True])
def test_deletions_outlast_a_store_that_was_set_back_and_written_to(path, store, is_compacted):
    witness, second = (Index.open(path, sets=store) for _ in range(2))
    with set_back(store):
        witness.delete(["k1", "k2", "k3"])
        witness.upsert("k3", VECTORS[3:4])
        assert gone(second) == {"k1", "k2"}
    (later := Index.open(path, sets=store)).upsert("k2", VECTORS[2:3])
    later.delete("k4")
    if is_compacted:
        compact(path, sets=store)
    assert gone(witness) == gone(later) == {"k1", "k4"}
    later.upsert("k1", VECTORS[1:2])
    assert gone(second) == gone(later) == {"k4"}


def test_a_writer_remembers_what_the_store_lost_the_moment_it_had_taken_it(path, store):
    index, kind = Index.open(path, sets=store), type(log_of(path, store))

    def append(*given, real=kind.append):
        with set_back(store):
            return real(*given)

    with mock.patch.object(kind, "append", append):
        assert index.delete("k1") == 1
    assert gone(index) == gone(Index.open(path, sets=store)) == {"k1"}


def test_nothing_is_forgotten_if_the_store_is_set_back_while_new_files_are_opened(path, store):
    index, setting_back = Index.open(path, sets=store), ExitStack()
    index.delete("k1")
    with mock.patch("tonari_index.format.directory.stat_of", return_value=None):
        compact(path, sets=store)
        setting_back.enter_context(set_back(store))
        index.delete("k2")

    def open_files(*given, real=Stack.open):
        setting_back.close()
        return real(*given)

    with mock.patch.object(Stack, "open", open_files):
        assert gone(index) == {"k1", "k2"}


def test_a_reader_with_too_much_to_remember_still_puts_back_its_deletions(path, store):
    with mock.patch("tonari_index.changes.log.trail.MAX_KEPT_BYTES", 200):
        index = Index.open(path, sets=store)
    with set_back(store):
        for key in ("k1", "k2", "k3", "k4"):
            index.delete(key)
    assert gone(index) == gone(Index.open(path, sets=store)) == {"k1", "k2", "k3", "k4"}


def test_files_and_a_log_that_have_parted_keep_the_deletions_of_both(path, store, tmp_path):
    replica = shutil.copytree(path, tmp_path / "replica" / path.name)
    with Index.open(path, sets=store) as index, set_back(store):
        index.delete(["k1", "k2"])
        compact(path, sets=store)
    Index.open(replica, sets=store).delete("k3")
    with pytest.raises(SetStoreError, match="was set back") as refused:
        Index.open(path, sets=store)
    run_cure(refused.value)
    assert gone(Index.open(path, sets=store)) == {"k1", "k2", "k3"}


@pytest.mark.parametrize(("evicted", "left"), [("head", 2), ("entries", 1), ("*", 1)])
def test_an_evicted_log_is_refused_until_it_is_recovered(tmp_path, redis, evicted, left):
    path, sets = shop(tmp_path / "shop", sets=redis.url), redis.url
    with Index.open(path, sets=sets) as index:
        index.delete("k0")
        compact(path, sets=sets)
        index.delete("k1")
    assert redis.client.delete(*redis.client.keys(f"*:changes:{evicted}"))
    for use in (lambda: command("verify", path, "--sets", sets), lambda: Index(path, sets=sets)):
        with pytest.raises(SetStoreError, match="does not hold that log") as refused:
            use()
    run_cure(refused.value)
    index = Index.open(path, sets=sets)
    assert gone(index) == {f"k{it}" for it in range(left)}
    assert index.delete("k5") == 1
    assert "whole" in run_cure(refused.value)


def test_a_log_with_a_gap_keeps_the_deletions_after_it(tmp_path, redis):
    with Index.open(path := shop(tmp_path / "shop", sets=redis.url), sets=redis.url) as index:
        for key in ("k0", "k1", "k2"):
            index.delete(key)
    assert Redis.from_url(redis.url).xdel(*redis.client.keys("*:entries"), "1-1")
    with pytest.raises(SetStoreError, match="has lost records") as refused:
        Index.open(path, sets=redis.url)
    run_cure(refused.value)
    assert gone(Index.open(path, sets=redis.url)) == {"k0", "k2"}


@pytest.mark.parametrize("start", range(4))
def test_a_damaged_record_loses_only_itself(tmp_path, start):
    with Index.open(path := shop(tmp_path / "shop")) as index:
        index.delete("k0")
        compact(path)
        for key in ("k1", "k2", "k3"):
            index.delete(key)
    with closing(sqlite3.connect(path / "sets.sqlite")) as db, db:
        db.execute("UPDATE item_changes SET entry = x'00' WHERE start = ?", (start,))
    with pytest.raises(TonariError, match="store recover") as refused:
        Index.open(path) if start else command("verify", path)
    run_cure(refused.value)
    command("verify", path)
    assert gone(Index.open(path)) == {"k0"} | {f"k{it}" for it in range(4) if it != start}


@pytest.mark.parametrize("returns", [True, False])
def test_a_file_that_is_gone_is_waited_for_or_recovered(tmp_path, returns):
    sets = tmp_path / "store" / "sets.db"
    index = Index.open(path := shop(tmp_path / "shop", sets=sets), sets=sets)
    index.delete("k1")
    away = sets.parent.rename(tmp_path / "away")
    for use in (lambda: index.delete("k2"), lambda: gone(index)):
        with pytest.raises(SetStoreError, match="does not hold that log") as refused:
            use()
    assert not sets.exists()
    away.rename(sets.parent) if returns else run_cure(refused.value)
    assert gone(index) == gone(Index.open(path, sets=sets)) == {"k1"}


def test_a_reader_behind_the_trim_opens_the_current_files_or_says_that_it_has_none(
    path, store, tmp_path
):
    copy = shutil.copytree(path, tmp_path / "replica" / path.name)
    slow, stranded, writer = (Index.open(it, sets=store) for it in (path, copy, path))
    writer.delete(["k1", "k2"])
    compact(path, sets=store)
    writer.delete("k3")
    log_of(path, store).trim(2)
    assert gone(slow) == {"k1", "k2", "k3"}
    for use in (lambda: command("store", "recover", copy, "--sets", store), lambda: gone(stranded)):
        with pytest.raises(SetStoreError, match="older than the log") as refused:
            use()
    run_cure(refused.value)
    assert wait_for(lambda: gone_if_answered(stranded)) == {"k3"}


def test_an_earlier_build_that_would_miss_deletions_is_not_returned_to(path, store):
    shop(path, sets=store)
    with Index.open(path, sets=store) as index, set_back(store):
        index.delete("k1")
        compact(path, sets=store)
    Index.open(path, sets=store)
    with pytest.raises(SetStoreError, match="earlier build"):
        command("rollback", path, "--sets", store)
    assert gone(Index.open(path, sets=store)) == {"k1"}


def test_a_reader_of_a_deleted_index_leaves_its_successor_alone(tmp_path):
    (old := Index.open(path := shop(tmp_path / "shop"))).delete("k1")
    shutil.rmtree(path)
    new = Index.open(shop(path))
    assert gone_if_answered(old) is None
    assert gone(new) == set()


def test_a_reader_that_no_one_asks_stops_reading_and_is_not_stale(tmp_path, redis, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(follower, "MAX_UNASKED_BYTES", 10)
    path = shop(tmp_path / "shop", sets=redis.url)
    idle, writer = (Index.open(path, sets=redis.url) for _ in range(2))
    own = idle._backend._current.follower
    writer.delete("k1")
    wait_for(lambda: own.is_resting)
    writer.delete("k2")
    assert own.ledger.mark[0] == 1
    assert gone(idle) == {"k1", "k2"}


def test_a_log_that_is_not_lost_is_not_recovered_elsewhere(tmp_path, store):
    Index.open(path := shop(tmp_path / "shop")).delete("k1")
    with pytest.raises(SetStoreError, match="are kept in") as refused:
        Index.open(path, sets=store)
    with pytest.raises(SetStoreError, match="not lost") as again:
        run_cure(refused.value)
    run_cure(again.value)
    assert gone(Index.open(path, sets=store)) == {"k1"}
