"""Servers whose store is mistaken, restarts, or fails over."""

import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness import probes, programs
from harness.fleet import replicas, route, shard_servers
from harness.programs import HTTP, Server, refusal, wait_for
from tests.redis_server import FORGETFUL, RedisServer
from tests.stores.shops import VECTORS, command, gone, gone_if_answered, run_cure, shop
from tonari import Client, SetStoreError, UnavailableError
from tonari_builder import compact
from tonari_index import Index
from tonari_index.changes.log import open_log
from tonari_index.format.directory import Directory
from tonari_index.sets import open_store


def health(address):
    with probes.channel(address) as connection:
        return probes.health(connection)


def test_a_command_cannot_change_sets_that_the_server_would_not_see(tmp_path):
    path, sets = shop(tmp_path / "shop", live=False), tmp_path / "elsewhere.sqlite"
    with Server(path), pytest.raises(SetStoreError, match="A server keeps"):
        command("sets", "add", path, "sold", "k1", "--sets", sets)
    with Server(path, "--sets", sets) as server, Client(server.address) as client:
        with pytest.raises(SetStoreError, match=f"Pass --sets {sets}"):
            command("sets", "add", path, "sold", "k1")
        command("sets", "add", path, "sold", "k1", "--sets", sets)
        assert "k1" not in dict(client.most_similar("k0", topn=99, exclude_sets="sold"))
    assert "Pass --sets" in refusal("serve", path, "--listen", "127.0.0.1:0")


def test_a_server_tells_of_sets_that_a_directory_of_its_name_has_left(tmp_path):
    sets = shutil.copyfile(Path(__file__).parents[1] / "stored" / "sets-1.sqlite", tmp_path / "db")
    with Server(path := shop(tmp_path / "shop", live=False), "--sets", sets) as server:
        assert Client(server.address).list_sets() == {}
    run_cure(server.log)
    assert Index.open(path, sets=sets).get_set("region_eu") == ["k5", "k6"]


def test_redis_as_it_comes_returns_from_its_snapshot(tmp_path):
    with RedisServer(*FORGETFUL) as redis:
        path = shop(tmp_path / "shop", sets=(url := f"{redis.url}?durable=no"))
        assert "durable=no" in refusal(
            "serve", path, "--sets", redis.url, "--listen", "127.0.0.1:0"
        )
        with Server(path, "--sets", url, "--workers", 2) as server:
            client = Client(server.address)
            client.delete("k1")
            redis.client.save()
            client.delete("k2")
            client.upsert("new", VECTORS[:1])
            redis.kill()
            redis.start()
            wait_for(lambda: "new" in Index.open(path, sets=url))
            assert wait_for(lambda: gone_if_answered(client)) == {"k1", "k2"}
            assert client.delete("k3") == 1
            assert gone(Index.open(path, sets=url)) == {"k1", "k2", "k3"}


def test_a_worker_cut_off_from_redis_does_not_undo_a_clients_own_deletion(tmp_path, redis):
    path = shop(tmp_path / "shop", sets=redis.url)
    with Endpoint(redis.port) as near:
        both = [[path, "--sets", url] for url in (near.url, redis.url)]
        with replicas(*both, transport="http") as (cut_off, other):
            near.close()
            wait_for(lambda: "is not following" in cut_off.server.log)
            Client(other.address).delete("k0")
            assert gone(Client(cut_off.address)) == set()
            writer = Client([other.address, cut_off.address])
            wait_for(lambda: deletes(writer, "k1"))
            assert [gone(writer) for _ in range(20)] == [{"k0", "k1"}] * 20


def deletes(client, key):
    with suppress(SetStoreError):
        return client.delete(key)


def test_redis_restarts_empty_under_servers_on_a_read_only_volume(tmp_path, monkeypatch):
    if os.geteuid() == 0:
        # Without this capability, root is bound by file modes like anyone else.
        drop = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
        monkeypatch.setattr(programs, "TONARI", [*drop, *programs.TONARI])
    with RedisServer(*FORGETFUL) as redis:
        given = "--sets", (url := f"{redis.url}?durable=no")
        path, unbound = shop(tmp_path / "shop", sets=url), shop(tmp_path / "unbound")
        subprocess.run(["chmod", "-R", "a-w", path, unbound], check=True)
        said = refusal("serve", unbound, *given, "--listen", "127.0.0.1:0")
        assert "built without --sets" in said
        with Server(path, *given) as first:
            Client(first.address).delete("k1")
            first.process.send_signal(signal.SIGSTOP)
            try:
                redis.kill()
                redis.start()
                assert "does not hold" in refusal("serve", path, *given, "--listen", "127.0.0.1:0")
            finally:
                first.process.send_signal(signal.SIGCONT)
            wait_for(lambda: "in its log again" in first.log)
            with Server(path, *given) as second:
                assert gone(Client(second.address)) == {"k1"}
        subprocess.run(["chmod", "-R", "u+w", path, unbound], check=True)
        run_cure(said)
        assert gone(Index.open(unbound, sets=url)) == set()


def test_a_lost_worker_answers_nothing_at_any_door_until_the_command_is_run(tmp_path):
    sets = tmp_path / "store" / "sets.db"
    path = shop(tmp_path / "shop", sets=sets, shards=2)
    with ExitStack() as stack:
        shards = stack.enter_context(shard_servers(path, [0, 1], "--sets", sets, *HTTP))
        router = stack.enter_context(route(*shards))
        options = path, "--sets", sets, *HTTP
        whole = stack.enter_context(Server(*options, transport="native"))
        doors = [whole.grpc, whole.url, router.address, shards[0].address]
        Client(router.address).delete("k1")
        assert gone(Client(whole.url)) == {"k1"}
        sets.parent.rename(tmp_path / "away")
        with pytest.raises(UnavailableError, match="does not hold that log") as refused:
            gone(Client(whole.url, timeout=1))
        for door in doors:
            wait_for(lambda door=door: health(door) == "NOT_SERVING")
        assert gone_if_answered(Client(router.address, timeout=1)) is None
        assert "tonari store recover" in whole.log
        run_cure(refused.value)
        for door in doors:
            wait_for(lambda door=door: health(door) == "SERVING")
        assert wait_for(lambda: gone_if_answered(Client(router.address))) == {"k1"}
        assert gone(Client(whole.url)) == gone(Index.open(path, sets=sets)) == {"k1"}


def test_a_paused_worker_that_the_trim_has_passed_opens_the_current_files(tmp_path, store):
    path = shop(tmp_path / "shop", sets=store)
    with Server(path, "--sets", store, transport="http") as server:
        assert gone(client := Client(server.address)) == set()
        server.process.send_signal(signal.SIGSTOP)
        try:
            Index.open(path, sets=store).delete(["k1", "k2"])
            compact(path, sets=store)
            open_log(open_store(Directory(path), store)).trim(2)
            threading.Event().wait(1.1)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert gone(client) == {"k1", "k2"}
        assert client.delete("k3") == 1


class Endpoint(ExitStack):
    """A managed Redis's address: new connections go to `port`, and open ones stay as they are."""

    def __init__(self, port):
        super().__init__()
        self.port, listener = port, self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = f"redis://127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def enter_context(self, opened):
        # Closing alone would not wake a thread that waits on the socket.
        super().enter_context(opened)
        self.callback(self._shut, opened)
        return opened

    def _shut(self, opened):
        with suppress(OSError):
            opened.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with suppress(OSError):
            while near := self.enter_context(listener.accept()[0]):
                far = self.enter_context(socket.create_connection(("127.0.0.1", self.port)))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target):
        with suppress(OSError):
            while data := source.recv(65_536):
                target.sendall(data)


def test_writes_go_on_after_a_failover_in_which_the_old_primary_keeps_its_connections(tmp_path):
    settings = *FORGETFUL, "--repl-diskless-sync-delay", "0"
    with RedisServer(*settings) as old, RedisServer(*settings) as new, Endpoint(old.port) as name:
        new.client.replicaof("127.0.0.1", old.port)
        wait_for(lambda: new.client.info()["master_link_status"] == "up")
        path = shop(tmp_path / "shop", sets=name.url)
        with replicas(*[[path, "--sets", name.url]] * 2) as both:
            writer, reader = (Client(it.address) for it in both)
            writer.delete("k1")
            reader.update_set("sold", "k1")
            offset = old.client.info()["master_repl_offset"]
            wait_for(lambda: new.client.info()["master_repl_offset"] >= offset)
            new.client.replicaof("no", "one")
            name.port = new.port
            # It has no link to the new primary, so what it answers is stale.
            old.client.replicaof("127.0.0.1", old.port)
            assert writer.delete("k2") == 1
            assert writer.update_set("sold", "k2") == 2
            wait_for(lambda: gone(reader) == {"k1", "k2"})
            assert reader.update_set("sold", "k3") == 3
