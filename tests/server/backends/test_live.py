"""A live index over every transport, across workers and replicas, and behind a router."""

import asyncio
import re
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest

from harness.fleet import replicas, route, shard_servers
from harness.programs import HTTP, Server, refusal, tonari, wait_for
from tests.index.changes.machine import Machine
from tests.redis_server import RedisServer
from tests.samples import clustered, names
from tonari import AsyncClient, Client, PermissionDeniedError, SetStoreError
from tonari_builder import build, create
from tonari_builder.live.compaction import seal
from tonari_index import Index
from tonari_index.format.directory import Directory
from tonari_index.format.residency import Budget
from tonari_server.backends.catalog import ServedIndex
from tonari_server.settings import Settings

ONE = np.ones((1, 4))


class Served(Machine):
    def await_version(self):
        wait_for(lambda: self.index.info().version == self.model.version)


def test_a_server_agrees_with_the_model_over_every_transport(tmp_path):
    machine = Served(tmp_path, 11)
    with Server(machine.path, *HTTP, transport="native") as server:
        machine.connect = lambda _: Client(machine.random.choice([server.grpc, server.url]))
        machine.restart()
        machine.run(40)


def test_a_router_agrees_with_the_model(tmp_path):
    with RedisServer() as redis:
        machine = Served(tmp_path, 12, sets=redis.url, shards=2)
        with (
            shard_servers(machine.path, [0, 1], "--sets", redis.url, *HTTP) as shards,
            route(*shards) as router,
        ):
            machine.connect = lambda _: Client(router.address)
            machine.restart()
            machine.run(30)


def test_a_router_sees_no_half_write_while_its_shards_move_to_new_seals(tmp_path):
    keys = names(5_000)
    build(clustered(5_000, 4), path := tmp_path / "shop", keys=keys, shards=2, live=True)
    with shard_servers(path, [0, 1]) as shards, route(*shards) as router:
        client, folders, seen = Client(router.address), set(), set()

        def write(number):
            client.update_attributes(keys, [{"round": number}] * len(keys))
            folders.add((path / "CURRENT").read_text())

        write(0)
        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(lambda: any(write(it) or len(folders) > 8 for it in range(500)))
            while not writing.done():
                seen.add(tuple(client.facets("round").values()))
        assert writing.result()
    assert seen == {(5_000,)}


def test_every_worker_sees_a_write_at_once_and_a_reader_cannot_make_one(tmp_path):
    create(tmp_path / "shop", 4)
    tokens = {"TONARI_READ_TOKEN": "r", "TONARI_WRITE_TOKEN": "w"}
    with Server(tmp_path / "shop", "--workers", 2, env=tokens) as server:
        reader = Client(server.address, token="r")

        async def write():
            async with AsyncClient(server.address, token="w") as writer:
                for count, key in enumerate(names(60), 1):
                    await writer.upsert(key, ONE)
                    assert [len(reader.most_similar(ONE[0], topn=99)) for _ in "ab"] == [count] * 2

        asyncio.run(write())
        with pytest.raises(PermissionDeniedError):
            reader.delete("k1")


def test_replicas_share_redis_and_go_on_without_it(tmp_path):
    build(clustered(40, 4), path := tmp_path / "shop", keys=names(40), live=True)
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer("--appendonly", "yes", "--appendfsync", "always"))
        command = path, "--sets", redis.url, "--metrics", "127.0.0.1:0"
        both = stack.enter_context(replicas(command, command))
        writer, other = Client([it.address for it in both]), Client(both[1].address)
        metrics = re.search(r"Metrics at (\S+)", both[1].server.log)[1]

        def lag():
            text = urllib.request.urlopen(metrics).read().decode()
            return float(re.search(r'tonari_changes_lag_seconds{index="shop"} (\S+)', text)[1])

        for left, key in zip(range(39, 9, -1), names(30), strict=True):
            writer.delete(key)
            assert [len(writer) for _ in "ab"] == [left] * 2
        wait_for(lambda: len(other) == 10)
        redis.kill()
        with pytest.raises(SetStoreError, match="log of changes"):
            writer.delete("k39")
        wait_for(lambda: lag() > 0.2)
        assert len(other.most_similar(ONE[0], topn=99)) == 10
        redis.start()
        assert writer.delete("k39") == 1
        wait_for(lambda: len(other) == 9 and lag() == 0)


def test_a_server_compacts_by_itself_with_no_failed_call(tmp_path):
    version = create(tmp_path / "shop", 256, recall=1).version
    with Server(tmp_path / "shop") as server:
        client, written = Client(server.address), names(3_000)
        client.upsert(written, clustered(3_000, 256))

        def is_compacted():
            client.upsert(key := f"later {len(written)}", np.ones((1, 256)))
            written.append(key)
            assert len(client.most_similar(key, version=version)) == 10
            return client.info().changes < 3_000

        wait_for(is_compacted)
        assert client.list_keys() == written


def test_a_compaction_that_fails_is_logged_with_its_cause(tmp_path):
    create(tmp_path / "shop", 256, recall=1)
    (tmp_path / "shop" / "versions" / ".sealing").touch()
    with Server(tmp_path / "shop", "--compact") as server:
        Client(server.address).upsert(names(3_000), clustered(3_000, 256))
        wait_for(lambda: re.search("Could not compact shop. .*File exists", server.log))


def test_the_commands(tmp_path):
    def said(*arguments):
        done = tonari(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "new.txt").write_text("3 2\nhat 1 0\ncap 1 0.1\n007 0 1\n")
    (tmp_path / "items.csv").write_text("key,size,price\nhat,L,5\n007,M,7\n")
    (tmp_path / "prices.csv").write_text("key;size;price\r\n007;42;\r\ncap;38;9\r\n")
    (tmp_path / "wrong.csv").write_text("key,price\nhat,1\nscarf,2\n")
    said("create", "shop", "--dim", 2)
    assert (
        said("items", "upsert", "shop", "new.txt", "--items", "items.csv") == "Upserted 3 items.\n"
    )
    assert said("items", "update", "shop", "prices.csv") == "Updated 2 items.\n"
    assert "'scarf' is not in the index" in refusal(
        "items", "update", "shop", "wrong.csv", cwd=tmp_path
    )
    (tmp_path / "gap.csv").write_text("key,price\nhat,1\n,2\n")
    assert "row 2: there is no key" in refusal("items", "update", "shop", "gap.csv", cwd=tmp_path)
    assert Index.open(tmp_path / "shop").get_attributes(["hat", "cap", "007"]) == [
        {"price": 5, "size": "L"},
        {"price": 9, "size": "38"},
        {"price": None, "size": "42"},
    ]
    assert said("items", "delete", "shop", "hat", "scarf") == "Deleted 1 item.\n"
    assert "2 x 2" in said("compact", "shop")
    assert said("items", "get", "shop", "cap").split() == [
        "key",
        "price",
        "size",
        "cap",
        "9.0",
        "38",
    ]
    assert "--drop-changes" in refusal("build", "new.txt", "shop", cwd=tmp_path)


def test_a_shard_still_answers_for_a_position_that_a_seal_has_just_passed(tmp_path):
    build(clustered(40, 4), path := tmp_path / "shop", keys=names(40), shards=2, live=True)
    served = ServedIndex(Directory(path), Settings(shard=0), mock.Mock(), mock.Mock(), Budget())
    before = served.current.backend.view().snapshot.items.count
    Index.open(path).delete(names(40))
    seal(path)
    assert served.refresh()
    views = (served.reaching(served.current, at).backend.view(at) for at in (0, 40))
    assert [it.snapshot.items.count for it in views] == [before, 0] != [0, 0]
