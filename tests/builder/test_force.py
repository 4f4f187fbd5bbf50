"""A build that would take something from the current version needs `force`."""

import numpy as np
import pandas as pd
import pytest

from harness.programs import refusal, tonari
from tests.samples import clustered, names
from tonari_builder import BuildError, build, compact, create
from tonari_index import Index

KEYS, VECTORS = names(40), clustered(40, 4)
ITEMS = pd.DataFrame({"key": KEYS, "price": range(40), "brand": "x"})
WHOLE = {
    "keys": KEYS,
    "metric": "dot",
    "users": VECTORS[:3],
    "user_keys": ["u", "v", "w"],
    "aliases": {"first": "k0"},
    "items": ITEMS,
}
LOSSES = {
    "with the metric cosine, not dot (--metric)": {"metric": None},
    "without its users (--users)": {"users": None, "user_keys": None},
    "without its aliases (--aliases)": {"aliases": {"first": "no such key"}},
    "without its attribute 'brand' (--items)": {"items": ITEMS[["key", "price"]]},
    "with only 19 of its 40 items": {"limit": 19},
}


@pytest.mark.parametrize("kind", [{}, {"shards": 2}, {"live": True}], ids=str)
def test_each_loss_is_refused_before_training(tmp_path, monkeypatch, kind):
    before = build(VECTORS, tmp_path, **WHOLE, **kind).version
    with monkeypatch.context() as patched:
        for module in ("builder", "sharding.tasks"):
            patched.setattr(f"tonari_builder.{module}.Tuner", lambda *_: pytest.fail("trained"))
        for loss, options in LOSSES.items():
            with pytest.raises(BuildError, match="--force") as caught:
                build(VECTORS, tmp_path, **WHOLE | options, **kind)
            assert f"by one {loss}. " in str(caught.value)
    assert [it.name for it in (tmp_path / "versions").iterdir()] == [before]
    assert Index.open(tmp_path).info().version == before
    assert build(VECTORS, tmp_path, **WHOLE, **kind, limit=20).count == 20
    forced = build(VECTORS, tmp_path, keys=KEYS, limit=9, force=True, **kind)
    assert (forced.count, forced.metric, forced.users, forced.attributes) == (9, "cosine", 0, {})


def test_a_trial_by_the_command_names_every_loss(tmp_path):
    build(VECTORS, tmp_path / "shop", **WHOLE)
    np.save(tmp_path / "v.npy", VECTORS)
    command = "build", tmp_path / "v.npy", tmp_path / "shop", "--row-keys", "--limit", 10
    message = refusal(*command)
    for loss in ("not dot", "users", "aliases", "'price', 'brand'", "10 of its 40"):
        assert loss in message
    assert len(Index.open(tmp_path / "shop")) == 40
    assert not tonari(*command, "--force").returncode
    assert len(Index.open(tmp_path / "shop")) == 10


def test_what_came_only_from_writes_is_no_loss(tmp_path):
    build(VECTORS[:10], tmp_path, keys=KEYS[:10], items=ITEMS[["key", "price"]], live=True)
    Index.open(tmp_path).upsert(KEYS[10:], VECTORS[10:], [{"colour": "red"}] * 30)
    assert compact(tmp_path).count == 40
    with pytest.raises(BuildError, match=r"attribute 'price' .* only 4 of its 10 items"):
        build(VECTORS, tmp_path, keys=KEYS, limit=4, drop_changes=True)
    assert build(VECTORS, tmp_path, keys=KEYS, limit=5, items=ITEMS, drop_changes=True).count == 5


@pytest.mark.parametrize("shards", [1, 2])
def test_deleted_items_are_no_loss(tmp_path, shards):
    build(VECTORS, tmp_path, keys=KEYS, live=True, shards=shards)
    Index.open(tmp_path).delete(KEYS[10:])
    with pytest.raises(BuildError, match="only 4 of its 10 items"):
        build(VECTORS, tmp_path, keys=KEYS, limit=4, drop_changes=True)
    assert build(VECTORS, tmp_path, keys=KEYS, limit=10, drop_changes=True).count == 10


def test_a_created_index_keeps_its_metric_and_is_replaced_only_by_force(tmp_path):
    create(tmp_path, 4, "dot")
    Index.open(tmp_path).upsert(KEYS, VECTORS, [{"colour": "red"}] * 40)
    compact(tmp_path)
    with pytest.raises(BuildError, match=r"by one with the metric cosine, not dot \(--metric\)\."):
        build(VECTORS, tmp_path, keys=KEYS, limit=3, drop_changes=True)
    with pytest.raises(BuildError, match=r"already holds an index.*--force"):
        create(tmp_path, 8)
    assert not tonari("create", tmp_path, "--dim", 8, "--force").returncode
    assert (len(index := Index.open(tmp_path)), index.vector_size) == (0, 8)
    assert not tonari("rollback", tmp_path).returncode
    assert Index.open(tmp_path).list_keys() == KEYS


def test_a_damaged_index_is_built_again_without_force(tmp_path):
    version = build(VECTORS, tmp_path, **WHOLE).version
    (tmp_path / "versions" / version / "manifest.json").write_text("")
    assert build(VECTORS, tmp_path, keys=KEYS).count == 40
