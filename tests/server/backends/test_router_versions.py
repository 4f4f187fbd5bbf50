"""A swap that reaches only some of the shard servers."""

import shutil

import pytest

from harness.fleet import replicas, route
from harness.programs import wait_for
from tests.samples import clustered, names
from tonari import Client
from tonari_builder import build
from tonari_index import Index
from tonari_index.format.directory import POINTER, Directory


def copy(source, target, shard):
    """As to a machine's own disk: only its shard, and the pointer last."""
    other = shutil.ignore_patterns(f"shard-{1 - shard}", POINTER)
    version = Directory(source).history()[0]
    shutil.copytree(*(Directory(it).folder(version) for it in (source, target)), ignore=other)
    shutil.copy(source / POINTER, target / "new")
    (target / "new").replace(target / POINTER)


def test_queries_are_answered_however_long_a_server_lags(tmp_path):
    def publish(rows, dimensions):
        build(clustered(rows, dimensions), built, keys=names(rows), shards=2)
        index = Index.open(built)
        answers[index.info().version] = index.most_similar("k1")
        return index.info().version

    def give(server):
        copy(built, paths[server], shards[server])
        wait_for(lambda: "Switched" in servers[server].server.log)

    def versions_answering(client, **options):
        results = [client.most_similar("k1", **options) for _ in range(8)]
        assert results == [answers[it.version] for it in results]
        return {it.version for it in results}

    built, answers, shards = tmp_path / "built", {}, [0, 1, 1]
    paths = [tmp_path / machine / "shop" for machine in "abc"]
    old = publish(100, 8)
    for path, shard in zip(paths, shards, strict=True):
        copy(built, path, shard)
    commands = ([path, "--shard", it, "--grace", 0] for path, it in zip(paths, shards, strict=True))
    with replicas(*commands) as servers:
        with route(servers[0], servers[1:]) as router, Client(router.address) as client:
            new = publish(120, 12)
            give(0)
            assert versions_answering(client) == {old}
            give(1)
            wait_for(lambda: versions_answering(client) and new in router.log)
            versions_answering(client)
            give(2)
            assert versions_answering(client) == {new}
        # This one never saw the old version, whose vectors are shorter.
        with route(servers[0], servers[1:]) as router, Client(router.address) as client:
            assert versions_answering(client, version=old) == {old}
            with pytest.raises(KeyError):
                client.most_similar("k110", version=old)
