"""Builds on a Dask cluster that loses a worker, and then its scheduler."""

import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.dask_cluster import Cluster
from harness.programs import TONARI, wait_for
from tests.builder.sharding.sources import assert_same_index, untidy, write_parts
from tonari_builder import BuildError, build
from tonari_cluster.executors import executor
from tonari_index import Index
from tonari_index.index import verify

STAGES = ["Splitting", "Gathering", "Building shards"]
SHARDS = 4


def run(folder, rng, full):
    keys, vectors = untidy(*((24_000, 100) if full else (400, 8)))
    parts, path = write_parts(folder / "parts", keys, vectors, 6), folder / "index"
    build(parts, folder / "plain", drop_invalid=True, recall=1)
    with Cluster() as cluster:
        cluster.add_workers([])
        stages = STAGES if full else [rng.choice(STAGES)]
        cluster.add_workers(*([] for _ in stages))
        version = _lose_workers(cluster, parts, path, stages, 2 * rng.random() if full else 0)
        assert verify(path)[0] == version
        assert_same_index(Index.open(path), Index.open(folder / "plain"))
        yield f"a worker killed in {', '.join(stages)}: the index verifies, with the right answers"
        files = sorted(path.rglob("*"))
        assert not [it for it in files if it.name.startswith(("work-", "tmp"))]
        _send_unknown_code(cluster)
        message = _lose_scheduler(cluster, parts, path)
    assert message == (
        f"Error: Lost the Dask scheduler at {cluster.address}. Nothing was published, and any "
        f"earlier version is as it was. Restart the cluster, and run this again."
    ), message
    assert verify(path)[0] == version
    assert sorted(path.rglob("*")) == files
    yield f"the scheduler killed: the earlier version verifies. {message}"


def _lose_workers(cluster, parts, path, stages, seconds_of_training):
    doomed, kills = dict(zip(stages, list(cluster.workers), strict=False)), []

    def kill(address, seconds):
        process = cluster.workers.pop(address)
        try:
            wait_for(lambda: cluster.is_busy(address))
            if seconds:
                process.send_signal(signal.SIGCONT)
                time.sleep(seconds)
        finally:
            process.kill()

    def progress(stage, done, total):
        if stage in doomed:
            # Paused first, so that it certainly dies with a task in its hands.
            cluster.workers[address := doomed.pop(stage)].send_signal(signal.SIGSTOP)
            kills.append(killer.submit(kill, address, seconds_of_training * (stage == STAGES[-1])))

    with ThreadPoolExecutor() as killer:
        options = {"shards": SHARDS, "scheduler": cluster.address, "drop_invalid": True}
        info = build(parts, path, progress=progress, **options)
    assert len([it.result() for it in kills]) == len(stages)
    return info.version


def _send_unknown_code(cluster):
    """The cluster cannot import the tests, as one without Tonari cannot import its tasks."""
    with (
        pytest.raises(BuildError, match="Install the same Tonari there"),
        executor(cluster.address) as pool,
    ):
        pool.submit(untidy, 100, 4).result()


def _lose_scheduler(cluster, parts, path):
    ((address, worker),) = cluster.workers.items()
    worker.send_signal(signal.SIGSTOP)
    command = [*TONARI, "build", parts, path, "--drop-invalid", "--shards", str(SHARDS)]
    command += ["--scheduler", cluster.address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as building:
        try:
            wait_for(lambda: cluster.is_busy(address))
            cluster.kill_scheduler()
            _, errors = building.communicate(timeout=120)
        finally:
            building.kill()
    assert building.returncode == 1
    return "\n".join(line for line in errors.splitlines() if not line.endswith("..."))
