"""No replay or rollback gives an item an older value than was last written, or a twin."""

from datetime import UTC, datetime
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from harness.programs import tonari
from tests.samples import clustered, names
from tonari_builder import BuildError, build, compact
from tonari_builder.live import handover, replay
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.changes import merge_policy
from tonari_index.format.layout import owner

KEYS, VECTORS, LONG_AGO = names(30), clustered(30, 4), "2020-01-01"
MISFIT = r"another type than this build's attribute 'acl', such as \['secret'\] for 'k1'"
MOVED = next(it for it in KEYS if owner(it, 2) != owner("k0", 2))


@pytest.fixture(params=[1, 2], ids=["plain", "sharded"])
def shop(request, tmp_path):
    def shop(acl="public", keys=KEYS, **options):
        items = pd.DataFrame({"key": keys, "acl": [acl] * len(keys)})
        given = {"keys": keys, "items": items, "live": True, "shards": request.param}
        return build(VECTORS[: len(keys)], tmp_path, **given, **options).version

    return shop


def acl(path, key="k1"):
    return Index.open(path).get_attributes(key)[0]["acl"]


def hide(path):
    Index.open(path).update_attributes("k1", {"acl": ["secret"]})


@pytest.mark.parametrize("cure", ["force", "clear", "delete", "upsert"])
def test_a_rollback_that_would_undo_a_value_is_refused(shop, tmp_path, cure):
    first, _ = shop(), shop(["public"])
    hide(tmp_path)
    with pytest.raises(BuildError, match=f"{MISFIT}.*--force"):
        rollback(tmp_path)
    assert acl(tmp_path) == ["secret"]
    index = Index.open(tmp_path)
    if cure == "clear":
        index.update_attributes("k1", {"acl": None})
    elif cure == "delete":
        index.delete("k1")
    elif cure == "upsert":
        index.upsert("k1", VECTORS[1], {"price": 1})
    assert rollback(tmp_path, **{"force": True} if cure == "force" else {}) == first


def test_a_compacted_build_remembers_what_it_could_not_take(tmp_path, monkeypatch):
    monkeypatch.setattr(merge_policy, "MAX_BEHIND", 0)
    for value in ("public", ["public"]):
        items = pd.DataFrame({"key": KEYS, "acl": [value] * 30})
        build(VECTORS, tmp_path, keys=KEYS, items=items, live=True)
    hide(tmp_path)
    compact(tmp_path)
    with pytest.raises(BuildError, match=MISFIT):
        rollback(tmp_path)
    assert "Skipped values of another type" in tonari("rollback", tmp_path, "--force").stderr
    assert acl(tmp_path) == "public"


@pytest.mark.parametrize("longest", [0, 100], ids=["compacted", "followed"])
def test_a_replay_that_would_undo_a_value_is_refused(shop, tmp_path, monkeypatch, longest):
    monkeypatch.setattr(replay, "MAX_REPLAYED", longest)
    shop(["public"])
    hide(tmp_path)
    with pytest.raises(BuildError, match=f"{MISFIT}.*--types"):
        shop(replay_since=LONG_AGO)
    assert acl(tmp_path) == ["secret"]
    shop(replay_since=LONG_AGO, types="acl=tags")
    assert (acl(tmp_path), acl(tmp_path, "k2")) == (["secret"], ["public"])


@pytest.mark.parametrize("how", ["replay", "rollback"])
def test_a_value_written_at_the_last_moment_counts(shop, tmp_path, how):
    _, second, real = shop(), shop(["public"]), handover.declare

    def declare(*given):
        hide(tmp_path)
        return real(*given)

    with mock.patch.object(handover, "declare", declare), pytest.raises(BuildError, match=MISFIT):
        shop(replay_since=LONG_AGO) if how == "replay" else rollback(tmp_path)
    (index := Index.open(tmp_path)).delete("k2")
    assert (index.info().version, acl(tmp_path)) == (second, ["secret"])


def test_a_change_of_type_is_replayed_or_refused(shop, tmp_path):
    shop()
    Index.open(tmp_path).update_attributes(KEYS, [{"acl": ["secret"]}] * 30)
    if Index.open(tmp_path).info().shards > 1:
        with pytest.raises(BuildError, match="another type"):
            shop(replay_since=LONG_AGO)
        shop(["secret"], replay_since=datetime.now(UTC))
    else:
        shop(replay_since=LONG_AGO)
    assert acl(tmp_path) == ["secret"]


def with_alias(shop, **options):
    return shop(keys=[it for it in KEYS if it != MOVED], aliases={MOVED: "k0"}, **options)


def test_a_change_reaches_the_item_whose_alias_its_key_is(shop, tmp_path):
    with_alias(shop)
    shop(force=True)
    Index.open(tmp_path).update_attributes(MOVED, {"acl": "secret"})
    rollback(tmp_path)
    assert acl(tmp_path, "k0") == "secret"
    shop(force=True, drop_changes=True)
    Index.open(tmp_path).delete(MOVED)
    with_alias(shop, replay_since=LONG_AGO)
    assert "k0" not in Index.open(tmp_path)


def test_a_replayed_upsert_of_an_alias_adds_no_item(shop, tmp_path):
    shop()
    Index.open(tmp_path).upsert(MOVED, np.ones(4))
    terms = {"replay_since": LONG_AGO, "same_space": True}
    if Index.open(tmp_path).info().shards > 1:
        with pytest.raises(BuildError, match=f"another shard, such as '{MOVED}'.*--aliases"):
            with_alias(shop, **terms)
        terms["replay_since"] = datetime.now(UTC)
    with_alias(shop, **terms)
    assert len(Index.open(tmp_path)) == 29
