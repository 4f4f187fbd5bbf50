"""An index directory in a bucket: publishing, the cache, and builds that race or are killed."""

import itertools
import multiprocessing
import os
import pickle
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import xxhash

from harness import programs
from harness.programs import refusal, tonari, wait_for
from harness.s3_server import KEY_ID, SECRET
from tests.buckets.models import (
    ROWS,
    build_in_child,
    build_model,
    cached,
    fresh_page,
    object_of,
    page,
    pointer,
    strays,
    true_page,
    vectors,
)
from tests.samples import names
from tonari import (
    DamagedIndexError,
    NewerFormatError,
    SetStoreError,
    SettingsError,
    UnknownIndexError,
)
from tonari_builder import BuildError, compact
from tonari_builder.live import handover
from tonari_builder.rollback import rollback
from tonari_index import BucketError, Index
from tonari_index.index import verify
from tonari_index.storage.bucket import Bucket


def test_the_commands_take_an_address(s3, bucket, tmp_path, cache):
    np.save(tmp_path / "model.npy", vectors(2))
    (tmp_path / "keys.txt").write_text("\n".join(names(ROWS)))
    first, own = build_model(bucket, 1), ["--cache", tmp_path / "own"]
    commands = [
        ["build", tmp_path / "model.npy", bucket, "--keys", tmp_path / "keys.txt"],
        ["validate", bucket, "--queries", 5],
        ["rollback", bucket],
        ["verify", bucket],
    ]
    for command in commands:
        assert (done := tonari(*command, *own)).returncode == 0, done.stderr
    assert f"Version {first} of {bucket} is whole" in done.stdout
    assert cached(cache) == [first]
    # A rollback reads the objects, and keeps no copy of them.
    assert [it.partition("-")[0] for it in cached(tmp_path / "own")] == ["2"]
    assert "no bucket missing" in refusal("info", "s3://missing/shop")
    stored = [it.read_bytes() for it in tmp_path.rglob("*") if it.is_file()]
    stored += [bytes(s3.store(bucket).get(it).bytes()) for it in s3.objects(bucket)]
    assert not any(secret.encode() in it for it in stored for secret in (KEY_ID, SECRET))


def test_old_versions_leave_the_bucket_and_the_cache(s3, bucket, cache, tmp_path):
    versions = []
    for seed in range(4):
        versions.append(build_model(bucket, seed, keep=2))
        assert page(Index.open(bucket, cache=tmp_path / "reader")) == true_page(seed)
        assert cached(cache) == cached(tmp_path / "reader") == versions[-2:]
        assert not strays(s3, bucket)
    assert rollback(bucket, cache=tmp_path / "other") == versions[2]
    assert fresh_page(bucket) == true_page(2)
    with pytest.raises(BuildError, match=f"{bucket} holds no earlier version"):
        rollback(bucket)
    build_model(bucket, 4, keep=1)
    assert not strays(s3, bucket)


def test_a_reader_fetches_only_what_it_lacks(s3, bucket, tmp_path):
    build_model(bucket, 1)
    Index.open(bucket, cache=tmp_path / "reader")
    version = build_model(bucket, 2)
    s3.proxy.reset()
    for _ in range(2):
        assert page(Index.open(bucket, cache=tmp_path / "reader")) == true_page(2)
    fetched = [path[path.index("files/") :] for _, path in s3.proxy.requests if "files/" in path]
    assert fetched.count(object_of(s3, bucket, version, "vectors.npy")) == 1
    assert object_of(s3, bucket, version, "keys.text.npy") not in fetched


def test_a_reader_starts_again_if_its_version_goes_meanwhile(s3, bucket, tmp_path):
    going = object_of(s3, bucket, build_model(bucket, 1), "vectors.npy")

    def replace_it(_, path):
        if path.endswith(going):
            s3.proxy.before = None
            build_model(bucket, 2, keep=1)

    s3.proxy.before = replace_it
    assert page(Index.open(bucket, cache=tmp_path / "reader")) == true_page(2)


def test_an_index_follows_pickles_and_opens_from_its_cache(s3, bucket, tmp_path):
    build_model(bucket, 1)
    pinned = pickle.dumps(Index.open(bucket, cache=tmp_path / "reader"))
    following = Index.open(bucket, cache=tmp_path / "reader", follow=True)
    build_model(bucket, 2)
    wait_for(lambda: page(following) == true_page(2))
    assert page(pickle.loads(pinned)) == true_page(1)
    Index.open(bucket, cache=tmp_path / "reader")
    with s3.away():
        with pytest.warns(RuntimeWarning, match="opened from the cache.*out of reach"):
            assert page(Index.open(bucket, cache=tmp_path / "reader")) == true_page(2)
        assert page(following) == true_page(2)


def test_a_forked_child_follows_too(bucket, tmp_path):
    build_model(bucket, 1)
    index = Index.open(bucket, cache=tmp_path / "reader", follow=True)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: wait_for(lambda: page(index) == true_page(2))
    )
    child.start()
    build_model(bucket, 2)
    child.join(90)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("harm", "fault"),
    [
        (lambda data: data[:-1], "has 9,727 bytes, not the 9,728"),
        (lambda data: b"", "has 0 bytes"),
        (lambda data: data + b"0", "checksum differs"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum differs"),
        (lambda data: None, "is missing"),
    ],
)
def test_a_damaged_object_is_named_and_a_build_cures_it(s3, bucket, tmp_path, harm, fault):
    name, store = object_of(s3, bucket, build_model(bucket, 1), "vectors.npy"), s3.store(bucket)
    harmed = harm(bytes(store.get(name).bytes()))
    store.delete(name) if harmed is None else store.put(name, harmed)
    # The builder's cache has a good copy, which must not pass for the object.
    for use in (lambda: verify(bucket), lambda: Index.open(bucket, cache=tmp_path / "reader")):
        with pytest.raises(DamagedIndexError, match=f"{name}, which is vectors.npy .*{fault}"):
            use()
    assert not list((tmp_path / "reader").rglob("vectors.npy"))
    build_model(bucket, 1)
    assert fresh_page(bucket) == true_page(1)


def test_a_rollback_checks_the_objects_and_not_its_own_copies(s3, bucket):
    first, second = build_model(bucket, 1), build_model(bucket, 2)
    s3.store(bucket).put(object_of(s3, bucket, first, "vectors.npy"), b"short")
    with pytest.raises(DamagedIndexError, match=r"Cannot roll back.*has 5 bytes"):
        rollback(bucket)
    assert pointer(s3, bucket)["history"] == [second, first]


@pytest.mark.parametrize("file", ["vectors.npy", "manifest.json"])
def test_a_damaged_copy_is_fetched_again(bucket, cache, file):
    build_model(bucket, 1)
    [path] = cache.rglob(file)
    path.write_bytes((whole := path.read_bytes())[:-1] + bytes([whole[-1] ^ 1]))
    assert page(Index.open(bucket)) == true_page(1)
    assert path.read_bytes() == whole


def test_a_full_cache_gives_up_old_versions_and_then_says_so(bucket, tmp_path, monkeypatch):
    reader, versions = tmp_path / "reader", []
    for seed in range(3):
        versions.append(build_model(bucket, seed, keep=4))
        Index.open(bucket, cache=reader)
    build_model(bucket, 3, keep=4)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
        with pytest.raises(SettingsError, match=f"cache {reader} is too full .* --cache"):
            Index.open(bucket, cache=reader)
    assert cached(reader)[0] == versions[2]
    limited = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh"]
    assert "is full (File too large)" in _refusal_under(limited, "info", bucket, "--cache", reader)
    assert page(Index.open(bucket, cache=reader)) == true_page(3)
    (tmp_path / "file").touch()
    with pytest.raises(SettingsError, match=r"cannot be written to \(Not a directory"):
        Index.open(bucket, cache=tmp_path / "file")


def _refusal_under(wrapper, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "TONARI", [*wrapper, *programs.TONARI])
        return refusal(*arguments)


def test_a_wrong_place_is_refused_before_the_work(s3, bucket, tmp_path, monkeypatch):
    def unwanted(*_):
        pytest.fail("It has begun to build.")

    with pytest.raises(UnknownIndexError, match=f"{bucket} holds no index"):
        Index.open(bucket)
    s3.store(bucket).put("photos/cat.jpg", b"1")
    with pytest.raises(BuildError, match="is not an index, and holds 'photos'"):
        build_model(bucket, 1, progress=unwanted)
    with pytest.raises(SetStoreError, match="needs --sets"):
        build_model(f"{bucket}/live", 1, live=True, progress=unwanted)
    with monkeypatch.context() as patch:
        write = Bucket.write
        patch.setattr(Bucket, "write", lambda self, name, data, _: write(self, name, data))
        with pytest.raises(BuildError, match="ignores conditional writes"):
            build_model(f"{bucket}/new", 1, progress=unwanted)
    for name, value in s3.reader_env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BucketError, match="access is denied"):
        build_model(f"{bucket}/new", 1, progress=unwanted)
    assert list(s3.objects(bucket)) == ["photos/cat.jpg"]


@pytest.mark.parametrize("name", ["work/1/notes.txt", "files/1/notes.txt"])
def test_a_build_deletes_none_of_the_users_own_objects(s3, bucket, name):
    s3.store(bucket).put(name, b"mine")
    with pytest.raises(BuildError, match="is not an index"):
        build_model(bucket, 1)
    build_model(shop := f"{bucket}/shop", 1)
    s3.store(shop).put(name, b"mine")
    build_model(shop, 2)
    assert {name, f"shop/{name}"} <= set(s3.objects(bucket))


def test_a_pointer_that_cannot_be_read_is_never_built_over(s3, bucket, tmp_path):
    build_model(bucket, 1)
    build_model(tmp_path / "disk", 1)
    whole = bytes(s3.store(bucket).get("CURRENT").bytes())
    newer = b'{"format_version": 2}'
    for data, error, fault in [
        (whole[: len(whole) // 2], DamagedIndexError, "CURRENT is damaged"),
        (newer + b"\n" + xxhash.xxh3_64_hexdigest(newer).encode(), NewerFormatError, "Upgrade"),
        ((tmp_path / "disk/CURRENT").read_bytes(), UnknownIndexError, "tonari restore"),
    ]:
        s3.store(bucket).put("CURRENT", data)
        for use in (Index.open, lambda it: build_model(it, 2)):
            with pytest.raises(error, match=fault):
                use(bucket)


def test_an_index_made_anew_owes_nothing_to_the_cache(s3, bucket, tmp_path):
    sets = tmp_path / "sets.sqlite"
    build_model(bucket, 1, live=True, sets=sets)
    Index.open(bucket, sets=sets).replace_set("seen", ["k1"])
    s3.store(bucket).delete(list(s3.objects(bucket)))
    with pytest.raises(UnknownIndexError):
        Index.open(bucket, sets=sets)
    build_model(bucket, 2, sets=sets)
    index = Index.open(bucket, sets=sets)
    assert (page(index), index.info().live, index.list_sets()) == (true_page(2), False, {})


@pytest.mark.parametrize("is_first", [True, False])
def test_of_two_builds_that_race_one_is_refused(s3, bucket, tmp_path, is_first):
    if not is_first:
        build_model(bucket, 0)
    both, arrivals = threading.Barrier(2), itertools.count()

    def meet_at_the_pointer(method, path):
        if method == "PUT" and path.endswith("CURRENT") and next(arrivals) < 2:
            both.wait(60)

    s3.proxy.before = meet_at_the_pointer
    with ThreadPoolExecutor(2) as pool:
        builds = {
            it: pool.submit(build_model, bucket, it, cache=tmp_path / str(it)) for it in (1, 2)
        }
    [winner] = [seed for seed, it in builds.items() if not it.exception()]
    with pytest.raises(BuildError, match="Another build or a rollback has changed"):
        builds[3 - winner].result()
    assert fresh_page(bucket) == true_page(winner)
    assert len(pointer(s3, bucket)["history"]) == 2 - is_first
    assert not strays(s3, bucket)


def test_a_slow_collector_takes_nothing_from_later_builds(s3, bucket, tmp_path):
    """The later ones have the very contents that it is about to delete."""
    build_model(bucket, 1)
    deletions = itertools.count()

    def hold_up(method, _):
        # The first is of the trial write.
        if method in ("POST", "DELETE") and next(deletions) == 1:
            build_model(bucket, 1, keep=1, cache=tmp_path / "other")

    s3.proxy.before = hold_up
    build_model(bucket, 2, keep=1)
    assert fresh_page(bucket) == true_page(1)
    assert not strays(s3, bucket)


def test_no_build_lands_over_a_rollback(s3, bucket, tmp_path):
    first, _ = build_model(bucket, 1), build_model(bucket, 2)

    def roll_back(method, path):
        if method == "PUT" and path.endswith("CURRENT"):
            s3.proxy.before = None
            rollback(bucket, cache=tmp_path / "other")

    s3.proxy.before = roll_back
    with pytest.raises(BuildError, match="a rollback has changed"):
        build_model(bucket, 3)
    assert pointer(s3, bucket)["history"] == [first]
    assert fresh_page(bucket) == true_page(1)


@pytest.mark.parametrize("is_live", [False, True])
def test_a_build_that_is_killed_at_any_request(s3, bucket, tmp_path, monkeypatch, is_live):
    monkeypatch.setattr(handover, "HANDOVER_SECONDS", 0)
    starter = multiprocessing.get_context("forkserver")
    starter.set_forkserver_preload(["tests.buckets.models"])
    sets = {"sets": tmp_path / "sets.sqlite"} if is_live else {}
    options = sets | {"keep": 1, "live": is_live, "drop_changes": is_live}
    build_model(bucket, serving := 0, **options)
    outcomes = set()
    for step in itertools.count(1):
        given = s3.env, bucket, step, options | {"cache": tmp_path / f"machine-{step}"}
        child, requests = starter.Process(target=build_in_child, args=given), itertools.count(1)

        def kill(*_, child=child, requests=requests, step=step):
            if next(requests) == step:
                os.kill(wait_for(lambda: child.pid), signal.SIGKILL)
                raise ConnectionError

        s3.proxy.before = kill
        child.start()
        child.join(120)
        s3.proxy.before = None
        has_landed = (found := fresh_page(bucket, **sets)) == true_page(step)
        assert has_landed or found == true_page(serving)
        serving = step if has_landed else serving
        if is_live:
            # Another machine can always set the index to take writes again.
            compact(bucket, **sets)
            with Index.open(bucket, **sets) as index:
                index.delete([f"never-{step}"])
        if child.exitcode != -signal.SIGKILL:
            break
        outcomes.add(has_landed)
    assert (child.exitcode, has_landed, outcomes) == (0, True, {False, True})
    build_model(bucket, 0, **options)
    assert not strays(s3, bucket)
