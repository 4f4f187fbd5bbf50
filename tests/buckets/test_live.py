"""A live index in a bucket, which each machine reaches through a cache of its own."""

import itertools
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pandas as pd
import pytest

from harness.fleet import replicas, route
from harness.programs import wait_for
from tests.buckets.models import ROWS, build_model, cached, object_of, pointer, strays, vectors
from tests.faults.load import Load
from tests.samples import build_uncalibrated, clustered, names
from tonari import Client, SetStoreError, TonariError
from tonari_builder import BuildError, compact, create, leases, stores, train
from tonari_builder.live.compaction import seal
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.buckets import directory_at
from tonari_index.buckets.directory import TRUSTED_SECONDS
from tonari_index.changes import merge_policy
from tonari_index.index import verify

ONE = np.ones(8)


@pytest.fixture
def sets(tmp_path):
    return tmp_path / "sets.sqlite"


def is_sealed(index):
    """Its count of changes is of those that its files lack."""
    return index.info().changes == 0


def test_two_servers_take_writes_through_seals_a_build_and_a_rollback(
    s3, bucket, redis_url, tmp_path, cache
):
    start, written, numbers = datetime.now(UTC), [], itertools.count()
    first = build_model(bucket, 1, live=True, sets=redis_url)

    def write(client):
        client.upsert(key := f"new-{next(numbers)}", ONE)
        written.append(key)

    commands = ([bucket, "--sets", redis_url, "--cache", tmp_path / it] for it in "ab")
    with replicas(*commands) as servers, ExitStack() as stack:
        clients = [stack.enter_context(Client(it.address)) for it in servers]
        with Load(*(partial(write, it) for it in clients), pause=0.1) as load:
            clients[0].upsert(many := [f"many-{it}" for it in range(4_500)], clustered(4_500, 8))
            wait_for(lambda: all(it.info().changes < 4_096 for it in clients), 120)
            options = {"sets": redis_url, "cache": tmp_path / "builder"}
            second = build_model(bucket, 1, replay_since=start, **options)
            wait_for(lambda: all(it.info().version == second for it in clients))
            assert rollback(bucket, redis_url, cache=tmp_path / "operator") == first
            wait_for(lambda: all(it.info().version == first for it in clients))
        load.assert_no_failure()
        expected = {*names(ROWS), *many, *written}
        wait_for(lambda: all(set(it.list_keys()) == expected for it in clients))
        clients[0].replace_set("seen", ["k1"])
        assert clients[1].get_set("seen") == ["k1"]
        logs = "".join(it.server.log for it in servers)
    assert "Could not compact" not in logs
    assert verify(bucket, sets=redis_url).version == first
    stored = [it.read_bytes() for it in tmp_path.rglob("*") if it.is_file()]
    stored += [bytes(s3.store(bucket).get(it).bytes()) for it in s3.objects(bucket)]
    assert not any(b"hush" in it for it in (logs.encode(), *stored))


def test_only_the_first_shards_server_fetches_all_to_compact(bucket, redis_url, tmp_path):
    first = build_model(bucket, 1, live=True, sets=redis_url, shards=2)
    commands = ([bucket, "--shard", it, "--cache", tmp_path / it] for it in "01")
    with (
        replicas(*commands, env={"TONARI_SETS": redis_url}) as shards,
        route(*shards) as router,
        Client(router.address) as client,
    ):
        client.upsert([f"many-{it}" for it in range(4_500)], clustered(4_500, 8))
        wait_for(lambda: first not in cached(tmp_path / "1"), 120)
        assert client.count() == ROWS + 4_500
    assert {it.name for it in (tmp_path / "1").rglob("shard-*")} == {"shard-1"}


def test_a_compaction_of_a_hundredth_transfers_under_a_twentieth(s3, bucket, sets, tmp_path):
    rows, keys = clustered(10_000, 96), names(10_000)
    build_uncalibrated(rows, bucket, keys=keys, recall=0.8, live=True, sets=sets)
    size, reader = sum(s3.objects(bucket).values()), tmp_path / "reader"
    with Index.open(bucket, sets=sets, cache=reader) as index:
        index.upsert(keys[::100], -rows[::100])
        s3.proxy.reset()
        seal(bucket, sets=sets)
        wait_for(lambda: is_sealed(index))
        up, down = s3.proxy.uploaded / size, s3.proxy.downloaded / size
        print(f"Of {size:,} bytes, {up:.2%} went up and {down:.2%} came down")
        assert 0.005 < up <= 0.05
        assert 0.005 < down <= 0.05
        assert index.get_vectors(keys[::100]) == pytest.approx(-rows[::100], abs=1e-5)
    assert not strays(s3, bucket)


def test_a_download_that_seals_outrun_is_not_begun_again(s3, bucket, sets, tmp_path):
    rows = object_of(s3, bucket, build_model(bucket, 1, live=True, sets=sets), "vectors.npy")
    writer, reader = Index.open(bucket, sets=sets), directory_at(bucket, tmp_path / "reader")
    s3.proxy.reset()
    for step in range(3):
        reader.look()
        reader.fetch(reader.history()[0])
        writer.upsert(f"new-{step}", ONE)
        seal(bucket, sets=sets)
        # As another worker that shares the cache would.
        reader.tidy()
    assert len(Index.open(bucket, sets=sets, cache=tmp_path / "reader")) == ROWS + 3
    assert sum(path.endswith(rows) for _, path in s3.proxy.requests) == 1
    build_model(bucket, 2, sets=sets, drop_changes=True, keep=1)
    for _ in range(2):
        Index.open(bucket, sets=sets, cache=tmp_path / "reader")
    assert not list((tmp_path / "reader").rglob(rows.rpartition("/")[2]))


def test_no_machine_trims_the_log_that_a_build_is_to_replay(bucket, sets, tmp_path, monkeypatch):
    monkeypatch.setattr(merge_policy, "log_bytes", lambda _: 0)
    start = datetime.now(UTC)
    build_model(bucket, 1, live=True, sets=sets)
    for key in "ab":
        Index.open(bucket, sets=sets).upsert(key, ONE)
    elsewhere, stages = partial(compact, bucket, sets=sets, cache=tmp_path / "other"), []

    def compact_meanwhile(stage, *_):
        if not stages:
            stages.append(stage)
            elsewhere()

    build_model(bucket, 1, sets=sets, replay_since=start, progress=compact_meanwhile)
    assert stages
    assert Index.open(bucket, sets=sets).list_keys() == [*names(ROWS), "a", "b"]
    elsewhere()
    with pytest.raises(BuildError, match="no longer reaches back"):
        build_model(bucket, 1, sets=sets, replay_since=start)


def test_of_two_compactions_the_later_takes_over(s3, bucket, sets, tmp_path):
    build_model(bucket, 1, live=True, sets=sets)
    Index.open(bucket, sets=sets).upsert("new", ONE)

    def take_over(method, path):
        if method == "PUT" and "/files/" in path and not next(arrivals):
            compact(bucket, sets=sets, cache=tmp_path / "other")

    arrivals, s3.proxy.before = itertools.count(), take_over
    with pytest.raises(BuildError, match="has taken over"):
        compact(bucket, sets=sets)
    compact(bucket, sets=sets)
    index = Index.open(bucket, sets=sets, cache=tmp_path / "reader")
    assert (len(index), is_sealed(index)) == (ROWS + 1, True)
    assert (pointer(s3, bucket)["leases"], strays(s3, bucket)) == ({}, [])


def test_a_lease_is_renewed_while_it_is_held_and_lapses_if_not(s3, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "RENEWED_AFTER", 0)
    monkeypatch.setattr(leases, "LOOK_SECONDS", 0.05)
    build_model(bucket, 1)
    one, other = (directory_at(bucket, tmp_path / it) for it in "ab")
    with leases.sole_compactor(one):
        [first] = pointer(s3, bucket)["leases"].values()
        wait_for(lambda: max(pointer(s3, bucket)["leases"].values()) > first)
        with leases.sole_compactor(other, waits=lambda: False) as has_lease:
            assert not has_lease
        assert other.is_leased()
        s3.proxy.leave()
    s3.proxy.come_back()
    assert pointer(s3, bucket)["leases"]
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + leases.LEASE_SECONDS + 1)
    with leases.sole_compactor(other, waits=lambda: False) as has_lease:
        assert has_lease


@pytest.mark.filterwarnings("ignore:.* stays as it was")
@pytest.mark.parametrize("follow", [False, True])
def test_an_index_that_is_deleted_takes_no_more_writes(s3, bucket, sets, tmp_path, follow):
    build_model(bucket, 1, live=True, sets=sets)
    index = Index.open(bucket, sets=sets, follow=follow)
    index.upsert("early", ONE)
    s3.store(bucket).delete(list(s3.objects(bucket)))
    time.sleep(TRUSTED_SECONDS)
    with pytest.raises(SetStoreError, match="has been deleted"):
        index.upsert("late", ONE)
    build_model(bucket, 2, live=True, sets=sets, cache=tmp_path / "builder")
    time.sleep(TRUSTED_SECONDS)
    for write in (lambda: index.upsert("late", ONE), lambda: index.replace_set("seen", ["k1"])):
        with pytest.raises(SetStoreError, match="now holds another index"):
            write()


@pytest.mark.filterwarnings("ignore:.* stays as it was")
def test_a_writer_that_is_cut_off_from_a_build_says_why(s3, bucket, sets, tmp_path):
    build_model(bucket, 1, live=True, sets=sets)
    index = Index.open(bucket, sets=sets)
    with s3.away():
        index.upsert("early", ONE)
    build_model(bucket, 1, sets=sets, cache=tmp_path / "builder", replay_since=datetime.now(UTC))
    with s3.away(), pytest.raises(TonariError, match=r"has replaced it\. .* out of reach"):
        index.delete("k1")


def test_sets_and_changes_need_a_store_and_may_move_to_another(bucket, sets, tmp_path):
    build_model(plain := f"{bucket}/plain", 1)
    with pytest.raises(SetStoreError, match="needs --sets"):
        Index.open(plain).replace_set("seen", ["k1"])
    with pytest.raises(SetStoreError, match="needs --sets"):
        create(f"{bucket}/shop", 8)
    create(shop := f"{bucket}/shop", 8, sets=sets)
    with Index.open(shop, sets=sets) as index:
        index.upsert(names(ROWS), vectors(1))
        index.replace_set("seen", ["k1"])
    with pytest.raises(SetStoreError, match="--sets"):
        Index.open(shop)
    stores.move(shop, moved := tmp_path / "moved.sqlite", sets=sets)
    with pytest.raises(SetStoreError, match=r"moved\.sqlite"):
        Index.open(shop, sets=sets, cache=tmp_path / "reader")
    index = Index.open(shop, sets=moved, cache=tmp_path / "reader")
    assert (len(index), index.get_set("seen")) == (ROWS, ["k1"])


def test_a_copy_of_the_objects_becomes_an_index_of_its_own(s3, bucket, sets, tmp_path):
    build_model(shop := f"{bucket}/shop", 1, live=True, sets=sets)
    Index.open(shop, sets=sets).delete("k1")
    trial = s3.upload(s3.download(shop, tmp_path / "objects"), f"{bucket}/trial")
    with pytest.raises(SetStoreError, match="is a copy of"):
        Index.open(trial, sets=sets).delete("k2")
    stores.fork(trial, sets=sets)
    Index.open(trial, sets=sets).delete("k2")
    sizes = [len(Index.open(it, sets=sets, cache=tmp_path / "reader")) for it in (shop, trial)]
    assert sizes == [ROWS - 1, ROWS - 2]


def test_training_twice_leaves_out_whoever_was_forgotten_between(bucket, sets):
    events = pd.DataFrame({"user": np.arange(400) % 30, "key": np.arange(400) % 23})
    train(events, shop := f"{bucket}/shop", sets=sets, live=True)
    Index.open(shop, sets=sets).forget(7)
    with pytest.raises(TonariError, match="--sets"):
        train(events, shop)
    assert train(events, shop, sets=sets).histories == 29
    assert len(Index.open(shop, sets=sets).recommend(8, 5)) == 5
