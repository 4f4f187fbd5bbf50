"""An index has an identity, and knows its store."""

import json
import shutil
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

import tonari_builder
from harness.programs import wait_for
from tests.redis_server import FORGETFUL, RedisServer
from tests.stores.shops import (
    KEYS,
    VECTORS,
    command,
    gone,
    gone_if_answered,
    publish_copy,
    run_cure,
    shop,
)
from tonari import SetStoreError, SettingsError, TonariError
from tonari_builder import compact
from tonari_index import Index

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("live", [True, False])
def test_folders_of_one_name_share_nothing(tmp_path, store, live):
    paths = [shop(tmp_path / it / "shop", live, sets=store) for it in ("prod", "stage")]
    prod, stage = (Index.open(it, sets=store) for it in paths)
    stage.update_set("sold", "k2")
    assert prod.list_sets() == {}
    if live:
        stage.delete("k1")
        assert gone(Index.open(paths[0], sets=store)) == set()
        assert prod.delete(["k1", "k3"]) == 2
        assert gone(stage) == {"k1"}


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_copy_that_lacks_its_log_is_refused(tmp_path, is_compacted):
    index = Index.open(path := shop(tmp_path / "shop"))
    if is_compacted:
        index.delete("k0")
        compact(path)
    index.delete("k1")
    copy = publish_copy(path, tmp_path / "far" / "shop")
    for use in (compact, lambda it: Index.open(it, sets=tmp_path / "new.sqlite"), Index.open):
        with pytest.raises(SetStoreError, match="does not hold that log") as refused:
            use(copy)
    assert "goes on from the files" in run_cure(refused.value)
    assert gone(Index.open(copy)) == ({"k0"} if is_compacted else set())


def test_a_copy_keeps_its_own_log_when_it_is_given_the_originals_later_files(tmp_path):
    copy = shutil.copytree(path := shop(tmp_path / "shop"), tmp_path / "far" / "shop")
    Index.open(copy).delete("k9")
    Index.open(path).delete(["k1", "k2"])
    compact(path)
    with pytest.raises(SetStoreError, match="does not go on from"):
        Index.open(publish_copy(path, copy))


def test_replicas_share_the_log_and_the_sets_by_whatever_name_they_reach_redis(tmp_path, redis):
    path = shop(tmp_path / "shop", sets=redis.url)
    whole = shutil.copytree(path, tmp_path / "whole" / "shop")
    bare = publish_copy(path, tmp_path / "bare" / "other name")
    urls = f"{redis.url}/0", redis.url.replace("127.0.0.1", "localhost")
    for key, copy, url in zip(("k1", "k2"), (whole, bare), urls, strict=True):
        Index.open(copy, sets=url).delete(key)
        Index.open(copy, sets=url).update_set("seen", key)
    index = Index.open(path, sets=redis.url)
    assert gone(index) == set(index.get_set("seen")) == {"k1", "k2"}


def test_a_redis_that_was_emptied_is_still_known_by_its_other_name(tmp_path, redis, monkeypatch):
    monkeypatch.setattr("tonari_index.sets.binding.TRUSTED_SECONDS", 0)
    path, alias = shop(tmp_path / "shop", live=False, sets=redis.url), f"{redis.url}/0"
    assert (running := Index.open(path, sets=alias)).list_sets() == {}
    redis.client.flushall()
    assert running.list_sets() == Index.open(path, sets=alias).list_sets() == {}


@pytest.mark.parametrize("live", [True, False])
def test_a_directory_may_be_renamed_or_reached_by_a_link(tmp_path, store, live):
    Index.open(shop(tmp_path / "shop", live, sets=store), sets=store).update_set("seen", "k1")
    moved = (tmp_path / "shop").rename(tmp_path / "moved")
    shop(tmp_path / "shop", live, sets=store)
    (link := tmp_path / "link").symlink_to(moved)
    for key, path in (("k2", moved), ("k3", link)):
        Index.open(path, sets=store).update_set("seen", key)
    shop(moved, live, sets=store)
    assert Index.open(moved, sets=store).get_set("seen") == ["k1", "k2", "k3"]
    assert Index.open(tmp_path / "shop", sets=store).list_sets() == {}


def test_a_whole_tree_may_be_copied_with_its_sqlite_file_but_not_the_file_alone(tmp_path):
    sets = tmp_path / "prod" / "sets.db"
    with Index.open(shop(tmp_path / "prod" / "shop", sets=sets), sets=sets) as index:
        index.delete("k1")
    stage = shutil.copytree(tmp_path / "prod", tmp_path / "stage")
    Index.open(stage / "shop", sets=stage / "sets.db").delete("k2")
    assert gone(Index.open(tmp_path / "prod" / "shop", sets=sets)) == {"k1"}
    with pytest.raises(SetStoreError, match="are kept in"):
        Index.open(tmp_path / "prod" / "shop", sets=shutil.copy(sets, tmp_path / "old.db"))


def test_an_index_that_is_not_live_refuses_another_store_only_for_its_sets(tmp_path, store):
    index = Index.open(path := shop(tmp_path / "shop", live=False))
    Index.open(path, sets=store).update_set("sold", "k1")
    other = Index.open(path, sets=tmp_path / "other.sqlite")
    for wrong in (index, other):
        assert gone(wrong) == set()
        for use in (
            lambda it: it.update_set("sold", "k2"),
            lambda it: it.most_similar("k0", optional_exclude_sets="sold"),
            lambda it: it.list_sets(),
        ):
            with pytest.raises(SetStoreError, match=f"Pass --sets {store}") as refused:
                use(wrong)
    assert not (tmp_path / "other.sqlite").exists()
    shop(path, live=False)
    with pytest.raises(SetStoreError, match="Pass --sets"):
        shop(path, live=False, sets=tmp_path / "other.sqlite")
    assert Index.open(path, sets=store).get_set("sold") == ["k1"]
    run_cure(refused.value)
    assert other.update_set("sold", "k2") == 1


@pytest.mark.filterwarnings("ignore:staging stays as it was")
@pytest.mark.parametrize("live", [True, False])
def test_a_copy_under_another_name_must_be_forked_before_it_is_changed(tmp_path, store, live):
    path = shop(tmp_path / "shop", live, sets=store)
    version = tonari_builder.build(VECTORS, path, keys=KEYS, sets=store).version
    prod = Index.open(path, sets=store)
    prod.update_set("seen", "k1")
    if live:
        prod.delete("k1")
    stage = Index.open(copy := shutil.copytree(path, tmp_path / "staging"), sets=store)
    changes = [lambda: stage.delete("k2"), lambda: shop(copy, sets=store, drop_changes=True)] * live
    for change in (*changes, lambda: stage.update_set("seen", "k2")):
        with pytest.raises(SetStoreError, match="is a copy of") as refused:
            change()
    run_cure(refused.value)
    with pytest.raises(SetStoreError, match="now holds another index"):
        stage.update_set("seen", "k2")
    # A replica of the fork is the fork's.
    stage = Index.open(publish_copy(copy, tmp_path / "far" / "shop"), sets=store)
    stage.update_set("seen", "k2")
    assert (stage.info().version, stage.get_set("seen")) == (version, ["k1", "k2"])
    assert prod.get_set("seen") == ["k1"]
    if live:
        stage.delete("k2")
        command("rollback", copy, "--sets", store)
        assert gone(Index.open(copy, sets=store)) == {"k1", "k2"}
        assert gone(Index.open(path, sets=store)) == {"k1"}


def gone_by_polls(index):
    """A reader of Redis learns of a move at its next poll."""
    wait_for(lambda: gone_if_answered(index) is None, seconds=5)
    return gone(index)


@pytest.mark.parametrize("live", [True, False])
def test_an_index_moves_from_store_to_store_and_leaves_no_way_back(tmp_path, redis, live):
    path, places = shop(tmp_path / "shop", live), [redis.url, tmp_path / "file.db", redis.url]
    old, seen = path / "sets.sqlite", []
    for key, new in zip(KEYS, [*places, path / "sets.sqlite"], strict=False):
        left = Index.open(path, sets=old)
        left.update_set("seen", key, ttl=600)
        seen.append(key)
        if live:
            left.delete(key)
        replica = shutil.copytree(path, tmp_path / key / "shop")
        assert "Restart its servers" in command("store", "move", path, "--sets", old, "--to", new)
        index = Index.open(path, sets=new)
        assert index.get_set("seen") == seen
        assert gone(index) == set(seen * live)
        uses = [lambda it: it.update_set("seen", "k9"), lambda it: it.delete("k9"), gone_by_polls]
        for use in uses[: 3 if live else 1]:
            with pytest.raises(SetStoreError):
                use(left)
        if old != path / "sets.sqlite":
            with pytest.raises(SetStoreError, match="moved to"):
                Index.open(replica, sets=old).update_set("seen", "k9")
        old = new


@pytest.mark.parametrize("step", ["load_sets", "retire", "Binding.rebind"])
def test_a_move_that_was_cut_short_is_run_again(tmp_path, store, step):
    index = Index.open(path := shop(tmp_path / "shop"))
    index.delete("k1")
    index.update_set("seen", "k1")
    where = "tonari_index.sets.binding" if "." in step else "tonari_builder.stores.moving"
    with mock.patch(f"{where}.{step}", side_effect=SystemError), pytest.raises(SystemError):
        command("store", "move", path, "--to", store)
    with pytest.raises(SetStoreError, match="run it again"):
        Index.open(path, sets=store)
    command("store", "move", path, "--to", store)
    moved = Index.open(path, sets=store)
    assert gone(moved) == set(moved.get_set("seen")) == {"k1"}


def test_a_move_takes_the_writes_that_come_during_it(tmp_path, store):
    moving = import_module("tonari_builder.stores.moving")
    index, real = Index.open(path := shop(tmp_path / "shop")), moving.load_sets
    with mock.patch.object(moving, "load_sets", lambda *it: index.delete("k1") and real(*it)):
        moving.move(path, store)
    assert gone(Index.open(path, sets=store)) == {"k1"}


def test_a_move_overwrites_nothing(tmp_path, redis):
    Index.open(path := shop(tmp_path / "shop")).delete("k1")
    copy = shutil.copytree(path, tmp_path / "copy")
    command("store", "move", path, "--to", redis.url)
    with pytest.raises(TonariError, match="already holds"):
        command("store", "move", copy, "--to", redis.url)
    command("store", "fork", copy, "--to", redis.url)
    assert Index.open(copy, sets=redis.url).delete(["k1", "k2"]) == 1
    unwritten = shop(tmp_path / "unwritten", sets=redis.url)
    with pytest.raises(TonariError, match="would stay"):
        command("store", "move", unwritten, "--sets", redis.url, "--to", f"{redis.url}/0")
    assert [gone(Index.open(it, sets=redis.url)) for it in (path, unwritten)] == [{"k1"}, set()]


def test_a_directory_that_replaces_another_may_adopt_its_sets(tmp_path, store):
    Index.open(path := shop(tmp_path / "shop", live=False), sets=store).update_set("seen", "k1")
    identity = json.loads((path / "STORE").read_text())["identity"]
    # A version that was built elsewhere takes on the sets of the directory that it comes to.
    publish_copy(shop(tmp_path / "nightly", live=False), path)
    assert Index.open(path, sets=store).list_sets() == {"seen": 1}
    shutil.rmtree(path)
    assert Index.open(shop(path, live=False), sets=store).list_sets() == {}
    with pytest.raises(SetStoreError, match="no key sets under 'misspelt'"):
        command("store", "adopt", path, "misspelt", "--sets", store)
    command("store", "adopt", path, identity, "--sets", store)
    assert Index.open(shop(path, live=False), sets=store).get_set("seen") == ["k1"]


def test_a_released_directory_keeps_what_is_filed_under_its_name(tmp_path, redis):
    stored = shutil.copytree(STORED / "d5a59a0" / "redis", tmp_path / "stored")
    for given in json.loads((stored / "commands.json").read_text()):
        redis.client.execute_command(*(str(it).encode("latin-1") for it in given))
    index = Index.open(stored / "shop", sets=redis.url)
    index.update_set("new", "k1")
    held = index.list_sets(), index.list_keys()
    assert Index.open(shop(tmp_path / "shop", sets=redis.url), sets=redis.url).list_sets() == {}
    renamed = (stored / "shop").rename(stored / "renamed")
    compact(renamed, sets=redis.url)
    for path in (renamed, publish_copy(renamed, tmp_path / "far" / "replica")):
        index = Index.open(path, sets=redis.url)
        assert (index.list_sets(), index.list_keys()) == held
    with pytest.raises(SetStoreError, match="does not hold that log"):
        Index.open(publish_copy(renamed, tmp_path / "without" / "shop"))


def test_no_password_is_stored_or_shown_and_the_cure_still_works(tmp_path, monkeypatch):
    with RedisServer(password="8642sesame") as redis:
        monkeypatch.setenv("TONARI_SETS", redis.url)
        with Index.open(path := shop(tmp_path / "shop", sets=redis.url), sets=redis.url) as index:
            index.update_set("seen", "k1")
        assert not any(b"sesame" in it.read_bytes() for it in path.rglob("*") if it.is_file())
        redis.client.flushall()
        with pytest.raises(SetStoreError, match="does not hold") as refused:
            Index.open(path, sets=redis.url)
        assert "sesame" not in str(refused.value)
        run_cure(str(refused.value).replace("$TONARI_SETS", redis.url))
        assert Index.open(path, sets=redis.url).delete("k1") == 1


def test_a_live_index_refuses_a_redis_that_would_forget(tmp_path):
    with RedisServer(*FORGETFUL, "--rename-command", "CONFIG", "") as redis:
        with pytest.raises(SetStoreError, match=r"neither an append-only file nor a replica"):
            shop(tmp_path / "shop", sets=redis.url)
        path = shop(tmp_path / "shop", sets=f"{redis.url}?durable=no")
        with pytest.raises(SetStoreError, match=r"durable=no"):
            Index.open(path, sets=redis.url)
        assert Index.open(path, sets=f"{redis.url}/0?socket_timeout=9&durable=no").delete("k1") == 1
        with pytest.raises(SettingsError, match="only no or yes"):
            Index.open(path, sets=f"{redis.url}?durable=false")
        plain = Index.open(shop(tmp_path / "plain", live=False), sets=redis.url)
        assert plain.update_set("seen", "k1") == 1


@pytest.mark.parametrize("hidden", [["CONFIG"], ["INFO"], ["CONFIG", "INFO"]])
def test_either_of_two_commands_shows_that_redis_is_durable(tmp_path, hidden):
    with RedisServer(*(it for name in hidden for it in ("--rename-command", name, ""))) as redis:
        if len(hidden) == 1:
            shop(tmp_path / "shop", sets=redis.url)
        else:
            with pytest.raises(SetStoreError, match="will not say"):
                shop(tmp_path / "shop", sets=redis.url)
