"""Backups that lie in a bucket, and backups of an index that does."""

import multiprocessing
import os
from itertools import count

import pytest
from typer.testing import CliRunner

from harness.s3_server import SECRET
from tests.buckets.models import ROWS, build_model, fresh_page, page, strays, true_page
from tests.builder.backups.contents import held_by
from tests.samples import clustered, names
from tonari import DamagedIndexError, TonariError, UnknownIndexError
from tonari_builder import BuildError, backup, build, compact, restore
from tonari_builder.backups.folder import backup_at
from tonari_builder.backups.restoring import verify_backup
from tonari_builder.rollback import rollback
from tonari_cli.main import app
from tonari_index import Index
from tonari_index.storage.faults import BucketError

# One process imports everything, and each that is to be killed is forked from it.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([__name__])


def live_shop(place, sets, **options):
    for seed in (1, 2):
        build_model(place, seed, live=True, sets=sets, **options)
    with Index.open(place, sets=sets) as index:
        index.replace_set("seen", ["k9", "k3"])
        index.upsert(["new"], clustered(1, 8, 5), [{"note": "hat"}])
        index.delete(["k7"])
    return place


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def killed_at(s3, step, function, *arguments, **options):
    """Kills a process as it asks for its change of that number, and says whether it got so far."""
    child = FORKS.Process(target=_call, args=(dict(os.environ), function, arguments, options))
    changes = count()

    def before(method, path):
        if method in ("PUT", "POST", "DELETE") and next(changes) >= step:
            child.kill()
            raise ConnectionError

    s3.proxy.before = before
    child.start()
    child.join()
    s3.proxy.before = None
    assert child.exitcode in (0, -9)
    return child.exitcode != 0


def _call(variables, function, arguments, options):
    os.environ.update(variables)
    function(*arguments, **options)


def test_a_forgotten_user_leaves_a_backup_in_a_bucket(s3, bucket, redis_url):
    shop, saved, again = (f"{bucket}/{it}" for it in ("shop", "saved", "again"))
    users = {"users": clustered(2, 4), "user_keys": ["ann-1", "bob-2"]}
    build(clustered(20, 4), shop, keys=names(20), metric="dot", **users)
    # With no store, nobody can have been forgotten.
    assert len(Index.open(shop).most_similar(user="ann-1")) == 10
    (index := Index.open(shop, sets=redis_url)).record("bob-2", "k1")
    backup(shop, saved, sets=redis_url)
    index.forget("ann-1")
    backup(shop, saved, sets=redis_url)
    place = backup_at(saved)
    data = b"".join(part for name in place.names() for part in place.read(name))
    assert (b"ann-1" in data, b"bob-2" in data) == (False, True)
    with pytest.raises(TonariError, match="needs --sets"):
        restore(saved, again)
    restore(saved, again, sets=redis_url)
    assert Index.open(again, sets=redis_url).get_history("bob-2") == ["k1"]
    for it in (shop, again):
        with pytest.raises(TonariError, match="--sets"):
            Index.open(it).most_similar(user="ann-1" if it == shop else "bob-2")


def test_from_a_bucket_to_a_bucket_and_to_a_disk(s3, bucket, redis_url, tmp_path):
    shop, saved = live_shop(f"{bucket}/shop", redis_url, shards=2), f"{bucket}/saved"
    held = held_by(shop, redis_url)
    run("backup", shop, saved, "--sets", redis_url, "--cache", tmp_path / "a")
    assert f"in {saved} is whole" in run("verify", saved)
    run(
        "restore", saved, again := f"{bucket}/again", "--sets", redis_url, "--cache", tmp_path / "b"
    )
    restore(saved, tmp_path / "local")
    assert "is whole" in run("verify", again, "--sets", redis_url)
    assert held_by(again, redis_url) == held_by(tmp_path / "local") == held
    assert strays(s3, again) == []
    with Index.open(again, sets=redis_url) as index:
        index.delete(["k8"])
        index.delete_set("seen")
    rollback(again, redis_url)
    assert Index.open(again, sets=redis_url).info().version.startswith("1-")
    assert held_by(shop, redis_url) == held
    files = [it for it in s3.download(bucket, tmp_path / "all").rglob("*") if it.is_file()]
    assert not [it for it in files for word in (SECRET, "hush") if word.encode() in it.read_bytes()]


def test_a_backup_may_be_copied_between_a_disk_and_a_bucket(s3, bucket, tmp_path):
    build_model(shop := f"{bucket}/shop", 1)
    backup(shop, tmp_path / "saved")
    restore(s3.upload(tmp_path / "saved", f"{bucket}/saved"), f"{bucket}/again")
    assert fresh_page(f"{bucket}/again") == true_page(1)
    build_model(shop, 2)
    backup(shop, f"{bucket}/saved")
    restore(s3.download(f"{bucket}/saved", tmp_path / "copy"), tmp_path / "again")
    assert page(Index.open(tmp_path / "again")) == true_page(2)


def test_again_it_sends_only_what_is_new_or_damaged(s3, bucket, tmp_path):
    # Its vectors go in several parts.
    build(
        clustered(20_000, 128), shop := tmp_path / "shop", keys=names(20_000), live=True, recall=1
    )
    first = backup(shop, bucket)
    with Index.open(shop) as index:
        index.delete(["k1"])
    s3.proxy.reset()
    backup(shop, bucket)
    assert s3.proxy.uploaded < first.size / 100
    largest = max(objects := s3.objects(bucket), key=objects.get)
    s3.store(bucket).put(largest, bytes(objects[largest] - 1))
    for use in (verify_backup, lambda it: restore(it, tmp_path / "again")):
        with pytest.raises(DamagedIndexError, match=f"{largest} differs"):
            use(bucket)
    assert backup(shop, bucket).copied > objects[largest]
    assert verify_backup(bucket).position == 1


def test_a_backup_killed_at_any_step_leaves_a_whole_one(s3, bucket, tmp_path):
    build_model(shop := tmp_path / "shop", 1)
    backup(shop, tmp_path / "first")
    build_model(shop, 2, keep=1)
    found = []
    for step in count():
        saved = s3.upload(tmp_path / "first", f"{bucket}/{step}")
        was_killed = killed_at(s3, step, backup, shop, saved)
        restore(saved, tmp_path / str(step))
        found.append([true_page(1), true_page(2)].index(page(Index.open(tmp_path / str(step)))))
        assert backup(shop, saved).size == pytest.approx(sum(s3.objects(saved).values()), abs=2)
        if not was_killed:
            break
    # Some were killed before the new one took effect, and one while it cleared up.
    assert found == sorted(found)
    assert found.count(0) >= 3
    assert found.count(1) >= 2


@pytest.mark.parametrize("stage", ["Copying the key sets and changes", "Copying the files"])
def test_of_two_backups_at_once_one_is_refused(bucket, tmp_path, stage):
    shop = live_shop(tmp_path / "shop", None)
    backup(shop, bucket)
    rivals = []

    def rival(now, *_):
        if now == stage and not rivals:
            with Index.open(shop) as index:
                index.replace_set("seen", ["k1"])
            rivals.append(backup(shop, bucket))

    with pytest.raises(BuildError, match="Another backup has written"):
        backup(shop, bucket, progress=rival)
    restore(bucket, tmp_path / "again")
    assert held_by(tmp_path / "again") == held_by(shop)


def test_another_machine_may_compact_the_index_meanwhile(bucket, tmp_path):
    sets = tmp_path / "sets.sqlite"
    shop, stages = live_shop(f"{bucket}/shop", sets), set()

    def meanwhile(stage, *_):
        if stage not in stages:
            stages.add(stage)
            with Index.open(shop, sets=sets) as index:
                index.delete([f"k{len(stages)}"])
            compact(shop, sets=sets)

    backup(shop, f"{bucket}/saved", sets=sets, cache=tmp_path / "other", progress=meanwhile)
    restore(f"{bucket}/saved", tmp_path / "again")
    expected = [it for it in names(ROWS) if it not in ("k7", "k1")]
    assert Index.open(tmp_path / "again").list_keys() == [*expected, "new"]


def test_a_damaged_cache_does_not_reach_a_backup(bucket, cache, tmp_path):
    build_model(shop := f"{bucket}/shop", 1)
    [file] = cache.glob("*/versions/*/vectors.npy")
    file.write_bytes(bytes(file.stat().st_size))
    backup(shop, tmp_path / "saved")
    restore(tmp_path / "saved", tmp_path / "again")
    assert page(Index.open(tmp_path / "again")) == true_page(1)


def test_a_killed_restore_is_no_index_and_the_next_clears_up(s3, bucket, tmp_path, redis_url):
    import redis

    shop, store = live_shop(tmp_path / "shop", None), redis.Redis.from_url(redis_url)
    backup(shop, saved := tmp_path / "saved")
    restore(saved, f"{bucket}/whole", sets=redis_url)
    keys_of_one, again = store.dbsize(), f"{bucket}/again"
    assert killed_at(s3, 8, restore, saved, again, sets=redis_url)
    assert store.dbsize() > keys_of_one
    with pytest.raises(UnknownIndexError):
        Index.open(again, sets=redis_url)
    restore(saved, again, sets=redis_url)
    assert store.dbsize() == 2 * keys_of_one
    assert held_by(again, redis_url) == held_by(shop)
    assert strays(s3, again) == []


def test_of_two_restores_at_once_one_is_refused(s3, bucket, tmp_path):
    shop, sets, rivals = live_shop(tmp_path / "shop", None), tmp_path / "sets.sqlite", []
    backup(shop, saved := tmp_path / "saved")

    def rival(stage, *_):
        if stage.startswith("Loading"):
            rivals.append(restore(saved, bucket, sets=sets, cache=tmp_path / "other"))

    with pytest.raises(BuildError, match="so this one is refused"):
        restore(saved, bucket, sets=sets, progress=rival)
    assert held_by(bucket, sets) == held_by(shop)
    assert strays(s3, bucket) == []


def test_refusals_name_their_cause_and_change_nothing(s3, bucket, tmp_path, monkeypatch):
    shop, other, saved = live_shop(tmp_path / "shop", None), f"{bucket}/other", f"{bucket}/saved"
    build_model(other, 1)
    backup(shop, saved)
    before = s3.objects(bucket)
    for function, arguments, cause in (
        (backup, (other, saved), "holds the backup of another index"),
        (backup, (shop, other), "is not a backup, and holds"),
        (backup, (f"{bucket}/none", f"{bucket}/new"), "holds no index"),
        (backup, (shop, "s3://absent/saved"), "there is no bucket absent"),
        (restore, ("s3://absent/saved", tmp_path / "new"), "there is no bucket absent"),
        (restore, (other, tmp_path / "new"), "holds no backup"),
        (restore, (saved, other), "already holds an index"),
        (restore, (saved, f"{bucket}/new"), "needs --sets"),
    ):
        with pytest.raises(TonariError, match=cause):
            function(*arguments)
    for name, value in s3.reader_env.items():
        monkeypatch.setenv(name, value)
    backup(other, tmp_path / "read-only")
    with pytest.raises(BucketError, match="access is denied"):
        backup(shop, saved)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    with pytest.raises(BucketError, match="credentials were refused"):
        run("verify", saved)
    assert s3.objects(bucket) == before
