"""A backup holds one moment, whatever is done to the index while it is taken."""

import itertools
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from harness.programs import wait_for
from tests.builder.backups.contents import held_by
from tests.index.changes.numbered_writes import DIMENSIONS, NumberedWrites, found_in
from tests.samples import clustered, names
from tonari import SetStoreError
from tonari_builder import backup, build, compact, create, restore
from tonari_builder.backups import pins
from tonari_builder.backups.folder import BackupFolder
from tonari_builder.live.compaction import seal
from tonari_index import Index
from tonari_index.changes.log import open_log
from tonari_index.dumps import redis as redis_dumps
from tonari_index.format.directory import Directory
from tonari_index.index import verify
from tonari_index.sets import open_store


@pytest.mark.parametrize("kind", ["beside", "redis"])
def test_under_writes_and_compactions_each_backup_is_one_moment(tmp_path, place, kind):
    create(path := tmp_path / "shop", DIMENSIONS, recall=1, sets=(sets := place(kind)))
    index, writes, stop = Index.open(path, sets=sets), NumberedWrites(), threading.Event()

    def repeat(work):
        while not stop.is_set():
            work()

    spans, folders = [], set()
    with ThreadPoolExecutor() as pool:
        compactions = itertools.cycle([seal, seal, compact])
        jobs = [lambda: writes.make(index), lambda: next(compactions)(path, sets=sets)]
        running = [pool.submit(repeat, it) for it in jobs]
        try:
            while (len(spans) < 6 or len(folders) < 4) and not any(it.done() for it in running):
                wait_for(lambda: writes.made > (spans[-1][1] if spans else 0) + 2)
                acknowledged = writes.made - 1
                backup(path, tmp_path / "backup", sets=sets)
                spans.append((acknowledged, writes.made))
                shutil.copytree(tmp_path / "backup", tmp_path / f"backup{len(spans)}")
                folders.update(Directory(path).history())
        finally:
            stop.set()
    assert [it.result() for it in running] == [None, None]
    model = NumberedWrites()
    for number, (first, last) in enumerate(spans, 1):
        restore(tmp_path / f"backup{number}", copy := tmp_path / f"copy{number}")
        verify(copy)
        model.advance_to(found_in(Index.open(copy)), first, last)


@pytest.mark.parametrize("seed", range(3))
def test_sets_in_redis_that_change_between_all_the_steps_of_reading(tmp_path, shop, redis, seed):
    index, rng = Index.open(path := shop(redis.url), sets=redis.url), random.Random(seed)
    run, moments = redis_dumps.RedisDumper.run, []

    def write():
        name, keys = f"set{rng.randrange(12)}", rng.sample(names(400), rng.choice([1, 5, 200]))
        held = index.get_set(name) if name in index.list_sets() else None
        match rng.randrange(7) if held else 0:
            case 0:
                index.replace_set(name, keys)
            case 1:
                index.delete_set(name)
            case 2:
                # This changes only the order, and so no stamp.
                index.update_set(name, add=held[:2])
            case 3:
                index.update_set(name, remove=held[-2:])
            case 4:
                index.upsert(keys[:1], clustered(1, 4))
            case _:
                index.update_set(name, add=keys, keep_last=250, ttl=rng.choice([None, 900]))

    def after_writes(dumper, action, *arguments, **options):
        write()
        if action == "read":
            moments.append(held_by(path, redis.url))
        return run(dumper, action, *arguments, **options)

    for _ in range(30):
        write()
    with (
        mock.patch.object(redis_dumps, "KEYS_PER_STEP", 40),
        mock.patch.object(redis_dumps.RedisDumper, "run", after_writes),
    ):
        backup(path, tmp_path / "backup", sets=redis.url)
    restore(tmp_path / "backup", tmp_path / "copy")
    assert len(moments) > 3
    assert held_by(tmp_path / "copy") == moments[-1]
    assert not redis.client.keys("*dump*")


def before_first(target, name, action):
    """Patches a function, so that `action` comes just before its first call."""
    original, actions = getattr(target, name), [action]

    def patched(*arguments, **options):
        while actions:
            actions.pop()()
        return original(*arguments, **options)

    return mock.patch.object(target, name, patched)


def test_a_folder_that_is_replaced_before_it_is_pinned_is_no_loss(tmp_path, shop):
    with before_first(pins, "mapped", lambda: compact(path)):
        backup(path := shop(), tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "copy")
    assert held_by(tmp_path / "copy") == held_by(path)


def test_files_that_are_deleted_while_they_are_copied_are_no_loss(tmp_path, shop):
    before = held_by(path := shop())

    def rebuild():
        build(clustered(70, 4), path, keys=names(70), keep=1, drop_changes=True, force=True)

    with before_first(BackupFolder, "write", rebuild):
        backup(path, tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "copy")
    assert held_by(tmp_path / "copy") == before != held_by(path)


@pytest.mark.parametrize("live", [True, False])
def test_a_build_between_the_files_and_the_store_does_not_mix_them(tmp_path, shop, live):
    path, take = shop(live=live), pins.Pins.take

    def rebuild():
        build(clustered(70, 4), path, keys=names(70), drop_changes=live, force=True)
        Index.open(path).replace_set("later", ["k1"])

    actions = [rebuild]
    with mock.patch.object(pins.Pins, "take", lambda it: (take(it), actions and actions.pop()())):
        backup(path, tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "copy")
    assert held_by(tmp_path / "copy") == held_by(path)


def test_a_log_in_redis_that_is_trimmed_while_it_is_copied_is_no_loss(tmp_path, shop, redis):
    position = compact(path := shop(redis.url), sets=redis.url).position
    Index.open(path, sets=redis.url).delete("k7")
    log = open_log(open_store(Directory(path), redis.url))
    with before_first(redis_dumps.RedisDump, "entries", lambda: log.trim(position)):
        backup(path, tmp_path / "backup", sets=redis.url)
    restore(tmp_path / "backup", tmp_path / "copy")
    assert held_by(tmp_path / "copy") == held_by(path, redis.url)


def test_a_redis_that_loses_the_queue_fails_the_backup(tmp_path, shop, redis):
    path, evict = shop(redis.url), lambda: redis.client.delete(*redis.client.keys("*:dump:*"))
    with before_first(pins.Pins, "take", evict), pytest.raises(SetStoreError, match="lost track"):
        backup(path, tmp_path / "backup", sets=redis.url)
    assert not (tmp_path / "backup").exists()


def test_a_restore_follows_a_backup_that_is_replaced_under_it(tmp_path, shop):
    backup(path := shop(), tmp_path / "backup")

    def again(*_):
        if "k7" in (index := Index.open(path)):
            index.delete("k7")
            compact(path)
            backup(path, tmp_path / "backup")

    restore(tmp_path / "backup", tmp_path / "copy", progress=again)
    assert held_by(tmp_path / "copy") == held_by(path)
