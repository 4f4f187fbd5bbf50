"""Backups and moves carry users' histories, and nothing of a user who was forgotten."""

import json
import random
import shutil
from unittest import mock

import numpy as np
import pytest
from redis import Redis

from tests.builder.backups.contents import STORED, files_in, text_in, users_in
from tests.index.sets.shop import identity
from tests.samples import clustered, names
from tests.stores.shops import command, set_back
from tonari import SetStoreError
from tonari_builder import backup, build, compact, restore
from tonari_builder.backups import user_pieces
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.dumps import redis as redis_dumps
from tonari_index.format import residency
from tonari_index.format.directory import Directory
from tonari_index.format.users.histories import UserHistories
from tonari_index.index import verify
from tonari_index.search.users import listed_users
from tonari_index.sets import open_store
from tonari_index.sets.histories import redis as redis_histories

USERS = [f"user-{it}-" for it in range(9)]
GONE = USERS[1]


def vectors_of(seed):
    return np.random.default_rng(seed).normal(size=(len(USERS), 4)).astype(np.float32)


def build_shop(path, seed=0, kind="histories", **options):
    """Each history has an item, and a key that only its user has had."""
    users = {"users": vectors_of(seed), "user_keys": USERS}
    if kind == "histories":
        at = np.arange(len(USERS))
        arrays = {"items": np.c_[at + seed, at + 60].ravel(), "times": np.arange(2 * len(at))}
        keys = [*names(60), *(f"built for {it}" for it in USERS)]
        users = {"users": UserHistories(users=USERS, keys=keys, starts=np.r_[at, 9] * 2, **arrays)}
    build(clustered(60, 4), path, keys=names(60), **{"metric": "dot"} | users | options)
    return path


def listed(path, sets=None):
    index = Index.open(path, sets=sets)
    return list(listed_users(index._backend, index.info()))


@pytest.mark.parametrize(
    ("kind", "source", "target", "options"),
    [
        ("histories", "beside", "redis", {}),
        ("histories", "redis", "beside", {"shards": 3, "live": True}),
        ("vectors", "shared", "beside", {"live": True}),
        ("vectors", "beside", "shared", {"shards": 3, "live": True, "metric": "euclidean"}),
    ],
)
@mock.patch.object(residency, "MIN_ON_DISK", 0)
def test_a_later_backup_has_nothing_of_a_forgotten_user(
    tmp_path, place, kind, source, target, options
):
    path, dest, source, target = (
        tmp_path / "shop",
        tmp_path / "backup",
        *map(place, (source, target)),
    )
    for seed in range(2):
        build_shop(path, seed, kind, sets=source, **options)
    index = Index.open(path, sets=source)
    for user in USERS[:3]:
        index.record(user, ["k7", f"recorded for {user}"])
    if index.info().live:
        index.delete("k8")
        compact(path, sets=source)
    traces = [GONE.encode()]
    for row in (vectors_of(seed)[1] for seed in range(2) if kind == "vectors"):
        # Each of these forms may differ in its last bits, so an array is searched for near values.
        traces += [row, row / np.linalg.norm(row)]

    def found():
        data = text_in(dest)
        floats = [np.frombuffer(data[at:], "f4", len(data) // 4 - 1) for at in range(4)]
        with np.errstate(all="ignore"):
            near = [
                any(
                    (np.isclose(it[:-1], row[0]) & np.isclose(it[1:], row[1])).any()
                    for it in floats
                )
                for row in traces[1:]
            ]
        return [traces[0] in data, *near]

    backup(path, dest, sets=source)
    assert sum(found()) > len(traces) / 2
    index.forget(GONE)
    index.record(GONE, ["k9"])
    saved = backup(path, dest, sets=source)
    assert not any(found())
    assert saved.copied < saved.size
    assert backup(path, dest, sets=source).copied == (dest / "BACKUP").stat().st_size

    restore(dest, copy := tmp_path / "copy", sets=target)
    others = [it for it in USERS if it != GONE]
    for _ in range(2):
        verify(copy, sets=target)
        assert users_in(copy, target, USERS) == users_in(path, source, USERS)
        assert Index.open(copy, sets=target).info().version == index.info().version
        assert listed(copy, target) == others
        if len(Directory(copy).history()) > 1:
            for it, sets in ((path, source), (copy, target)):
                rollback(it, sets=sets)
            index = Index.open(path, sets=source)
    if kind == "vectors":
        usual = Directory(copy).with_current(Directory(copy).manifest).usual_user
        assert usual == pytest.approx(np.delete(vectors_of(0), 1, 0).mean(0), abs=1e-6)
    if index.info().live:
        Index.open(copy, sets=target).delete("k11")
        compact(copy, sets=target)
    build_shop(copy, 5, kind, sets=target, drop_changes=index.info().live, **options)
    assert listed(copy, target) == others


@pytest.mark.parametrize("kind", ["histories", "vectors"])
@pytest.mark.parametrize("left", [0, 1])
def test_all_the_users_of_an_index_or_a_shard_may_be_forgotten(tmp_path, kind, left):
    index = Index.open(path := build_shop(tmp_path / "shop", 0, kind, shards=2, live=True))
    for user in USERS[left:]:
        index.forget(user)
    backup(path, tmp_path / "backup")
    assert text_in(tmp_path / "backup").count(b"user-") == left * (1 + (kind == "histories"))
    restore(tmp_path / "backup", copy := tmp_path / "copy")
    (index := Index.open(copy)).delete("k1")
    compact(copy)
    assert (listed(copy), len(index.recommend(GONE))) == (USERS[:left], 10)


@pytest.mark.parametrize("shards", [1, 2])
def test_no_sample_query_is_left_that_was_made_from_their_history(tmp_path, shards):
    # Each user has one item of the index, whose vector is then their query.
    queries = clustered(60, 4)[: len(USERS)]
    path = build_shop(tmp_path / "shop", live=True, shards=shards, sample_queries=queries)
    Index.open(path).forget(GONE)
    backup(path, tmp_path / "backup")
    restore(tmp_path / "backup", copy := tmp_path / "copy")
    [samples] = map(np.load, copy.glob("versions/*/samples.vector.npy"))
    unit = [it / np.linalg.norm(it, axis=1, keepdims=True) for it in (samples, queries)]
    assert sorted((unit[0] @ unit[1].T).argmax(axis=1)) == [0, *range(2, len(USERS))]


def test_a_note_does_not_name_a_forgotten_user(tmp_path):
    users = {
        "users": np.array([[1, 2, 3, 4], [np.nan] * 4]),
        "user_keys": USERS[:2],
        "drop_invalid": True,
    }
    build(clustered(9, 4), path := tmp_path / "shop", keys=names(9), **users)
    assert GONE in str(Index.open(path).info().notes)
    Index.open(path).forget(GONE)
    backup(path, tmp_path / "backup")
    assert GONE.encode() not in text_in(tmp_path / "backup")


@mock.patch.object(user_pieces, "PIECE_BYTES", 500)
def test_only_the_pieces_with_new_events_are_copied_again(tmp_path):
    store = open_store(Directory(path := build_shop(tmp_path / "shop")), None)
    store.record([(user, [f"event of {user}"]) for user in names(300)])
    backup(path, dest := tmp_path / "backup")
    before = files_in(dest)
    store.record([("k5", ["new"])])
    store.forget("k60")
    backup(path, dest)
    assert len(files_in(dest).keys() - before) <= 4 < len(before) / 8
    assert b"event of k60" not in text_in(dest)
    restore(dest, tmp_path / "copy")
    copy = open_store(Directory(tmp_path / "copy"), None)
    assert [*map(copy.recorded, names(300))] == [*map(store.recorded, names(300))]


def test_users_in_redis_who_change_between_all_the_steps_of_reading(tmp_path, redis):
    store = open_store(Directory(path := build_shop(tmp_path / "shop")), redis.url)
    rng, users, moments = random.Random(0), names(200), []
    store.record([(it, ["k1"]) for it in users])

    def after_writes(run):
        def patched(self, action, *arguments, **options):
            if action.startswith("scan") or (action == "read" and isinstance(arguments[0], int)):
                store.record([(it, [rng.choice(users)]) for it in rng.sample(users, 3)])
                store.forget(rng.choice(users))
            if action == "read" and isinstance(arguments[0], int):
                moments.append([*map(store.recorded, users)])
            return run(self, action, *arguments, **options)

        return patched

    dumper, histories = redis_dumps.RedisDumper, redis_histories.RedisHistories
    with (
        mock.patch.object(redis_dumps, "KEYS_PER_STEP", 10),
        mock.patch.object(redis_histories, "USERS_PER_PIECE", 20),
        mock.patch.object(dumper, "run", after_writes(dumper.run)),
        mock.patch.object(histories, "run_on_users", after_writes(histories.run_on_users)),
    ):
        backup(path, tmp_path / "backup", sets=redis.url)
    restore(tmp_path / "backup", tmp_path / "copy")
    assert len(moments) > 2
    assert [*map(open_store(Directory(tmp_path / "copy"), None).recorded, users)] == moments[-1]


@pytest.mark.parametrize("kind", ["shared", "redis"])
def test_an_old_backup_keeps_the_later_forgets_in_its_store(tmp_path, place, kind):
    index = Index.open(path := build_shop(tmp_path / "shop"), sets=(sets := place(kind)))
    for user in USERS[:2]:
        index.forget(user)
    for user in USERS[:4]:
        index.record(user, ["k30"])
    backup(path, tmp_path / "backup", sets=sets)
    for user in (USERS[1], USERS[2], USERS[5]):
        index.forget(user)
    assert "stay so: 3." in restore(tmp_path / "backup", tmp_path / "copy", sets=sets).notes[0]
    assert users_in(tmp_path / "copy", sets, USERS) == users_in(path, sets, USERS)


def test_a_store_that_lost_a_forget_does_not_replace_a_backup_that_has_it(tmp_path):
    (index := Index.open(path := build_shop(tmp_path / "shop"))).record(GONE, ["k1"])
    with set_back(path / "sets.sqlite"):
        index.forget(GONE)
        backup(path, tmp_path / "backup")
    for _ in range(2):
        with pytest.raises(SetStoreError, match=r"has lost .*requests to forget"):
            backup(path, tmp_path / "backup")
        command("store", "recover", path)
    assert GONE.encode() not in text_in(tmp_path / "backup")


def test_nor_does_one_that_lost_its_histories(tmp_path, redis):
    (index := Index.open(path := build_shop(tmp_path / "shop"), sets=redis.url)).record("a", "k1")
    index.record("b", "k1")
    backup(path, tmp_path / "backup", sets=redis.url)
    redis.client.flushall()
    index.record("c", "k1")
    with pytest.raises(SetStoreError, match="has lost histories"):
        backup(path, tmp_path / "backup", sets=redis.url)


def test_moves_forks_and_adoptions_carry_the_users(tmp_path, redis):
    index, shared = Index.open(path := build_shop(tmp_path / "shop")), tmp_path / "shared.sqlite"
    index.record(USERS[0], ["k30", "an event"])
    index.forget(GONE)
    held = users_in(path, None, USERS)
    command("store", "move", path, "--to", redis.url)
    with pytest.raises(SetStoreError, match="redis"):
        index.record(GONE, ["k1"])
    assert users_in(path, redis.url, USERS) == held
    command("store", "move", path, "--sets", redis.url, "--to", shared)
    assert users_in(path, shared, USERS) == held
    # A later `forget` would not reach the stores that were left.
    assert b"an event" not in b"".join(files_in(path).values())
    assert redis.client.hkeys(f"tonari:{{{identity(path)}}}:histories") == ["all"]

    command("store", "fork", fork := shutil.copytree(path, tmp_path / "fork"), "--sets", shared)
    assert users_in(fork, shared, USERS) == held
    Index.open(fork, sets=shared).forget(USERS[0])
    old = identity(path)
    shutil.rmtree(path)
    command("store", "adopt", build_shop(path), old, "--sets", shared)
    assert [*map(Index.open(path, sets=shared).get_history, USERS)] == [held[it][0] for it in USERS]


@pytest.mark.parametrize("kind", ["sqlite", "redis", "backup"])
def test_stored_histories_give_their_pinned_answers(tmp_path, place, kind):
    """The user called "gone" was forgotten, and has recorded one event since."""
    folder = shutil.copytree(STORED / "histories", tmp_path / "histories")
    path, sets = folder / kind / "shop", None
    if kind == "redis":
        sets = place("redis")
        for words in json.loads((folder / "redis" / "commands.json").read_text()):
            Redis.from_url(sets).execute_command(*(it.encode("latin-1") for it in words))
    elif kind == "backup":
        restore(STORED / "backup-2" / "shop", path)
    pinned = json.loads((folder / "answers.json").read_text())
    assert {it: Index.open(path, sets=sets).get_history(it) for it in pinned} == pinned
