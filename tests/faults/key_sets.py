"""Key sets that are many, large or out of reach, beside queries that have no part in them."""

import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import pytest

from harness import probes
from harness.programs import Server, wait_for
from tests.faults.load import Load
from tests.index.sets.shop import identity
from tests.redis_server import RedisServer
from tests.samples import clustered, names
from tonari import Client, OverloadedError, Query, SetStoreError, UnknownSetError
from tonari_builder import build
from tonari_index import Index

ROWS = 2_000
# What the worker's peak may exceed its resting memory by.
MAX_GROWTH_MB = 150
# A query that names a missing set may cost the worker this many times one that names a known set.
MAX_COST_OF_MISSING = 5


class _Sqlite:
    name = "SQLite"

    def __init__(self, folder):
        self.location = str(folder / "sets.db")

    def add_empty_sets(self, owner, sets):
        with closing(sqlite3.connect(self.location)) as db, db:
            rows = ((owner, it) for it in sets)
            db.executemany("INSERT INTO sets VALUES (NULL, ?, ?, 'a', 0, 0)", rows)

    @contextmanager
    def hanging(self):
        with closing(sqlite3.connect(self.location)) as db:
            db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
            yield


class _Redis:
    name = "Redis"

    def __init__(self, server, options):
        self._server, self.location = server, server.url + options

    def add_empty_sets(self, owner, sets):
        self._server.client.hset(f"tonari:{{{owner}}}:sets", mapping=dict.fromkeys(sets, "1 a 0 0"))

    @contextmanager
    def hanging(self):
        self._server.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._server.process.send_signal(signal.SIGCONT)


def _in_each_store(fault):
    def run(folder, rng, full):
        build(clustered(ROWS, 16, rng.randrange(2**32)), folder / "shop", keys=names(ROWS))

        def within(store):
            shop = shutil.copytree(folder / "shop", folder / store.name / "shop")
            with Index.open(shop, sets=store.location) as index:
                index.replace_set("small", ["k1", "k2"])
            return (f"{store.name}: {line}" for line in fault(shop, store, full))

        yield from within(_Sqlite(folder))
        if full and not shutil.which("redis-server"):
            yield "Redis: not tried, since there is no redis-server"
            return
        with RedisServer() as redis:
            # The short version must not depend on how soon a busy machine answers.
            yield from within(_Redis(redis, "" if full else "?socket_timeout=600"))

    return run


def _small(client):
    assert set(dict(client.most_similar("k0", allow_sets="small"))) == {"k1", "k2"}


def _plain(client):
    """Queries that name no set: one for the event loop, one for each of the lanes."""

    def ask(**options):
        assert len(client.most_similar("k0", **options)) == 10

    unknown = ["x" * 100]
    return ask, partial(ask, exclude=unknown * 400), partial(ask, exclude=unknown * 11_000)


@contextmanager
def _watched(shop, store, full, small=True):
    """Gives a server, a client, the other queries' load, and a list that gets a line on them."""
    patience = () if full else ("--max-wait", 10)
    with (
        Server(shop, "--workers", 1, "--sets", store.location, *patience) as server,
        Client(server.address, timeout=120) as client,
    ):
        pid, report = server.process.pid, []
        others = [*_plain(client), *[partial(_small, client)] * (3 if small else 0)]
        for ask in others:
            ask()
        before = probes.megabytes(pid)
        with Load(*others, pause=0.005 if full else 0.02) as load:
            yield server, client, load, report
            wait_for(lambda: load.seconds)
        load.assert_no_failure()
        growth = probes.megabytes(pid, "VmHWM") - before
        assert growth < MAX_GROWTH_MB, growth
        report.append(
            f"none of {len(load.seconds):,} other queries failed, the slowest took "
            f"{max(load.seconds):.2f} s, and memory grew by {growth:.0f} MB"
        )


def _missing(client):
    with pytest.raises(UnknownSetError) as caught:
        client.most_similar("k0", exclude_sets="absent")
    assert "user-" not in str(caught.value), caught.value


def _cpu_seconds(server, call, times=30):
    call()
    start = probes.cpu_seconds(server.process.pid)
    for _ in range(times):
        call()
    return (probes.cpu_seconds(server.process.pid) - start) / times


@_in_each_store
def many(shop, store, full):
    count = 50_000 if full else 12_000
    sizes = dict.fromkeys((f"user-{number}" for number in range(count)), 0)
    store.add_empty_sets(identity(shop), sizes)

    def list_all():
        assert client.list_sets() == sizes | {"small": 2}

    with _watched(shop, store, full) as (server, client, load, report):
        _missing(client)
        with Load(*[partial(_missing, client)] * 4) as missing, Load(list_all) as lists:
            time.sleep(10 if full else 0)
            wait_for(lambda: missing.seconds and lists.seconds)
        missing.assert_no_failure()
        lists.assert_no_failure()
        load.__exit__()
        absent, known = (_cpu_seconds(server, partial(it, client)) for it in (_missing, _small))
    yield f"of {count:,} sets, one missing costs {1e3 * absent:.2f} ms, one known {1e3 * known:.2f}"
    assert absent < MAX_COST_OF_MISSING * known
    yield from report


@_in_each_store
def large(shop, store, full):
    count = 500_000 if full else 30_000
    with Index.open(shop, sets=store.location) as index:
        for name in ("large", "another"):
            index.replace_set(name, names(count + 10)[10:])

    def first_use(name):
        assert set(dict(client.most_similar("k0", exclude_sets=name))) == set(names(10)[1:])

    with _watched(shop, store, full) as (_, client, _, report), ThreadPoolExecutor(16) as pool:
        start = time.monotonic()
        list(pool.map(first_use, ["large", "another"] * 8))
        seconds = time.monotonic() - start
    yield f"16 first uses of two sets of {count:,} keys were all answered in {seconds:.1f} s"
    yield from report


@_in_each_store
def hung(shop, store, full):
    def stuck(call):
        with suppress(SetStoreError, OverloadedError):
            call()
            assert is_back, "a call was answered without the store"

    with _watched(shop, store, full, small=False) as (_, client, load, report):
        calls = [
            partial(client.most_similar, "k0", allow_sets="small"),
            partial(client.most_similar, "k0", allow_sets="small", exclude=["x" * 100] * 11_000),
            partial(client.most_similar_batch, [Query("k0", exclude_sets="small")] * 50),
            partial(client.update_set, "small", add="k1"),
            client.list_sets,
        ]
        waiting = Load(*(partial(stuck, it) for it in calls * (4 if full else 1)), pause=0.02)
        is_back = False
        with ExitStack() as later, store.hanging():
            later.enter_context(waiting)
            time.sleep(15 if full else 0.3)
            asked = len(load.seconds)
            wait_for(lambda: len(load.seconds) > asked + 10)
            for ask in _plain(client):
                ask()
            is_back = True
        waiting.assert_no_failure()
        wait_for(lambda: _answers(client))
    yield from report


def _answers(client):
    with suppress(SetStoreError):
        _small(client)
        return True
    return False
