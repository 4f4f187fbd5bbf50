"""Under load, one of two replicas is killed, and then each is restarted in turn."""

from contextlib import contextmanager
from functools import partial

from harness.fleet import replicas, route, shard_servers
from harness.programs import TRANSPORTS, wait_for
from tests.faults.load import Load
from tests.samples import clustered, names
from tonari import Client, Query
from tonari_builder import build
from tonari_index import Index

KEYS = names(300)
BATCH = [Query(key) for key in KEYS[:8]]


def whole(folder, rng, full, transport):
    build(clustered(len(KEYS), 8), folder / "index", keys=KEYS)
    with replicas([folder / "index"], [folder / "index"], transport=transport) as pair:
        yield from _restart(folder / "index", pair, [it.address for it in pair], rng, full)


def of_a_shard(folder, rng, full, transport):
    build(clustered(len(KEYS), 8), folder / "index", keys=KEYS, shards=2)
    # The router is given gRPC's addresses, and a server comes back with another port for HTTP.
    offer = TRANSPORTS[transport]
    with (
        shard_servers(folder / "index", [0, 1, 1], *offer) as (other, *pair),
        route(other, pair) as router,
    ):
        yield from _restart(folder / "index", pair, router.address, rng, full)


@contextmanager
def _load(path, address, rng):
    index = Index.open(path)
    singles, batches = {it: index.most_similar(it) for it in KEYS}, index.most_similar_batch(BATCH)

    def single(client):
        assert client.most_similar(key := rng.choice(KEYS)) == singles[key]

    def batch(client):
        assert client.most_similar_batch(BATCH) == batches

    with Client(address) as client:
        calls = (partial(it, client) for it in (single, single, batch))
        with Load(*calls, pause=0.02) as load:
            yield load


def _restart(path, pair, address, rng, full):
    rounds = 3 if full else 1

    def let_calls_pass():
        enough = len(load.seconds) + (100 if full else 15)
        wait_for(lambda: len(load.seconds) >= enough)

    with _load(path, address, rng) as load:
        for _ in range(rounds):
            let_calls_pass()
            first, second = rng.sample(pair, 2)
            first.kill()
            let_calls_pass()
            first.start()
            # With no pause, so that callers have yet to notice that the other is back.
            for replica in (second, first) if full else (second,):
                assert replica.server.stop() == 0
                let_calls_pass()
                replica.start()
        let_calls_pass()
    yield f"{rounds} kills and {rounds * (1 + full)} restarts in turn: {len(load.seconds):,} calls"
    yield f"{len(load.failures)} failed, and the slowest took {max(load.seconds):.2f} s"
    load.assert_no_failure()
