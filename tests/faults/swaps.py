"""Swaps and rollbacks under steady load, with two workers."""

import time
from functools import partial

from harness import probes
from harness.programs import Server, wait_for
from tests.faults.indexes import republish
from tests.faults.load import Load
from tests.samples import build_uncalibrated, clustered, names
from tonari import Client, Query
from tonari_builder import build
from tonari_builder.rollback import rollback
from tonari_index import Index

KEYS = names(80)
# More exact queries than the client puts in one call, so a batch spans calls, and workers.
BATCH = [Query(key, exact=True) for key in KEYS]
WARMING_SWAPS = 20


def run(folder, rng, full, transport):
    swaps, shape, grace = (2_000, (20_000, 64), 3) if full else (6, (1_500, 16), 60)
    keys, path = names(shape[0]), folder / "served"
    build_uncalibrated(clustered(*shape, seed=1), folder / "0", keys=keys, recall=0.8)
    build(clustered(*shape, seed=2), folder / "1", keys=keys, recall=1)
    models = [Index.open(folder / name) for name in "01"]
    singles = [{key: model.most_similar(key) for key in KEYS} for model in models]
    batches = [model.most_similar_batch(BATCH) for model in models]
    seen, delays, levels = set(), [], []

    def model_of(version):
        # Version 1 is the first model's, and they take turns.
        seen.add(version)
        return (int(version.partition("-")[0]) + 1) % 2

    def single(client):
        result = client.most_similar(key := rng.choice(KEYS))
        assert result == singles[model_of(result.version)][key], "an answer of another version"

    def batch(client):
        results = client.most_similar_batch(BATCH)
        assert len({it.version for it in results}) == 1, "a batch mixed versions"
        assert results == batches[model_of(results[0].version)], "answers of another version"

    def swap(count):
        if count % 5:
            republish(folder / str(1 - model_of(client.info().version)), path, notes=[str(count)])
        else:
            rollback(path)
        start = time.monotonic()
        wait_for(lambda: probes.metric(server, "tonari_swaps_total") == 2 * count)
        delays.append(time.monotonic() - start)

    def level():
        wait_for(lambda: all(len(probes.mapped_versions(pid)) == 1 for pid in pids))
        levels.append([(probes.megabytes(pid), probes.open_files(pid)) for pid in pids])

    republish(folder / "0", path)
    options = "--workers", 2, "--grace", grace, *probes.METRICS
    with Server(path, *options, transport=transport) as server, Client(server.address) as client:
        pids = probes.workers(server)
        with Load(*(partial(it, client) for it in (single, single, batch)), pause=0.01) as load:
            for count in range(1, swaps + 1):
                swap(count)
                if full and count in (WARMING_SWAPS, swaps):
                    level()
        yield f"{swaps} swaps, {len(load.seconds):,} calls, {len(load.failures)} failed or mixed"
        load.assert_no_failure()
        assert len(seen) > swaps / 2, f"only {len(seen)} versions answered"
        assert probes.workers(server) == pids, server.log
    assert len(list((path / "versions").iterdir())) <= 3, "old versions were not pruned"
    if full:
        yield f"the slowest swap reached both workers in {max(delays):.2f} s"
        assert max(delays) < 2
        for (early, early_files), (late, late_files) in zip(*levels, strict=True):
            yield (
                f"a worker after {WARMING_SWAPS} and {swaps} swaps: {early:.0f} and {late:.0f} MB, "
                f"{early_files} and {late_files} open files"
            )
            assert late < 1.1 * early
            # The watcher may have the pointer open, and the client a spare connection.
            assert late_files <= early_files + 2
