"""Builds that are killed, that fill the disk, and that run at once."""

import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager

import numpy as np

from tests.faults.load import Load
from tests.samples import build_approximate, clustered, names
from tonari_builder import BuildError, build
from tonari_index import Index

ROWS, DIMENSIONS, PAGE = 1_200, 16, 4_096
REFUSED = 3
FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}

# Builds are forked from a process that has only imported, so a kill never lands among imports.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["pytest", "tonari_builder", __name__])


def _build(path, model, started, approximate=False, most_bytes=None, last_event=None):
    vectors, events = clustered(ROWS, DIMENSIONS, model), itertools.count()
    if most_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    def die_on_time(event, _):
        if event in FILE_EVENTS and next(events) == last_event:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(die_on_time)
    started.wait(60)
    try:
        builder = build_approximate if approximate else build
        builder(vectors, path, keys=_keys(model), recall=0.8, precompute=3, keep=2)
    except BuildError as error:
        causes = ("Another build", "No space left", "File too large", "disk is full")
        os._exit(REFUSED if any(it in str(error) for it in causes) else print(error) or 1)


def _keys(model):
    return [f"{model}:{key}" for key in names(ROWS)]


def _model_in(path):
    """Which model the directory holds, once every part of it is known to be that one's."""
    index = Index.open(path)
    model = int(index.list_keys(0, 1)[0].partition(":")[0])
    keys, vectors = _keys(model), clustered(ROWS, DIMENSIONS, model)
    assert index.list_keys() == keys, "mixed keys"
    np.testing.assert_allclose(index.get_vectors(keys), vectors, atol=1e-4)
    for key, score in index.most_similar(keys[-1], topn=2):
        assert abs(score - index.similarity(key, keys[-1])) < 1e-5, "a mixed table"
    return model


def _start(path, *models, **options):
    started = _FORKS.Barrier(len(models) + 1)
    builds = [
        _FORKS.Process(target=_build, args=(path, it, started), kwargs=options) for it in models
    ]
    for process in builds:
        process.start()
    started.wait(60)
    return builds


def _attempt(path, kill_after=None, **options):
    """Returns the build's exit status, and whether its model was published."""
    old = _model_in(path)
    [process] = _start(path, old + 1, **options)
    process.join(120 if kill_after is None else kill_after)
    process.kill()
    process.join()
    now, status = _model_in(path), process.exitcode
    allowed = {0: [old + 1], REFUSED: [old], -signal.SIGKILL: [old, old + 1]}.get(status, [])
    assert now in allowed, f"status {status} left model {now} after {old}, with {options}"
    if status != -signal.SIGKILL:
        kept = sorted((path / "CURRENT").read_text().split())
        assert sorted(it.name for it in (path / "versions").iterdir()) == kept, "leavings"
    return status, now != old


def _fresh(path):
    build(clustered(ROWS, DIMENSIONS, 0), path, keys=_keys(0))
    return path


def _killed(path, rng, count, approximate):
    _attempt(path, approximate=approximate)
    start = time.monotonic()
    _attempt(path, approximate=approximate)
    longest, outcomes = time.monotonic() - start, Counter()
    while outcomes.total() < count:
        status, published = _attempt(path, rng.uniform(0, longest), approximate=approximate)
        if status:
            outcomes[published] += 1
    return outcomes


@contextmanager
def _small_disk(path):
    path.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", path]
    mounted = shutil.which("mount") and not subprocess.run(command, capture_output=True).returncode
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", path], check=True)


def _with_free_bytes(disk, free, **options):
    with (disk / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(disk).free - free)
    try:
        return _attempt(disk / "index", **options)[0]
    finally:
        (disk / "ballast").unlink()


def _until_it_fits(attempt, step):
    refusals = next(at for at in range(1_000) if attempt(at * step) == 0)
    assert refusals, "no build ran out of room"
    return refusals


def run(folder, rng, full):
    path = _fresh(folder / "index")
    outcomes = _killed(path, rng, 190 if full else 10, approximate=False)
    if full:
        outcomes += _killed(path, rng, 10, approximate=True)
    yield (
        f"{outcomes.total()} builds killed at random: {outcomes[False]} left the old version, "
        f"{outcomes[True]} the new one, all whole"
    )
    steps = itertools.count(0, 1 if full else 9)
    last = next(at for at in steps if _attempt(path, last_event=at)[0] == 0)
    assert last > 20, last
    yield f"killed before each of a build's {last} file operations: always whole"

    refusals = _until_it_fits(lambda it: _attempt(path, most_bytes=it)[0], PAGE if full else 20_000)
    yield f"{refusals} limits on file size: each refused, with the old version whole"
    if full:
        with _small_disk(disk := folder / "disk") as mounted:
            if mounted:
                _fresh(disk / "index")
                refusals = _until_it_fits(lambda free: _with_free_bytes(disk, free), PAGE)
                yield f"a full disk at each of {refusals} pages of a build: the same"
            else:
                yield "no real full disk: this user may not mount one"

    statuses = Counter()
    with Load(lambda: _model_in(path)) as reader:
        for _ in range(30 if full else 3):
            models = rng.sample(range(10**6), 2)
            builds = _start(path, *models)
            for process in builds:
                process.join()
            ended = dict(zip(models, (it.exitcode for it in builds), strict=True))
            assert set(ended.values()) <= {0, REFUSED}, ended
            assert ended.get(_model_in(path)) == 0, ended
            statuses.update(ended.values())
    reader.assert_no_failure()
    yield (
        f"{statuses.total() // 2} pairs of builds at once: {statuses[REFUSED]} builds refused, "
        f"and {len(reader.seconds)} opens meanwhile all whole"
    )
    assert statuses[REFUSED] or not full, "no two builds met"
