"""What is restored is what was backed up, and a second backup copies little."""

import json
import random
import shutil
import time
from datetime import UTC, datetime
from unittest import mock

import pytest

from harness.programs import refusal, tonari, wait_for
from tests.builder.backups.contents import STORED, files_in, held_by, text_in
from tests.samples import clustered, names
from tonari import SetStoreError, UnknownSetError
from tonari_builder import backup, build, compact, restore
from tonari_builder.backups import catalogue, log_pieces, set_layers
from tonari_builder.live.compaction import seal
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.changes.log import open_log
from tonari_index.dumps import open_dumper
from tonari_index.format.directory import Directory
from tonari_index.index import verify
from tonari_index.sets import open_store


def expiries(path, sets=None):
    with open_dumper(open_store(Directory(path), sets)).dumping() as dump:
        dump.freeze()
        return dict(dict(dump.sets())["seen"])


@pytest.mark.parametrize(
    ("source", "target", "options"),
    [
        ("beside", "beside", {}),
        ("beside", "redis", {"shards": 2}),
        ("redis", "redis", {}),
        ("redis", "shared", {"live": False}),
        ("shared", "shared", {"shards": 2}),
        ("shared", "shared", {"live": False}),
    ],
)
def test_a_copy_has_everything_and_shares_nothing(tmp_path, shop, place, source, target, options):
    source, target = place(source), place(target)
    before = held_by(path := shop(source, **options), source)
    saved = backup(path, tmp_path / "backup", sets=source)
    assert saved.size == saved.copied == sum(map(len, files_in(tmp_path / "backup").values()))
    assert [saved.version, saved.position] == before["version"]
    copy = tmp_path / "other" / "shop"
    assert restore(tmp_path / "backup", copy, sets=target) == saved
    assert held_by(copy, target) == before
    assert before["sets"] == {"empty": [], "seen": ["k9", "k5", "k3", "é"]}
    assert expiries(copy, target) == pytest.approx(expiries(path, source), abs=0.001, rel=0)
    verify(copy, sets=target)

    index = Index.open(copy, sets=target)
    assert index.update_set("seen", add="k8", keep_last=2) == 2
    assert index.get_set("seen") == ["é", "k8"]
    if index.info().live:
        assert index.delete("k4") == 1
        compact(copy, sets=target)
        assert "k4" not in Index.open(copy, sets=target)
    assert held_by(path, source) == before


@pytest.mark.parametrize("kind", ["beside", "redis"])
def test_keys_expire_when_they_would_have(tmp_path, shop, place, kind):
    index = Index.open(path := shop())
    index.update_set("brief", add="k1", ttl=0.001)
    index.update_set("short", add="k1", ttl=0.7)
    backup(path, tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "copy", sets=(sets := place(kind)))
    copy = Index.open(tmp_path / "copy", sets=sets)
    wait_for(lambda: copy.list_sets() == {"empty": 0, "seen": 4})
    with pytest.raises(UnknownSetError):
        copy.get_set("short")


@pytest.mark.parametrize("kind", ["beside", "redis"])
def test_a_copy_can_be_rolled_back_and_replayed_onto(tmp_path, shop, place, kind):
    first = Index.open(path := shop()).info().version
    build(clustered(60, 4), path, keys=names(60), drop_changes=True)
    exported = datetime.now(UTC)
    Index.open(path).delete("k7")
    backup(path, tmp_path / "backup")
    restore(tmp_path / "backup", copy := tmp_path / "copy", sets=(sets := place(kind)))
    assert rollback(copy, sets) == first
    assert [it in Index.open(copy, sets=sets) for it in ("k7", "new")] == [False, True]
    info = build(clustered(60, 4), copy, keys=names(60), replay_since=exported, sets=sets)
    assert any(it.startswith("Changes replayed") and it.endswith(": 1.") for it in info.notes)


@pytest.mark.parametrize("kind", ["beside", "redis"])
def test_after_a_hundredth_has_changed_at_most_a_twentieth_is_copied(tmp_path, place, kind):
    rng, keys, sets = random.Random(0), names(10_000), place(kind)
    build(
        clustered(10_000, 32), path := tmp_path / "shop", keys=keys, live=True, sets=sets, recall=1
    )
    index, users = Index.open(path, sets=sets), [f"user{it}" for it in range(200)]
    for user in users:
        index.replace_set(user, rng.sample(keys, 300))
    index.replace_set("sold out", keys[::2])
    first = backup(path, dest := tmp_path / "backup", sets=sets)
    for turn in range(3):
        changed, before = rng.sample(keys, 100), files_in(dest)
        index.upsert(changed[:80], clustered(80, 32), [{"price": 5}] * 80)
        index.delete(changed[80:])
        index.update_set("sold out", add=changed[:25], remove=changed[25:50])
        for user in rng.sample(users, 2):
            index.replace_set(user, rng.sample(keys, 300))
        if turn:
            seal(path, sets=sets)
        again = backup(path, dest, sets=sets)
        new = [data for name, data in files_in(dest).items() if before.get(name) != data]
        assert again.copied == sum(map(len, new)) <= 0.05 * first.copied
    assert backup(path, dest, sets=sets).copied == (dest / "BACKUP").stat().st_size
    restore(dest, tmp_path / "copy")
    assert held_by(tmp_path / "copy") == held_by(path, sets)


def test_many_backups_of_changing_sets_and_a_trimmed_log_each_restore(tmp_path, shop):
    index, rng = Index.open(path := shop()), random.Random(0)
    log, most = open_log(open_store(Directory(path), None)), [0, 0]
    index.replace_set("large", names(3_000))
    with mock.patch.multiple(log_pieces, PIECE_BYTES=600, MAX_SHORT_PIECES=3):
        for turn in range(20):
            name, keys = f"set{rng.randrange(3)}", rng.sample(names(60), 5)
            index.update_set(name, add=keys, keep_last=8, ttl=rng.choice([None, 900]))
            if turn % 4 == 3:
                index.delete_set(name)
            index.upsert(keys, clustered(5, 4, turn))
            if turn % 7 == 6:
                log.trim(compact(path).position - 10)
            backup(path, tmp_path / "backup")
            restore(tmp_path / "backup", copy := tmp_path / str(turn))
            assert held_by(copy) == held_by(path)
            verify(copy)
            stated = json.loads((tmp_path / "backup" / "BACKUP").read_text().partition("\n")[0])
            most = list(map(max, most, [len(stated["log"]), len(stated["sets"])]))
    assert most[0] <= 6 < most[1]


def test_what_has_left_the_index_leaves_the_backup(tmp_path, shop):
    index, dest = Index.open(path := shop()), tmp_path / "backup"
    index.upsert(["k5"], clustered(1, 4), [{"note": "secret text"}])
    index.replace_set("secret set", ["k1"])
    index.replace_set("large", names(3_000))
    backup(path, dest)
    assert b"secret text" in text_in(dest)
    index.delete("k5")
    index.delete_set("secret set")
    open_log(open_store(Directory(path), None)).trim(compact(path).position)
    backup(path, dest)
    assert b"secret text" not in text_in(dest)
    with mock.patch.object(set_layers.time, "time", return_value=time.time() + 8 * 86_400):
        saved = backup(path, dest)
    assert b"secret" not in text_in(dest)
    assert saved.size == sum(map(len, files_in(dest).values()))


def test_a_store_that_was_set_back_and_went_another_way_needs_a_new_folder(tmp_path, shop):
    backup(path := shop(), tmp_path / "backup")
    shutil.copytree(path, tmp_path / "before")
    Index.open(path).delete("k7")
    backup(path, tmp_path / "backup")
    shutil.rmtree(path)
    (tmp_path / "before").rename(path)
    for key in ("k8", "k9"):
        Index.open(path).delete(key)
    with pytest.raises(SetStoreError, match="that the index has lost"):
        backup(path, tmp_path / "backup")
    backup(path, tmp_path / "new")
    restore(tmp_path / "new", tmp_path / "copy")
    assert held_by(tmp_path / "copy") == held_by(path)


@pytest.mark.parametrize(
    "stored", ["97e66fc/sqlite/shop", "d5a59a0/sqlite/shop", "format-1/sharded", "live/sharded"]
)
def test_what_earlier_releases_stored_is_backed_up(tmp_path, stored):
    backup(path := shutil.copytree(STORED / stored, tmp_path / "shop"), tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "copy")
    assert held_by(tmp_path / "copy") == held_by(path)


@pytest.mark.parametrize("kind", ["beside", "redis"])
@pytest.mark.parametrize("format_version", range(1, catalogue.FORMAT_VERSION + 1))
def test_a_stored_backup_gives_its_pinned_answers(tmp_path, place, kind, format_version):
    folder, sets = STORED / f"backup-{format_version}", place(kind)
    restore(folder / "shop", tmp_path / "shop", sets=sets)
    pinned = json.loads((folder / "answers.json").read_text("utf-8"))
    assert held_by(tmp_path / "shop", sets) == pinned


def test_the_commands(tmp_path, shop, redis):
    path, dest, copy = shop(redis.url), tmp_path / "backup", tmp_path / "copy"
    assert "copied" in tonari("backup", path, dest, "--sets", redis.url, check=True).stdout
    assert "is whole" in tonari("verify", dest, check=True).stdout
    tonari("restore", dest, copy, env={"TONARI_SETS": redis.url}, check=True)
    assert "2 records" in tonari("verify", copy, "--sets", redis.url, check=True).stdout
    assert held_by(copy, redis.url) == held_by(path, redis.url)
    assert "already holds an index" in refusal("restore", dest, copy)
