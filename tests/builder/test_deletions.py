"""A deletion outlives builds and rollbacks, and a replay gives each key its last state."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.releases import store_builds
from tests.samples import clustered, names
from tonari_builder import build, compact
from tonari_builder.rollback import rollback
from tonari_index import Index

KEYS, VECTORS, LONG_AGO = names(30), clustered(30, 4), "2020-01-01"
STORED = Path(__file__).parents[1] / "stored" / "two-builds"


def now():
    return datetime.now(UTC)


@pytest.fixture(params=[(1, 1, 1), (2, 3, 1)], ids=["plain", "resharded"])
def shop(request, tmp_path):
    """Builds from the source's last `count` rows, into another number of shards each time."""
    shards = iter(request.param * 3)

    def shop(vectors=VECTORS, count=30, **options):
        items = pd.DataFrame({"key": KEYS, "price": range(30)})[-count:]
        given = {"keys": KEYS[-count:], "items": items, "live": True, "force": True}
        return build(vectors[-count:], tmp_path, shards=next(shards), **given, **options)

    return shop


def missing(path):
    found = Index.open(path).resolve(KEYS)
    return [key for key, own in zip(KEYS, found, strict=True) if own is None]


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_deletion_outlives_a_late_replay_and_further_builds(shop, tmp_path, is_compacted):
    shop()
    Index.open(tmp_path).delete(["k0", "k20"])
    if is_compacted:
        compact(tmp_path)
    info = shop(-VECTORS, count=20, replay_since=now())
    assert "k20" not in Index.open(tmp_path)
    assert "Keys of the source that stay deleted: 1." in info.notes
    if is_compacted:
        compact(tmp_path)
    info = shop(keep=1)
    assert missing(tmp_path) == ["k0", "k20"]
    assert "Keys of the source that stay deleted: 2." in info.notes
    assert info.count == len(Index.open(tmp_path)) == 28


def test_only_an_upsert_or_drop_changes_ends_it(shop, tmp_path):
    shop()
    Index.open(tmp_path).delete(["k0", "k1", "k2"])
    shop(replay_since=now())
    Index.open(tmp_path).upsert("k0", np.ones(4))
    compact(tmp_path)
    shop(-VECTORS, replay_since=now())
    assert missing(tmp_path) == ["k1", "k2"]
    shop(drop_changes=True)
    shop()
    assert missing(tmp_path) == []


@pytest.mark.parametrize("how", ["rollback", "build"])
def test_it_holds_for_a_key_that_only_another_build_has(shop, tmp_path, how):
    shop()
    shop(count=20)
    assert Index.open(tmp_path).delete(["k0", "k20", "never"]) == 1
    compact(tmp_path)
    rollback(tmp_path) if how == "rollback" else shop(replay_since=now())
    assert missing(tmp_path) == ["k0", "k20"]


@pytest.mark.parametrize("how", ["replay", "rollback"])
def test_an_item_that_was_added_again_is_not_deleted(shop, tmp_path, how):
    shop(-VECTORS)
    shop()
    (index := Index.open(tmp_path)).delete(["k1", "k2", "k3"])
    index.upsert(["k2", "k1"], np.ones((2, 4)), [None, {"price": 99}])
    rollback(tmp_path) if how == "rollback" else shop(-VECTORS, replay_since=LONG_AGO)
    assert missing(tmp_path) == ["k3"]
    index = Index.open(tmp_path)
    np.testing.assert_allclose(index.get_vectors(["k1", "k2"]), -VECTORS[1:3], atol=1e-5)
    assert index.get_attributes(["k1", "k2"]) == [{"price": 99}, {"price": None}]


@pytest.mark.parametrize("how", ["replay", "rollback"])
def test_an_upsert_that_kept_an_items_attributes_brings_them_along(shop, tmp_path, how):
    shop(count=20)
    shop()
    Index.open(tmp_path).upsert(["k5", "k6"], np.ones((2, 4)), [None, {}])
    rollback(tmp_path) if how == "rollback" else shop(count=20, replay_since=LONG_AGO)
    assert Index.open(tmp_path).get_attributes(["k5", "k6"]) == [{"price": 5}, {"price": None}]


def test_a_deleted_key_does_not_come_back_as_an_alias(shop, tmp_path):
    shop(count=25, aliases={"first": "k20"})
    Index.open(tmp_path).upsert(["merged", "renamed"], np.ones((2, 4)))
    assert Index.open(tmp_path).delete(["first", "merged", "renamed"]) == 3
    aliases = {"first": "k20", "merged": "k21", "renamed": "k0", "other": "k21"}
    info = shop(aliases=aliases, replay_since=now())
    assert {"Keys", "Aliases"} <= {it.split()[0] for it in info.notes if "stay deleted" in it}
    assert Index.open(tmp_path).resolve(list(aliases)) == [None, None, None, "k21"]
    shop()
    assert missing(tmp_path) == ["k0", "k20"]


def test_an_item_that_was_deleted_by_a_replayed_alias_stays_deleted(shop, tmp_path):
    shop(count=25)
    Index.open(tmp_path).delete("first")
    shop(aliases={"first": "k0"}, replay_since=LONG_AGO)
    shop()
    assert missing(tmp_path) == ["k0"]


@pytest.mark.parametrize("builds", [1, 2])
def test_it_outlives_the_build_that_replaces_damaged_files(shop, tmp_path, builds):
    for _ in range(builds):
        shop()
    Index.open(tmp_path).delete("k1")
    compact(tmp_path)
    current = (tmp_path / "CURRENT").read_text().split()[0]
    next((tmp_path / "versions" / current).rglob("vectors.npy")).unlink()
    shop(replay_since=now())
    assert missing(tmp_path) == ["k1"]


@pytest.fixture(params=["plain", "sharded"])
def released(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "shop")


@pytest.mark.parametrize("is_compacted", [False, True])
def test_deletions_that_a_release_compacted_last_too(released, is_compacted):
    if is_compacted:
        compact(released)
    build(store_builds.VECTORS, released, keys=store_builds.KEYS, replay_since=now(), force=True)
    assert Index.open(released).list_keys() == ["k1", *store_builds.KEYS[3:]]


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_rollback_between_builds_of_a_release_keeps_the_upserts(released, is_compacted):
    if is_compacted:
        compact(released)
    rollback(released, report=pytest.fail)
    assert Index.open(released).list_keys() == [*store_builds.KEYS[3:], "k1", "new"]
