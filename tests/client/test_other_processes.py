"""A client in a forked process, and what a process pool pickles."""

import asyncio
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import tonari
from harness.programs import Server
from tests.faults.access import certificates
from tonari import AsyncClient, Client, Tls

USES = ["inherited", "new", "async"]


def children(server, state, uses, **variables):
    command = [sys.executable, Path(__file__).with_name("forking.py"), server.address, state, *uses]
    env = os.environ | variables
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("state", "uses"), [("idle", USES), ("busy", USES * 3), ("stuck", USES * 2)]
)
def test_a_forked_child_works_and_so_does_its_parent(server, state, uses):
    assert children(server, state, uses) == ["works"] * len(uses)


def test_a_child_refuses_an_async_client_if_its_parent_had_one_open(server):
    blocking, awaited = children(server, "awaiting", ["new", "async"])
    assert blocking in ("works", "refuses")
    assert awaited == "refuses"


def test_a_child_refuses_if_grpc_was_told_not_to_prepare(server):
    assert children(server, "idle", USES, GRPC_ENABLE_FORK_SUPPORT="0") == ["refuses"] * 3


IN_A_HANDLER = """
import os, signal, socket, threading, tonari
from tonari._wire import forks

def fork(*_):
    os._exit(os.fork() and os.wait()[1])

def signal_the_call():
    with silent.accept()[0]:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        threading.Event().wait()

forks.LONGEST_WAIT = 3_600
signal.signal(signal.SIGUSR1, fork)
silent = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=signal_the_call, daemon=True).start()
tonari.Client(f"127.0.0.1:{silent.getsockname()[1]}").info()
"""

WITH_NO_CLIENT = """
import asyncio, gc, os, grpc, tonari

async def fork():
    async with grpc.aio.insecure_channel("127.0.0.1:1"):
        frozen = gc.get_freeze_count()
        os._exit(bool(os.wait()[1]) if os.fork() else gc.get_freeze_count() > frozen)

asyncio.run(fork())
"""


def test_a_fork_in_a_signal_handler_does_not_wait_for_the_call_that_it_interrupted():
    subprocess.run([sys.executable, "-c", IN_A_HANDLER], check=True, timeout=30)


def test_a_program_with_no_client_keeps_its_garbage_collector_in_a_child():
    subprocess.run([sys.executable, "-c", WITH_NO_CLIENT], check=True, timeout=60)


def test_a_pool_takes_a_method_and_returns_its_pages_and_errors(client):
    keys = ["king", "k1", "k2"]
    expected = list(map(client.most_similar, keys))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pages = pool.map(client.most_similar, keys)
        assert (pages, list(map(vars, pages))) == (expected, list(map(vars, expected)))
        assert pool.apply(client.info) == client.info()
        assert pool.apply(client.get_mean_vectors, [[keys, []]]).empty.tolist() == [False, True]
        with pytest.raises(tonari.UnknownKeyError, match=r"^Key 'kign' is not"):
            pool.map(client.most_similar, ["kign"])


def test_a_pickle_holds_the_settings_and_nothing_else(indexes, tmp_path, monkeypatch):
    async def count(client):
        async with client:
            return (await client.info()).count

    pems = certificates(tmp_path, "ours")
    files = "--tls-cert", pems["cert"], "--tls-key", pems["key"], "--tls-client-ca", pems["ca"]
    env = {"TONARI_READ_TOKEN": "secret"}
    with Server(indexes / "shop", indexes / "large", *files, env=env) as server:
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            tls = Tls(**{name: os.path.relpath(path) for name, path in pems.items()})
            used, awaited = (
                kind(server.address, "shop", token="secret", tls=tls)
                for kind in (Client, AsyncClient)
            )
        with used:
            unused = pickle.dumps(used)
            assert len(used.index_to_key) == 100
            assert pickle.dumps(used) == unused
        with pickle.loads(unused) as copy:
            assert len(copy) == 100
        assert asyncio.run(count(pickle.loads(pickle.dumps(awaited)))) == 100


def test_every_error_pickles():
    kinds = [getattr(tonari, name) for name in tonari.__all__ if name.endswith("Error")]
    copies = [pickle.loads(pickle.dumps(kind("Why."))) for kind in kinds]
    assert [(type(it), str(it)) for it in copies] == [(kind, "Why.") for kind in kinds]
    assert tonari.UnavailableError in kinds
