"""Servers that follow a bucket, each with a cache of its own and a key that may only read."""

import os
import threading
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

from harness import probes
from harness.fleet import replicas, route
from harness.programs import Server, refusal, wait_for
from harness.s3_server import READER_ID, READER_SECRET
from tests.buckets.models import (
    build_model,
    cached,
    manifest,
    object_of,
    page,
    pointer,
    strays,
    true_page,
)
from tests.faults.load import Load
from tests.samples import clustered, names
from tonari import Client, DamagedIndexError, SetStoreError, SettingsError
from tonari_builder import build
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.index import verify

# `make soak` asks for more.
SWAPS = int(os.environ.get("SWAPS", "6"))


def serves(client, version):
    return wait_for(lambda: client.info().version == version)


def test_two_servers_follow_builds_and_rollbacks(s3, bucket, tmp_path):
    first, caches = build_model(bucket, 0), [tmp_path / "a", tmp_path / "b"]
    seeds, answers = {first: 0}, [[], []]

    def ask(client, kept):
        kept.append(client.most_similar("k0", topn=5))

    commands = [bucket, "--cache", caches[0]], [bucket, "--cache", caches[1], "--workers", 2]
    with replicas(*commands, env=s3.reader_env) as servers, ExitStack() as stack:
        clients = [stack.enter_context(Client(it.address)) for it in servers]
        with Load(*map(partial(partial, ask), clients, answers), pause=0.02) as load:
            for step in range(1, SWAPS + 1):
                version = build_model(bucket, step) if step % 3 else rollback(bucket)
                seeds.setdefault(version, step)
                for client, kept in zip(clients, answers, strict=True):
                    wait_for(lambda kept=kept, new=version: kept and kept[-1].version == new)
                    assert page(client, version=version) == true_page(seeds[version])
        last = build_model(bucket, 0, keep=2)
        history = sorted(pointer(s3, bucket)["history"])
        wait_for(lambda: all(cached(it) == history for it in caches))
        assert all(serves(it, last) for it in clients)
        logs = "".join(it.server.log for it in servers)
    print(f"{SWAPS} swaps, {len(load.seconds):,} calls, {len(load.failures)} failed")
    load.assert_no_failure()
    assert all(list(it) == true_page(seeds[it.version]) for kept in answers for it in kept)
    assert "stays at" not in logs
    assert not strays(s3, bucket)


def test_a_server_outlasts_a_truncated_object_and_an_absent_bucket(s3, bucket, tmp_path):
    first, options = build_model(bucket, 1), [bucket, "--cache", tmp_path / "own"]
    with Server(*options, *probes.METRICS, env=s3.reader_env) as server:
        with Client(server.address) as client, Load(partial(page, client), pause=0.02) as load:

            def truncate(method, path):
                if method == "PUT" and path.endswith("CURRENT"):
                    sizes = s3.objects(bucket)
                    name = max((it for it in sizes if it.startswith("files/2/")), key=sizes.get)
                    s3.store(bucket).put(name, b"short")

            s3.proxy.before = truncate
            build_model(bucket, 2)
            s3.proxy.before = None
            wait_for(lambda: "has 5 bytes, not the" in server.log)
            assert probes.metric(server, "tonari_swap_failures_total") == 1
            assert page(client) == true_page(1)
            assert rollback(bucket) == first
            wait_for(lambda: "follows its bucket again" in server.log)
            with s3.away():
                wait_for(lambda: "is out of reach" in server.log)
                assert page(client) == true_page(1)
                with probes.channel(server.address) as channel:
                    assert probes.health(channel) == "SERVING"
            serves(client, build_model(bucket, 3))
            with pytest.raises(SetStoreError, match="needs --sets"):
                client.most_similar("k0", exclude_sets="seen")
        load.assert_no_failure()
        logs = server.log
    s3.proxy.leave()
    with Server(*options, env=s3.reader_env) as server, Client(server.address) as client:
        assert "opened from the cache" in server.log
        assert page(client) == true_page(3)
        s3.proxy.come_back()
        serves(client, build_model(bucket, 4))
        assert page(client) == true_page(4)
        logs += server.log
    assert READER_ID not in logs
    assert READER_SECRET not in logs


def test_a_slow_download_holds_up_no_call_and_no_other_index(s3, bucket, tmp_path):
    slow, other = f"{bucket}/slow", f"{bucket}/other"
    for address in (slow, other):
        build_model(address, 1)
    has_begun, may_end = threading.Event(), threading.Event()

    def hold_up(method, path):
        if method == "GET" and "slow/files/" in path and path.endswith("-9728"):
            has_begun.set()
            may_end.wait(60)

    with Server(slow, other, "--cache", tmp_path / "own") as server, ExitStack() as stack:
        one, two = (
            stack.enter_context(Client(server.address, index=it)) for it in ("slow", "other")
        )
        stack.callback(may_end.set)
        s3.proxy.before = hold_up
        coming = build_model(slow, 2)
        assert has_begun.wait(60)
        serves(two, build_model(other, 3))
        assert (page(one), page(two)) == (true_page(1), true_page(3))
        may_end.set()
        serves(one, coming)


def test_a_shard_server_fetches_only_its_shard(s3, bucket, tmp_path):
    build_model(bucket, 1, shards=2)
    commands = ([bucket, "--shard", it, "--cache", tmp_path / str(it)] for it in range(2))
    with (
        replicas(*commands, env=s3.reader_env) as shards,
        route(*shards) as router,
        Client(router.address) as client,
    ):
        assert page(client) == true_page(1)
        s3.proxy.reset()
        serves(client, version := build_model(bucket, 2, shards=2))
        assert page(client) == true_page(2)
    files = manifest(s3, bucket, version)["files"]
    for shard in range(2):
        [folder] = (tmp_path / str(shard)).glob(f"*/versions/{version}")
        held = {str(it.relative_to(folder)) for it in folder.rglob("*") if it.is_file()}
        assert held == {"manifest.json", *(it for it in files if it.startswith(f"shard-{shard}/"))}
        rows = object_of(s3, bucket, version, f"shard-{shard}/vectors.npy")
        assert sum(it == "GET" and path.endswith(rows) for it, path in s3.proxy.requests) == 1


def test_a_server_names_what_keeps_it_from_starting(bucket):
    build_model(bucket, 1)
    serve = partial(refusal, "serve", "--listen", "127.0.0.1:0")
    assert "there is no bucket missing" in serve("s3://missing/shop")
    said = serve(bucket, env={"AWS_SECRET_ACCESS_KEY": "wrong-secret"})
    assert "the credentials were refused" in said
    assert "wrong-secret" not in said


def test_rows_stay_on_the_disk_of_the_cache(s3, bucket, tmp_path):
    rows, keys = clustered(3_000, 64), names(3_000)
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    build(rows, bucket, keys=keys, recall=1)
    with pytest.raises(SettingsError, match="too little"):
        Index.open(bucket, cache=tmp_path / "reader", memory="10kB")
    assert not cached(tmp_path / "reader")
    index = Index.open(bucket, cache=tmp_path / "reader", memory="400kB")
    assert index.info().on_disk
    # Its files leave the bucket and the cache, and are still open.
    later = build(-rows[::-1], bucket, keys=keys, recall=1, keep=1).version
    Index.open(bucket, cache=tmp_path / "reader")
    assert cached(tmp_path / "reader") == [later]
    assert [key for key, _ in page(index)] == [
        f"k{it}" for it in np.argsort(-units @ units[0])[1:6]
    ]


def test_a_damaged_row_in_the_cache_is_refused_and_then_fetched_again(bucket, cache):
    rows = clustered(3_000, 64)
    build(rows, bucket, keys=names(3_000), recall=1)
    [path] = cache.rglob("vectors.npy")
    path.write_bytes((whole := path.read_bytes())[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(DamagedIndexError, match=r"vectors\.npy"):
        Index.open(bucket, memory="400kB").get_vector("k2999")
    assert verify(bucket).notes == [f"{path} was damaged, and is to be fetched again."]
    found = Index.open(bucket, memory="400kB").get_vector("k2999")
    assert found == pytest.approx(rows[-1], abs=1e-5)
