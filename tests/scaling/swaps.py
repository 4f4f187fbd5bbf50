"""Sharded swaps and rollbacks under load, between versions that share their keys."""

from functools import partial

from harness.fleet import route, shard_servers
from harness.programs import wait_for
from tests.faults.load import Load
from tests.samples import clustered, names
from tonari import Client, Query
from tonari_builder import build
from tonari_builder.rollback import rollback
from tonari_index import Index

KEYS = names(80)
# More exact queries than the client puts in one call, so a batch spans calls.
BATCH = [Query(key, topn=3, exact=True) for key in KEYS]
# Two of one shape, between which a mixed answer would raise no error, and one of another.
MODELS = [
    {"source": clustered(300, 8, seed=1), "keys": names(300)},
    {"source": clustered(300, 8, seed=2), "keys": names(300)},
    {"source": clustered(200, 12, seed=3), "keys": names(200), "aliases": {"first": "k0"}},
]


def run(folder, rng, full):
    swaps, shards, workers = (20, 3, 2) if full else (5, 2, 1)
    path, model_of, seen = folder / "served", {}, set()
    for number, model in enumerate(MODELS):
        build(index_dir=folder / str(number), **model)
    plain = [Index.open(folder / str(number)) for number in range(len(MODELS))]

    def expected(version):
        seen.add(version)
        return plain[wait_for(lambda: model_of.get(version))[0]]

    def single(client, **options):
        result = client.most_similar(key := rng.choice(KEYS), **options)
        assert result == expected(result.version).most_similar(key, **options), "a mixed answer"

    def batch(client):
        results = client.most_similar_batch(BATCH)
        assert len({it.version for it in results}) == 1, "a batch mixed versions"
        assert results == expected(results[0].version).most_similar_batch(BATCH), "mixed answers"

    def publish(count):
        number = count % len(MODELS)
        version = build(index_dir=path, shards=shards, **MODELS[number], force=True).version
        model_of[version] = [number]
        return version

    publish(0)
    with (
        shard_servers(path, [0, *range(shards)] if full else range(shards)) as servers,
        route(servers[: 1 - shards], *servers[1 - shards :], "--workers", workers) as router,
        Client(router.address) as client,
    ):
        calls = (partial(it, client) for it in (single, partial(single, diversity=0.5), batch))
        with Load(*calls, pause=0.01) as load:
            for count in range(1, swaps + 1):
                seen.clear()
                version = publish(count) if count % 4 else rollback(path)
                wait_for(lambda wanted=version: wanted in seen or load.failures)
    yield f"{swaps} swaps of {shards} shards, {len(load.seconds):,} calls"
    yield f"{len(load.failures)} failed or mixed versions"
    load.assert_no_failure()
