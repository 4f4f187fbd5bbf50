"""Forks in one state of the parent, and prints what became of the children.

A program of its own, since what gRPC has done in a process decides what a child can do.
"""

import asyncio
import gc
import json
import os
import signal
import socket
import sys
import threading
from contextlib import contextmanager

from tonari import AsyncClient, Client, TonariError

ADDRESS = sys.argv[1]
client, waiter = Client(ADDRESS, "shop", timeout=10), AsyncClient(ADDRESS, "shop", timeout=10)


def ask(client):
    # Enough calls for it to look for workers, and so to close what it inherited.
    assert [len(client.most_similar("king")) for _ in range(6)] == [10] * 6


async def ask_and_close(waiter):
    async with waiter:
        assert len(await waiter.most_similar("king")) == 10


def inherited():
    with client:
        ask(client)


USES = {
    "inherited": inherited,
    "new": lambda: ask(Client(ADDRESS, "shop", timeout=10)),
    "async": lambda: asyncio.run(ask_and_close(waiter)),
}


@contextmanager
def idle():
    ask(client)
    used = AsyncClient(ADDRESS, "shop")
    asyncio.run(ask_and_close(used))
    yield


@contextmanager
def busy():
    def work():
        try:
            while not stop.is_set():
                ask(client)
        except Exception as error:
            failures.append(error)

    stop, failures = threading.Event(), []
    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    yield
    stop.set()
    for thread in threads:
        thread.join()
    assert failures == []


@contextmanager
def stuck():
    def wait():
        replicas = [f"127.0.0.1:{silent.getsockname()[1]}", ADDRESS]
        counts.append(Client(replicas, "shop", timeout=120).info().count)

    counts = []
    ask(client)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        (thread := threading.Thread(target=wait)).start()
        with silent.accept()[0]:
            yield
    thread.join()
    assert counts == [100]


@contextmanager
def awaiting():
    with asyncio.Runner() as runner:
        runner.run(waiter.info())
        yield
        runner.run(ask_and_close(waiter))


def outcome(use):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return {0: "works", 3: "refuses"}.get(status, f"ends with {status}")
    signal.alarm(20)
    status = 0
    try:
        use()
    except TonariError as error:
        status = 3 if "forked" in str(error) and "spawn" in str(error) else 4
    # As on leaving the interpreter, whatever the child holds is freed.
    client.close()
    globals().update(client=None, waiter=None)
    gc.collect()
    os._exit(status)


if __name__ == "__main__":
    state, uses = globals()[sys.argv[2]], sys.argv[3:]
    if forks := sys.modules.get("tonari._wire.forks"):
        # So that the outcome does not depend on how loaded the machine is.
        forks.LONGEST_WAIT = 0.01 if state is stuck else 60
        forks.WAIT_FOR_INTERRUPTED = 60
    with state():
        print(json.dumps([outcome(USES[it]) for it in uses]), flush=True)
    ask(client)
