"""Upserts carry over between builds from one model, and never to a build from another."""

import asyncio
import pickle
from contextlib import ExitStack
from datetime import UTC, datetime

import numpy as np
import pytest

from harness.fleet import route, shard_servers
from harness.programs import HTTP, Server, wait_for
from tests.samples import names
from tonari import AsyncClient, Client, UnknownVersionError
from tonari_builder import BuildError, build, compact, create
from tonari_builder.live.compaction import seal
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_jobs import loading
from tonari_sources.reader import ItemOptions, ReadOptions

KEYS, LONG_AGO = names(60), "2020-01-01"
MODEL, OTHER, NOISE = np.random.default_rng(0).standard_normal((3, 60, 24), np.float32)
NEW = np.ones(24)


def shop(path, vectors=MODEL, keys=KEYS, **options):
    return build(vectors, path, keys=keys, live=True, force=True, **options)


def with_changed(count, rest=MODEL, changed=OTHER):
    return np.concatenate([changed[:count], rest[count:]])


def in_8_bits(vectors):
    scales = abs(vectors).max(axis=1, keepdims=True) / 127
    return np.round(vectors / scales) * scales


def verdict(info):
    return next(it for it in info.notes if " space " in it)


SOURCES = {
    "the same": (MODEL, MODEL, True),
    "float16": (MODEL, MODEL.astype(np.float16), True),
    "8 bits": (MODEL, in_8_bits(MODEL), True),
    "other lengths": (MODEL, 3 * MODEL, True),
    "some items changed": (MODEL, with_changed(25), True),
    "float16, of close items": (MODEL + 50, (MODEL + 50).astype(np.float16), True),
    "another model": (MODEL, OTHER, False),
    "trained on": (MODEL, MODEL + 0.05 * NOISE, False),
    "another model, of close items": (MODEL + 200, OTHER + 200, False),
    "some rows untrained": (MODEL, with_changed(45), False),
    "mostly zeros": (with_changed(40, MODEL, 0 * NOISE), with_changed(40, OTHER, 0 * NOISE), False),
    "mostly a placeholder": (
        with_changed(40, MODEL, 0 * NOISE + 2),
        with_changed(40, OTHER, 0 * NOISE + 2),
        False,
    ),
    "other dimensions": (MODEL, MODEL[:, :20], False),
}


@pytest.mark.parametrize("case", SOURCES)
def test_a_replay_takes_the_upserts_only_of_its_own_space(tmp_path, case):
    first, second, is_same = SOURCES[case]
    version = shop(tmp_path, first).version
    Index.open(tmp_path).upsert("new", NEW)
    info = shop(tmp_path, second, replay_since=LONG_AGO)
    assert ("new" in Index.open(tmp_path)) == is_same
    said = "the same space as" if is_same else "another space than"
    assert verdict(info).startswith(f"In {said} version {version}: ")


def test_lengths_count_under_dot(tmp_path):
    shop(tmp_path, metric="dot")
    Index.open(tmp_path).upsert("new", NEW)
    shop(tmp_path, 3 * MODEL, metric="dot", replay_since=LONG_AGO)
    assert "new" not in Index.open(tmp_path)


@pytest.mark.parametrize("shards", [(1, 1), (2, 3)])
@pytest.mark.parametrize("flag", [False, True])
def test_a_rollback_keeps_the_upserts_of_its_own_space(tmp_path, shards, flag):
    shop(tmp_path, shards=shards[0])
    shop(
        tmp_path, OTHER if flag else MODEL, shards=shards[1], replay_since=LONG_AGO, same_space=flag
    )
    Index.open(tmp_path).upsert(["new", "k1"], [NEW, -NEW], [{"price": 1}, {"price": 2}])
    compact(tmp_path)
    rollback(tmp_path, report=pytest.fail)
    index = Index.open(tmp_path)
    np.testing.assert_allclose(index.get_vectors(["new", "k1"]), [NEW, -NEW], atol=1e-6)
    assert index.get_attributes(["new", "k1"]) == [{"price": 1}, {"price": 2}]


def test_a_build_may_go_back_to_an_earlier_space(tmp_path):
    for key, vectors in (("first", MODEL), ("second", OTHER), ("third", MODEL)):
        shop(tmp_path, vectors, replay_since=LONG_AGO)
        Index.open(tmp_path).upsert(key, NEW)
    for expected in (["first", "third"], ["second"]):
        assert Index.open(tmp_path).list_keys(60) == expected
        rollback(tmp_path)
    assert Index.open(tmp_path).list_keys(60) == ["first", "third"]


def test_a_space_outlasts_the_builds_that_are_kept(tmp_path):
    shop(tmp_path)
    Index.open(tmp_path).upsert("new", NEW)
    for _ in range(3):
        shop(tmp_path, replay_since=LONG_AGO, keep=1)
    assert "new" in Index.open(tmp_path)


def test_one_upserted_key_among_many_is_enough(tmp_path):
    vectors = np.random.default_rng(1).standard_normal((5_000, 24))
    create(tmp_path, 24)
    Index.open(tmp_path).upsert([*(f"old {it}" for it in range(2_500)), "k7"], vectors[:2_501])
    exported = datetime.now(UTC)
    Index.open(tmp_path).upsert("new", NEW)
    info = shop(
        tmp_path, np.roll(vectors, 7 - 2_500, 0), names(5_000), recall=1, replay_since=exported
    )
    assert "1 of 1 keys" in verdict(info)
    assert "new" in Index.open(tmp_path)


@pytest.mark.parametrize("is_created", [False, True])
def test_items_that_were_rewritten_since_the_export_are_no_other_model(tmp_path, is_created):
    create(tmp_path, 24) if is_created else shop(tmp_path)
    (index := Index.open(tmp_path)).upsert(KEYS, MODEL)
    exported, count = datetime.now(UTC), 55 if is_created else 60
    index.upsert(KEYS[:count], OTHER[:count])
    compact(tmp_path)
    shop(tmp_path, replay_since=exported)
    found = Index.open(tmp_path).get_vectors(KEYS)
    np.testing.assert_allclose(found, with_changed(count), atol=1e-5)


def test_with_no_key_to_compare_the_flag_decides_even_after_it_was_forgotten(tmp_path):
    create(tmp_path, 24)
    Index.open(tmp_path).upsert("new", NEW)
    info = shop(tmp_path, replay_since=LONG_AGO)
    assert "no key to compare" in verdict(info)
    assert "new" not in Index.open(tmp_path)
    shop(tmp_path, replay_since=LONG_AGO, same_space=True)
    assert "new" in Index.open(tmp_path)
    with pytest.raises(BuildError, match="--same-space cannot hold"):
        shop(tmp_path, MODEL[:, :20], drop_changes=True, same_space=True)


@pytest.mark.parametrize("shards", [1, 2])
def test_a_forgotten_flag_loses_no_upsert_from_before_or_after(tmp_path, shards):
    shop(tmp_path, shards=shards)
    Index.open(tmp_path).upsert("before", NEW)
    seal(tmp_path)
    assert "both with --same-space" in verdict(shop(tmp_path, OTHER, replay_since=LONG_AGO))
    Index.open(tmp_path).upsert("after", NEW)
    rollback(tmp_path, report=pytest.fail, same_space=True)
    shop(tmp_path, OTHER, replay_since=LONG_AGO, same_space=True)
    assert Index.open(tmp_path).list_keys(60) == ["before", "after"]
    shop(tmp_path, MODEL[:, :20], drop_changes=True)
    with pytest.raises(BuildError, match="--same-space cannot hold"):
        rollback(tmp_path, same_space=True)


def test_a_command_goes_on_in_a_new_build_only_of_its_space(tmp_path, monkeypatch):
    shop(path := tmp_path / "shop")
    (file := tmp_path / "new.txt").write_text("".join(f"{it}{' 1' * 24}\n" for it in "abc"))
    index, models = Index.open(path, follow=True), iter([MODEL, OTHER])

    def upsert(*given, **more):
        Index.upsert(index, *given, **more)
        shop(path, next(models), replay_since=LONG_AGO)

    monkeypatch.setattr(index, "upsert", upsert)
    monkeypatch.setattr(loading, "ITEMS_PER_CALL", 1)
    with pytest.raises(UnknownVersionError, match=r"another space.*The first 2 items were written"):
        loading.upsert_files(index, file, ReadOptions(), None, ItemOptions(), None)


def test_the_flag_does_not_reach_back_to_another_model(tmp_path):
    shop(tmp_path, OTHER)
    Index.open(tmp_path).upsert("new", NEW)
    shop(tmp_path, replay_since=LONG_AGO)
    shop(tmp_path, replay_since=LONG_AGO, same_space=True)
    assert "new" not in Index.open(tmp_path)


@pytest.mark.parametrize("door", ["index", "client", "async", "router"])
def test_a_writer_stays_in_its_space(tmp_path, door):
    path, options = tmp_path / "shop", {"shards": 2} if door == "router" else {}
    shop(path, **options)
    with ExitStack() as stack:
        loop = stack.enter_context(asyncio.Runner())
        if door == "index":
            writer = reader = Index.open(path, follow=True)
        else:
            if door == "router":
                server = route(*stack.enter_context(shard_servers(path, [0, 1], *HTTP)))
            else:
                server = Server(path, *(HTTP if door == "client" else ()))
            reader = Client(address := stack.enter_context(server).address)
            writer = AsyncClient(address) if door == "async" else Client(address)

        def call(method, *given, **more):
            found = getattr(writer, method)(*given, **more)
            return loop.run(found) if door == "async" else found

        def swap(vectors):
            version = shop(path, vectors, drop_changes=True, **options).version
            wait_for(lambda: reader.info().version == version)
            return version

        call("upsert", "a", NEW)
        swap(MODEL)
        call("upsert", "b", NEW)
        version = swap(OTHER)
        writer = writer if door == "async" else pickle.loads(pickle.dumps(writer))
        with pytest.raises(UnknownVersionError, match=f"another space.*version='{version}'"):
            call("upsert", "c", NEW)
        assert call("delete", ["k1", "absent"]) == 1
        call("upsert", "d", NEW, version=version)
        call("upsert", "e", NEW)
        assert reader.list_keys(59) == ["d", "e"]
        earlier = rollback(path)
        wait_for(lambda: reader.info().version == earlier)
        with pytest.raises(UnknownVersionError, match="another space"):
            call("upsert", "f", NEW)
        call("close")
