"""Bad input, damage, full disks and kills change nothing, and the message names the cause."""

import itertools
import json
import os
import resource
import shutil
import signal
import sqlite3
import sys
from contextlib import closing, contextmanager
from unittest import mock

import pytest
import xxhash

from tests.builder.backups.contents import STORED, files_in, held_by
from tests.redis_server import RedisServer
from tests.samples import clustered, names
from tonari import (
    DamagedIndexError,
    NewerFormatError,
    SetStoreError,
    SettingsError,
    TonariError,
    UnknownIndexError,
)
from tonari_builder import BuildError, backup, build, compact, restore
from tonari_builder.backups import saving
from tonari_builder.backups.restoring import verify_backup
from tonari_builder.stores import recover
from tonari_index import Index
from tonari_index.format.directory import Directory
from tonari_index.index import verify


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def restate(dest, **fields):
    text = json.dumps(json.loads((dest / "BACKUP").read_text().partition("\n")[0]) | fields)
    (dest / "BACKUP").write_text(f"{text}\n{xxhash.xxh3_64_hexdigest(text.encode())}\n")


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def is_killed(work, step):
    """Does the work in a child, which is killed just before its nth change to a file, if any."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    steps = itertools.count()

    def die_on_time(event, given):
        writes = event == "open" and given[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.remove")) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(die_on_time)
        work()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize("harm", [flip, os.unlink, lambda it: os.truncate(it, 3)])
def test_harm_to_any_file_of_a_backup_is_named_and_then_repaired(tmp_path, shop, redis, harm):
    backup(path := shop(), dest := tmp_path / "backup")
    for name in files_in(dest):
        harm(dest / name)
        with pytest.raises(DamagedIndexError, match=f"is damaged.*{name}"):
            verify_backup(dest)
        with pytest.raises(DamagedIndexError, match=f"is damaged.*{name}"):
            restore(dest, tmp_path / "copy", sets=redis.url)
        assert not (tmp_path / "copy").exists()
        assert not redis.client.keys()
        if name == "BACKUP":
            (dest / name).unlink(missing_ok=True)
        backup(path, dest)
        verify_backup(dest)


def test_places_that_hold_something_else_are_refused(tmp_path, shop):
    path, other, dest = shop(), shop(name="other/shop"), tmp_path / "backup"
    backup(path, dest)
    (notes := tmp_path / "notes").mkdir()
    (notes / "a.txt").write_text("mine")
    before = files_in(notes), files_in(dest), held_by(path)
    for call, first, second, kind, cause in [
        (backup, path, notes, BuildError, "not a backup, and holds 'a.txt'"),
        (backup, path, notes / "a.txt", BuildError, "Not a directory"),
        (backup, path, path, BuildError, "not a backup"),
        (backup, other, dest, BuildError, "the backup of another index"),
        (backup, dest, tmp_path / "new", UnknownIndexError, "holds no index"),
        (backup, path, "hdfs://bucket/shop", SettingsError, "is a URL"),
        (restore, dest, path, BuildError, "already holds an index"),
        (restore, dest, notes, BuildError, "holds 'a.txt'"),
        (restore, dest, notes / "a.txt", BuildError, "is a file"),
        (restore, dest, dest, BuildError, "Name a new or empty folder"),
        (restore, path, tmp_path / "new", UnknownIndexError, "holds no backup"),
        (restore, tmp_path / "absent", tmp_path / "new", UnknownIndexError, "holds no backup"),
    ]:
        with pytest.raises(kind, match=cause):
            call(first, second)
    assert (files_in(notes), files_in(dest), held_by(path)) == before
    assert [it.name for it in notes.iterdir()] == ["a.txt"]
    assert not (tmp_path / "new").exists()


def test_only_one_backup_or_restore_writes_to_a_place_at_a_time(tmp_path, shop):
    path, dest, copy, refused = shop(), tmp_path / "backup", tmp_path / "copy", []
    for call, given in [(backup, (path, dest)), (restore, (dest, copy))]:

        def meanwhile(*_, call=call, given=given):
            with pytest.raises(BuildError, match=r"Another .* is writing"):
                call(*given)
            refused.append(call)

        call(*given, progress=meanwhile)
    assert set(refused) == {backup, restore}
    assert held_by(copy) == held_by(path)


def test_a_newer_format_is_neither_read_nor_replaced(tmp_path, shop):
    backup(path := shop(), dest := tmp_path / "backup")
    restate(dest, format_version=3)
    before = files_in(dest)
    for call in (lambda: backup(path, dest), lambda: restore(dest, tmp_path / "copy")):
        with pytest.raises(NewerFormatError, match=r"has format 3.*Upgrade"):
            call()
    assert files_in(dest) == before
    assert not (tmp_path / "copy").exists()


def test_a_damaged_index_does_not_replace_its_backup(tmp_path, shop):
    backup(path := shop(), dest := tmp_path / "backup")
    before = files_in(dest)
    build(clustered(60, 4, 5), path, keys=names(60), drop_changes=True)
    flip(Directory(path).folder(Directory(path).history()[0]) / "vectors.npy")
    with pytest.raises(DamagedIndexError, match=r"vectors\.npy is damaged"):
        backup(path, dest)
    assert files_in(dest) == before


@pytest.mark.parametrize("harm", [shutil.rmtree, lambda it: flip(it / "vectors.npy")])
def test_an_earlier_version_that_is_not_whole_is_left_out(tmp_path, shop, harm):
    build(clustered(60, 4, 5), path := shop(), keys=names(60), drop_changes=True)
    current, earlier = Directory(path).history()
    harm(Directory(path).folder(earlier))
    [note] = backup(path, tmp_path / "backup").notes
    assert note.startswith(f"The earlier version {earlier} is left out.")
    restore(tmp_path / "backup", tmp_path / "copy")
    assert len(Directory(tmp_path / "copy").history()) == 1
    assert Index.open(tmp_path / "copy").info().version == current


@pytest.mark.parametrize("lost", ["*:keys:seen", "*:expiries:seen", "*:sets", "*:changes:*"])
def test_a_store_that_has_lost_something_does_not_replace_the_backup(tmp_path, shop, redis, lost):
    backup(path := shop(redis.url), dest := tmp_path / "backup", sets=redis.url)
    before = files_in(dest)
    with pytest.raises(SetStoreError, match="--sets"):
        backup(path, dest)
    redis.client.delete(*redis.client.keys(lost))
    with pytest.raises(SetStoreError, match=r"evicted|lost"):
        backup(path, dest, sets=redis.url)
    assert files_in(dest) == before


def test_a_full_disk_leaves_all_as_it_was(tmp_path, shop):
    backup(path := shop(), dest := tmp_path / "backup")
    before = files_in(dest)
    build(clustered(9_000, 4), path, keys=names(9_000), drop_changes=True, force=True, recall=1)
    with files_of_at_most(100_000), pytest.raises(BuildError, match="File too large"):
        backup(path, dest)
    assert files_in(dest) == before
    backup(path, dest)
    with files_of_at_most(100_000), pytest.raises(BuildError, match="File too large"):
        restore(dest, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_a_full_redis_is_backed_up_but_not_restored_to(tmp_path, shop, redis):
    path = shop(redis.url)
    before = sorted(redis.client.keys())
    redis.client.config_set("maxmemory", 1)
    try:
        backup(path, tmp_path / "backup", sets=redis.url)
        with pytest.raises(SetStoreError, match="maxmemory"):
            restore(tmp_path / "backup", tmp_path / "copy", sets=redis.url)
    finally:
        redis.client.config_set("maxmemory", 0)
    assert sorted(redis.client.keys()) == before
    assert not (tmp_path / "copy").exists()


def test_a_backup_that_is_killed_at_any_step_leaves_a_whole_one(tmp_path, shop):
    backup(path := shop(), first := tmp_path / "first")
    old = held_by(path)
    Index.open(path).delete("k7")
    Index.open(path).delete_set("seen")
    compact(path)
    new, outcomes = held_by(path), []
    for step in itertools.count():
        dest = shutil.copytree(first, tmp_path / f"backup{step}")
        if not is_killed(lambda dest=dest: backup(path, dest), step):
            break
        restore(dest, tmp_path / f"copy{step}")
        outcomes.append([old, new].index(held_by(tmp_path / f"copy{step}")))
        assert backup(path, dest).size == sum(it.stat().st_size for it in dest.iterdir())
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}


@pytest.mark.parametrize("kind", ["beside", "redis"])
def test_a_restore_that_is_killed_at_any_step_can_be_run_again(tmp_path, shop, place, redis, kind):
    backup(path := shop(), dest := tmp_path / "backup")
    expected, sets = held_by(path), place(kind)
    for step in itertools.count():
        copy = tmp_path / f"copy{step}"
        is_last = not is_killed(lambda copy=copy: restore(dest, copy, sets=sets), step)
        if not (copy / "CURRENT").exists():
            with pytest.raises(UnknownIndexError):
                Index.open(copy, sets=sets)
            if (copy / "versions").exists():
                with pytest.raises(UnknownIndexError, match="`tonari restore` again"):
                    Index.open(copy, sets=sets)
                with pytest.raises(TonariError):
                    build(clustered(9, 4), copy, keys=names(9), sets=sets)
            restore(dest, copy, sets=sets)
        assert held_by(copy, sets) == expected
        if is_last:
            break
    assert step > 10
    if kind == "redis":
        # No attempt has left anything in the store.
        assert len(redis.client.keys("*:keys:seen")) == step + 1


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("DELETE FROM item_changes WHERE start = 2", "position 2, a record is missing"),
        ("DELETE FROM item_changes WHERE start = 0", "position 0, a record is missing"),
        ("DELETE FROM item_changes WHERE start = 4", "position 4, its records end too soon"),
        ("UPDATE item_changes SET entry = substr(entry, 1, length(entry) - 9)", "be decoded"),
        ("UPDATE item_changes SET entry = {restamped} WHERE start = 2", "does not follow"),
        ("UPDATE item_logs SET stamp = 'other'", "not the one that the head names"),
    ],
)
def test_verify_and_backup_find_damage_in_the_log(tmp_path, shop, harm, cause):
    compact(path := shop())
    for key in ("k7", "k8"):
        Index.open(path).delete(key)
    assert verify(path).records == 4
    with closing(sqlite3.connect(path / "sets.sqlite")) as db, db:
        [(entry,)] = db.execute("SELECT entry FROM item_changes WHERE start = 2")
        restamped = entry.replace(json.loads(entry)[2].encode(), b"other")
        db.execute(harm.format(restamped=f"x'{restamped.hex()}'"))
    for call in (lambda: verify(path), lambda: backup(path, tmp_path / "backup")):
        with pytest.raises(DamagedIndexError, match=cause):
            call()


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_verify_and_backup_find_a_store_that_was_set_back(tmp_path, shop, is_rewritten):
    shutil.copytree(path := shop(), before := tmp_path / "before" / "shop")
    Index.open(path).delete("k7")
    compact(path)
    for key in ("k8", "k9") if is_rewritten else ():
        Index.open(before).delete(key)
    source, target = (sqlite3.connect(it / "sets.sqlite") for it in (before, path))
    with closing(source), closing(target):
        source.backup(target)
    for call in (lambda: verify(path), lambda: backup(path, tmp_path / "backup")):
        with pytest.raises(SetStoreError, match="set back"):
            call()


def test_an_earlier_version_that_the_log_no_longer_reaches_is_named(tmp_path, shop):
    build(clustered(60, 4), path := shop(), keys=names(60), drop_changes=True)
    assert not verify(path).notes
    with closing(sqlite3.connect(path / "sets.sqlite")) as db, db:
        db.execute("DELETE FROM item_changes")
        db.execute("UPDATE item_logs SET trimmed = position")
    earlier = Directory(path).history()[1]
    for [note] in (verify(path).notes, backup(path, tmp_path / "backup").notes):
        assert earlier in note
    with pytest.raises(SetStoreError, match="log of changes"):
        verify(path, earlier)


def test_a_stored_index_without_an_identity_is_told_from_another_of_its_name(tmp_path):
    first, second = (
        shutil.copytree(STORED / it / "plain", tmp_path / it / "shop") for it in ("format-2", "dot")
    )
    for _ in range(2):
        backup(first, tmp_path / "backup")
    with pytest.raises(BuildError, match="the backup of another index"):
        backup(second, tmp_path / "backup")


def test_a_live_index_is_not_restored_to_a_redis_that_could_lose_it(tmp_path, shop):
    backup(shop(), tmp_path / "backup")
    with RedisServer("--appendonly", "no") as redis:
        with pytest.raises(SetStoreError, match="durable=no"):
            restore(tmp_path / "backup", tmp_path / "copy", sets=redis.url)
        redis.kill()
        with pytest.raises(SetStoreError, match="Cannot use"):
            restore(tmp_path / "backup", tmp_path / "copy", sets=f"{redis.url}?durable=no")
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("kind", ["beside", "redis"])
def test_sets_that_were_lost_do_not_leave_the_backup_as_deleted_ones_do(
    tmp_path, shop, place, redis, kind
):
    sets = place(kind)
    for name in ("emptied", "lost"):
        backup(shop(sets, live=False, name=name), tmp_path / f"{name}.backup", sets=sets)
    for name in ("seen", "empty"):
        Index.open(tmp_path / "emptied", sets=sets).delete_set(name)
    backup(tmp_path / "emptied", tmp_path / "emptied.backup", sets=sets)
    before = files_in(tmp_path / "lost.backup")
    redis.client.flushall()
    for file in tmp_path.glob("lost/sets.sqlite*"):
        file.unlink()
    with pytest.raises(SetStoreError, match="no trace of them"):
        backup(tmp_path / "lost", tmp_path / "lost.backup", sets=sets)
    assert files_in(tmp_path / "lost.backup") == before


def test_a_reader_without_the_right_to_write_notices_a_writer(tmp_path):
    path = shutil.copytree(STORED / "d5a59a0" / "sqlite" / "shop", tmp_path / "shop")
    save_sets = saving.save_sets

    def after_a_write(*arguments):
        with closing(sqlite3.connect(path / "sets.sqlite")) as db, db:
            db.execute("UPDATE additions SET count = count + 1")
        return save_sets(*arguments)

    with mock.patch.object(os, "access", return_value=False):
        backup(path, tmp_path / "backup")
        with (
            mock.patch.object(saving, "save_sets", after_a_write),
            pytest.raises(SetStoreError, match="changed while it was being read"),
        ):
            backup(path, tmp_path / "backup")


@pytest.mark.parametrize("writes_again", [False, True])
def test_an_index_that_lost_changes_does_not_replace_the_backup_of_them(tmp_path, writes_again):
    build(clustered(9, 4), path := tmp_path / "shop", keys=names(9), live=True)
    with Index.open(path) as index:
        index.delete("k1")
    backup(path, dest := tmp_path / "backup")
    for file in path.glob("sets.sqlite*"):
        file.unlink()
    recover(path)
    if writes_again:
        Index.open(path).delete(["k2", "k3"])
    with pytest.raises(SetStoreError, match="up to position 1, that the index has lost"):
        backup(path, dest)
    restore(dest, tmp_path / "restored")
    assert "k1" not in Index.open(tmp_path / "restored")
