"""An `Index` in other processes: forked with it open, or pickled."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.index.sets.shop import KEYS, VECTORS, build_shop, members
from tests.redis_server import RedisServer
from tonari import TonariError, UnknownIndexError, UnknownVersionError
from tonari_builder import build
from tonari_index import Index

# Each runs in a process of its own, since this one has gRPC's threads.
OPENING = """
import os, signal, sys, threading, traceback
from concurrent.futures import ThreadPoolExecutor
from tonari_index import Index

index = Index.open(sys.argv[1], sets=sys.argv[2] or None)
index.replace_set("s", "k1")

def in_child(work, fork=os.fork):
    if pid := fork():
        return pid
    signal.alarm(60)
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)

def join(pid):
    assert os.waitpid(pid, 0)[1] == 0
"""


@pytest.fixture
def shop(tmp_path):
    return build_shop(tmp_path / "shop")


@pytest.fixture(params=["sqlite", "redis"])
def store(request):
    if request.param == "sqlite":
        yield None
    else:
        with RedisServer() as server:
            yield server.url


def run(script, shop, store=None):
    command = [sys.executable, "-c", OPENING + textwrap.dedent(script), shop, store or ""]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_child_keeps_its_writes_when_the_parent_closes(shop):
    script = """
    wait, go = os.pipe()

    def work():
        os.read(wait, 1)
        index.update_set("s", add="k2")
        Index.open(sys.argv[1]).update_set("s", add="k3")

    pid = in_child(work)
    index.close()
    os.write(go, b".")
    join(pid)
    """
    run(script, shop)
    assert members(Index.open(shop), "s") == {"k1", "k2", "k3"}


def test_forks_amid_other_threads_calls_lose_nothing(shop, store):
    script = """
    stopped, written = threading.Event(), []

    def write():
        while not stopped.is_set():
            index.update_set("s", add=f"parent {len(written)}")
            written.append(None)

    def read():
        while not stopped.is_set():
            assert "k1" in dict(index.most_similar("k0", topn=60, allow_sets="s"))

    def work():
        index.update_set("s", add=key)
        assert key in dict(index.most_similar("k0", topn=60, allow_sets="s"))
        index.close()

    with ThreadPoolExecutor(3) as pool:
        running = [pool.submit(it) for it in (write, read, read)]
        try:
            for key in (f"k{number}" for number in range(2, 12)):
                join(in_child(work))
        finally:
            stopped.set()
    for it in running:
        it.result()
    print(len(written))
    """
    written = int(run(script, shop, store))
    index = Index.open(shop, sets=store)
    assert members(index, "s") == set(KEYS[1:12])
    assert index.list_sets() == {"s": 11 + written}


def test_a_fork_that_python_does_not_see_is_refused(shop):
    script = """
    import ctypes
    from tonari import SetStoreError

    def work():
        assert len(index.most_similar("k0")) == 10
        try:
            index.update_set("s", add="k2")
        except SetStoreError as error:
            print(error, flush=True)

    join(in_child(work, ctypes.PyDLL(None).fork))
    index.update_set("s", add="k3")
    """
    assert "only after the fork" in run(script, shop)
    assert members(Index.open(shop), "s") == {"k1", "k3"}


def test_a_pool_takes_an_index_and_its_methods(shop, store):
    index = Index.open(shop, sets=store)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pages = pool.map_async(index.most_similar, KEYS[:5], chunksize=1).get(120)
        assert pages == [index.most_similar(key) for key in KEYS[:5]]
        assert pool.apply_async(index.update_set, ("s", "k1")).get(120) == 1
    assert members(index, "s") == {"k1"}


def test_a_pickle_keeps_the_version_the_engine_and_relative_paths(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    index = Index.open("shop", sets=f"kept{os.sep}", engine="faiss")
    pickled = pickle.dumps(index)
    assert index.index_to_key == KEYS
    monkeypatch.chdir(shop)
    assert pickle.dumps(index) == pickled
    build(VECTORS[::-1], shop, keys=KEYS)
    with pickle.loads(pickled) as copy:
        assert copy.info() == index.info() != Index.open(shop, engine="faiss").info()
        assert copy.info().engine == "faiss"
        copy.replace_set("s", "k1")
    assert members(index, "s") == {"k1"}
    assert (tmp_path / "kept" / "sets.sqlite").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_unpickling_opens_the_files_once_and_closing_lets_go(shop):
    def mapped():
        return Path("/proc/self/maps").read_text().count(str(shop))

    with Index.open(shop) as index:
        pickled, once = pickle.dumps(index), mapped()
    copies = [pickle.loads(pickled) for _ in range(3)]
    assert mapped() == once > 0
    copies.pop().close()
    assert len(copies[0].most_similar("k0")) == 10
    copies.clear()
    assert mapped() == 0


def test_a_pickle_that_cannot_be_opened_says_why_at_its_first_call(shop):
    with Index.open(shop) as index:
        pickled, version = pickle.dumps(index), index.info().version
    closed = pickle.loads(pickle.dumps(index))
    with pytest.raises(TonariError, match="closed"):
        closed.most_similar("k0")
    for scale in (2, 3, 4):
        build(scale * VECTORS, shop, keys=KEYS)
    pruned = pickle.loads(pickled)
    with pytest.raises(UnknownVersionError, match=f"{version}, which .* no longer keeps"):
        pruned.most_similar("k0")
    shutil.rmtree(shop)
    deleted = pickle.loads(pickled)
    with pytest.raises(UnknownIndexError, match="does not exist"):
        deleted.most_similar("k0")


def test_calling_the_class_opens_the_index(shop, tmp_path):
    Index(str(shop), sets=tmp_path / "sets.db").replace_set("s", "k1")
    assert members(Index.open(shop, sets=tmp_path / "sets.db"), "s") == {"k1"}
    assert Index(shop).most_similar("k0") == Index.open(shop).most_similar("k0")
    with pytest.raises(UnknownIndexError, match="does not exist"):
        Index(tmp_path / "nothing")
