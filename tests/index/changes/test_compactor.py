"""A live index compacts itself, slows a writer who outruns that, and lets go of old text."""

import shutil
import threading
import time
import warnings
from unittest import mock

import numpy as np
import pytest

from harness.programs import Server, tonari, wait_for
from tests.index.changes.test_segments import manifest_of
from tests.redis_server import RedisServer
from tests.samples import clustered, names
from tonari import Client, LimitError
from tonari_builder import build, compact, create
from tonari_builder.live import background, compaction
from tonari_index import Index
from tonari_index.changes import compactor, merge_policy
from tonari_index.changes.locks import await_lock, is_locked

ONE = np.ones((1, 4))


def stored_bytes(path):
    return b"".join(it.read_bytes() for it in path.rglob("*") if it.is_file())


def test_a_default_server_takes_more_than_250_000_changes(tmp_path):
    create(path := tmp_path / "shop", 2)
    keys, vectors = names(50_000), clustered(50_000, 2)
    with Server(path) as server, Client(server.address, timeout=120) as client:
        for _ in range(6):
            client.upsert(keys, vectors)
        assert client.delete(keys[:10]) == 10
        wait_for(lambda: client.info().changes < merge_policy.MAX_TAIL)
        assert client.list_keys() == keys[10:]
    assert "ERROR" not in server.log
    assert not is_locked(path / compactor.LOCK)


def test_an_index_that_writes_compacts_and_closing_it_waits_for_that(tmp_path):
    create(tmp_path, 4)
    with Index.open(tmp_path) as index:
        index.upsert(names(5_000), clustered(5_000, 4))
    assert not is_locked(tmp_path / compactor.LOCK)
    assert (manifest_of(tmp_path).count, Index.open(tmp_path).info().changes) == (5_000, 0)


def test_a_writer_waits_for_the_compactor_and_is_not_refused(make, monkeypatch):
    monkeypatch.setattr(compactor, "SLOWED_AT", 3)
    monkeypatch.setattr(compactor, "MAX_PENDING", 3)
    (index := Index.open(path := make())).delete(names(3))
    with await_lock(path / compactor.LOCK):
        (writer := threading.Thread(target=index.upsert, args=["late", ONE])).start()
        writer.join(0.3)
        assert "late" not in Index.open(path)
        directory = index._backend._directory
        store = compaction.open_store(directory, None)
        compaction.Compaction(directory, store, compaction.silently).seal(everything=True)
        writer.join()
    assert (index.list_keys()[-1], index.info().changes) == ("late", 1)


def test_where_nothing_compacts_a_long_tail_warns_and_then_takes_only_deletions(make, monkeypatch):
    monkeypatch.setattr(compactor, "SLOWED_AT", 2)
    monkeypatch.setattr(compactor, "MAX_PENDING", 3)
    (index := Index.open(path := make())).delete(names(2))
    with pytest.warns(RuntimeWarning, match="2 changes to shop are pending"):
        index.upsert("a", ONE)
    with pytest.raises(LimitError, match="`tonari compact`"):
        index.upsert("b", ONE)
    assert index.delete("k3") == 1
    compact(path)
    with warnings.catch_warnings(action="error"):
        index.upsert("b", ONE)


def test_a_server_that_must_not_compact_leaves_its_directory_alone(tmp_path):
    create(path := tmp_path / "shop", 4, sets=(sets := tmp_path / "sets.sqlite"))
    before = (path / "CURRENT").read_text()
    with Server(path, "--no-compact", "--sets", sets) as server:
        client = Client(server.address)
        client.upsert(names(compactor.SLOWED_AT), clustered(compactor.SLOWED_AT, 4))
        client.upsert("one more", ONE)
        assert "nothing is compacting" in server.log
    assert (path / "CURRENT").read_text() == before
    assert not (path / compactor.LOCK).exists()


def test_replicas_with_their_own_copies_keep_up_and_the_command_gets_its_turn(tmp_path):
    with RedisServer() as redis:
        create(first := tmp_path / "a" / "shop", 4, sets=redis.url)
        second = shutil.copytree(first, tmp_path / "b" / "shop")
        with Server(first, "--sets", redis.url) as one, Server(second, "--sets", redis.url) as two:
            Client(one.address).upsert(names(5_000), clustered(5_000, 4))
            Client(two.address).delete("k1")
            for server in (one, two):
                wait_for(lambda it=server: Client(it.address).info().changes <= 1)
            assert tonari("compact", second, "--sets", redis.url).returncode == 0
        assert manifest_of(second).count == 4_999


def test_writes_are_sealed_while_a_build_runs(make):
    index = Index.open(path := make(), follow=True)

    def progress(stage, *_):
        if stage == "Publishing":
            index.delete("k1")
            compact(path)
            assert index.info().changes == 0

    make(progress=progress, replay_since="2020-01-01")
    assert index.list_keys() == ["k0", *names(40)[2:]]


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_small_index_that_is_rewritten_keeps_a_small_log(tmp_path, monkeypatch, store):
    monkeypatch.setattr(merge_policy, "MIN_LOG_BYTES", 200_000)
    monkeypatch.setattr(compaction, "SHARED_LOG_SECONDS", -1)
    with RedisServer() as redis:
        sets = redis.url if store == "redis" else None
        create(path := tmp_path / "shop", 256, sets=sets)
        index = Index.open(path, sets=sets)
        for seed in range(20):
            index.upsert(names(40), clustered(40, 256, seed))
        compact(path, sets=sets)
        log = index._backend._current.follower.log
        assert 0 < sum(map(len, log.read(0)[1])) < 250_000
        assert len(stored_bytes(path)) < 500_000


def test_rewritten_text_is_sealed_and_merged_by_its_size(tmp_path):
    build(clustered(40, 4), tmp_path, keys=names(40), live=True)
    with Index.open(tmp_path) as index:
        for draft in range(9):
            index.update_attributes(
                names(10), [{"text": f"{draft} {it}" * 40_000} for it in names(10)]
            )
    assert manifest_of(tmp_path).live.merged_at
    assert Index.open(tmp_path).info().changes < 90


def test_deleted_text_has_left_every_file_after_eight_days(tmp_path):
    items = tmp_path / "items.csv"
    items.write_text("key,note\nk1,built secret\nk2,kept\n")
    for _ in range(2):
        build(clustered(40, 4), path := tmp_path / "shop", keys=names(40), items=items, live=True)
    with Index.open(path) as index:
        index.upsert("new", ONE, {"note": "written secret"})
        compaction.seal(path)
        index.delete(["k1", "new"])
    directory, finish = compaction.Directory(path), threading.Event()
    finish.set()
    for days, is_left in ((1.01, True), (8.02, False)):
        with mock.patch("time.time", return_value=time.time() + days * merge_policy.DAY):
            background.run(directory, None, finish)
        assert (b"secret" in stored_bytes(path)) == is_left
    assert b"kept" in stored_bytes(path)
