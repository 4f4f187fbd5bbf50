"""A type widens where nothing is lost, is open until there is a value, and ends with the last."""

import json
import shutil
import tracemalloc
from contextlib import ExitStack
from datetime import date

import numpy as np
import pytest

from harness.fleet import route, shard_servers
from tests.oracle import keys_of
from tests.samples import clustered, names
from tonari import Client, InvalidQueryError, LimitError
from tonari._core.items import check_change
from tonari._core.steps import run
from tonari._wire.rpcs.items import UPDATE_ATTRIBUTES
from tonari_builder import BuildError, build, compact, create
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.changes.log import open_log
from tonari_index.format.directory import Directory
from tonari_index.sets import open_store

KEYS, VECTORS, ANY = names(30), clustered(30, 4), np.ones(4, np.float32)
LONG = 346218760129241550
BUILT = {
    "k0": {"price": 20, "owner": 177, "empty": None, "added": "28/01/2026", "stray": "n/a"},
    "k1": {"price": 18, "owner": 178, "code": LONG},
    "k10": {"weight": 1e308},
    "k2": {"price": 3, "weight": 0.5},
}


def shop(path, rows=BUILT, **options):
    lines = (json.dumps({"key": key, **values}) for key, values in rows.items())
    (table := path.with_suffix(".jsonl")).write_text("\n".join(lines))
    options = {"live": True, "types": {"added": "date"}} | options
    return build(VECTORS, path, keys=KEYS, items=table, **options)


def held(index, name):
    found = zip(keys := index.list_keys(), index.get_attributes(keys, name), strict=True)
    return {key: it[name] for key, it in found if it[name] is not None}


def passing(index, where):
    return set(keys_of(index.most_similar(ANY, topn=99, where=where)))


def bonuses(index, name):
    plain, boosted = (dict(index.most_similar(ANY, topn=99, boost=it)) for it in ({}, {name: 1}))
    added = {key: round(boosted[key] - it, 3) for key, it in plain.items()}
    return {key: it for key, it in added.items() if it}


# Each story writes, and is then sent the index in which to look for what it wrote.
def widen_a_price(index):
    index.update_attributes(["k1"], [{"price": 19.99}])
    index = yield
    assert held(index, "price") == {"k0": 20, "k1": 19.99, "k2": 3}
    assert index.info().attributes["price"] == "number"
    assert passing(index, {"price": {"gt": 19, "lt": 20}}) == {"k1"}


def fill_an_empty_column(index):
    assert passing(index, {"empty": {"gt": 5}}) == set()
    assert bonuses(index, "empty") == {}
    index.update_attributes(["k4"], [{"empty": 7}])
    index = yield
    assert held(index, "empty") == bonuses(index, "empty") == {"k4": 7}
    assert passing(index, {"empty": {"gt": 5}}) == {"k4"}


def mix_short_and_long_integers(index):
    index.update_attributes(["k2", "k3"], [{"owner": LONG}, {"owner": LONG + 1}])
    index.update_attributes(["k2", "k3"], [{"together": LONG}, {"together": 177}])
    index.update_attributes(["k2"], [{"long first": LONG}])
    index.update_attributes(["k3"], [{"long first": 177, "code": 177}])
    index = yield
    assert held(index, "owner") == {"k0": 177, "k1": 178, "k2": LONG, "k3": LONG + 1}
    assert held(index, "together") == {"k2": LONG, "k3": 177}
    assert held(index, "long first") == {"k2": str(LONG), "k3": "177"}
    for name in ("owner", "together", "long first", "code"):
        for key, value in held(index, name).items():
            assert passing(index, {name: int(value)}) == {key}
    assert passing(index, {"owner": {"lt": 200}}) == {"k0", "k1"}
    assert len(index.most_similar(ANY, topn=99, group_by="owner")) == len(index)
    with pytest.raises(InvalidQueryError, match="cannot tell apart"):
        passing(index, {"owner": float(LONG)})


def keep_a_declared_date(index):
    index.update_attributes(["k1"], [{"added": date(2026, 2, 28)}])
    index = yield
    assert index.info().declared_types == {"added": "date"}
    for value in ("28/02/2026", "soon", 7):
        with pytest.raises(InvalidQueryError, match=r"of type date.*ISO"):
            index.update_attributes(["k0", "k1"], [{"added": value}] * 2)
    assert passing(index, {"added": {"gte": "2026-02-01"}}) == {"k1"}


def forget_a_written_type(index):
    index.update_attributes(["k5", "k6", "k7"], [{"size": "n/a"}] * 3)
    index.delete("k5")
    index.upsert("k6", ANY, {})
    with pytest.raises(InvalidQueryError, match="of type text"):
        index.upsert(["k8", "new"], [ANY, ANY], [{"size": 5, "price": 1}, {}])
    assert "new" not in index
    index.update_attributes("k7", {"size": None})
    assert "size" not in index.info().attributes
    index.update_attributes("k8", {"size": 5})
    index = yield
    assert held(index, "size") == bonuses(index, "size") == {"k8": 5}


def forget_a_built_type(index):
    for key in ("k1", "k2", "k3", "k4"):
        with pytest.raises(InvalidQueryError, match="of type text"):
            index.update_attributes(key, {"stray": 5})
    index.update_attributes(["k3", "k0"], [{"stray": 5}, {"stray": 6}])
    index = yield
    assert held(index, "stray") == bonuses(index, "stray") == {"k0": 6, "k3": 5}


def forget_a_huge_number(index):
    index.upsert("huge", ANY, {"weight": 1e308})
    with pytest.raises(InvalidQueryError, match="past float32"):
        bonuses(index, "weight")
    index.delete(["k10", "huge"])
    index = yield
    assert bonuses(index, "weight") == {"k2": 0.5}


STORIES = [
    widen_a_price,
    fill_an_empty_column,
    mix_short_and_long_integers,
    keep_a_declared_date,
    forget_a_written_type,
    forget_a_built_type,
    forget_a_huge_number,
]


@pytest.fixture(scope="module", params=[1, 3], ids=["plain", "sharded"])
def built(request, tmp_path_factory):
    shop(path := tmp_path_factory.mktemp("types") / "shop", shards=request.param)
    return path, request.param


@pytest.fixture
def path(built, tmp_path):
    return shutil.copytree(built[0], tmp_path / "shop")


def finish(steps, index):
    with pytest.raises(StopIteration):
        steps.send(index)


@pytest.mark.parametrize("story", STORIES)
def test_types_change_with_their_values(path, story):
    next(steps := story(Index.open(path)))
    finish(steps, Index.open(path))


@pytest.mark.parametrize("then", ["compact", "replay", "roll back"])
def test_changed_types_last(built, path, then):
    if then == "roll back":
        shop(path, shards=built[1])
    index = Index.open(path)
    stories = [story(index) for story in STORIES]
    for steps in stories:
        next(steps)
    if then == "compact":
        compact(path)
    elif then == "replay":
        shop(path, shards=built[1], replay_since="2020-01-01")
    else:
        rollback(path)
    index = Index.open(path)
    for steps in stories:
        finish(steps, index)


def test_types_change_through_a_router_and_its_servers(tmp_path):
    shop(path := tmp_path / "shop", shards=2)
    with ExitStack() as stack:
        shards = stack.enter_context(shard_servers(path, [0, 1]))
        client = stack.enter_context(Client(stack.enter_context(route(*shards)).address))
        for story in STORIES:
            next(steps := story(client))
            finish(steps, client)
        client.update_attributes("k9", {"sold": "2026-01-31"}, types={"sold": "date"})
        assert client.info().declared_types == {"added": "date", "sold": "date"}


def test_a_type_ends_with_the_last_of_many_values(built, tmp_path):
    rows = {key: {"size": "L"} for key in KEYS}
    shop(path := tmp_path / "shop", rows, shards=built[1], types=None)
    (index := Index.open(path)).update_attributes(KEYS[1:], [{"size": None}] * 29)
    with pytest.raises(InvalidQueryError, match="of type text"):
        index.update_attributes("k1", {"size": 5})
    index.delete("k0")
    index.update_attributes("k1", {"size": 5})
    assert held(Index.open(path), "size") == {"k1": 5}


def test_a_replay_never_takes_values_from_a_build_that_has_some(built, path):
    Index.open(path).upsert("k4", ANY, {"empty": 7, "price": 1})
    rows = {"k4": {"empty": "S"}, "k5": {"empty": "M"}}
    options = {"shards": built[1], "types": None, "force": True, "replay_since": "2020-01-01"}
    with pytest.raises(BuildError, match="'empty', such as 7 for 'k4'"):
        shop(path, rows, **options)
    Index.open(path).update_attributes("k4", {"empty": None})
    shop(path, rows, **options)
    assert held(Index.open(path), "empty") == {"k5": "M"}


def test_a_shard_forgets_no_type_that_got_a_value_after_the_router_looked(tmp_path):
    shop(path := tmp_path / "shop", shards=2)
    (index := Index.open(path)).update_attributes("k1", {"empty": "L"})
    late = check_change("update", ["k2"], None, [{"empty": 7}])._replace(forgotten=["empty"])
    with pytest.raises(InvalidQueryError, match="of type text"):
        run(index._backend._current.parts[0].answer(UPDATE_ATTRIBUTES, late))


def test_a_snapshot_keeps_the_types_of_its_position(path):
    (index := Index.open(path)).update_attributes("k0", {"stray": 5})
    view = index._backend._current.view(0)
    types = view.info.attributes if view.manifest.shards else view.snapshot.attributes.types
    assert types["stray"] == "text"


def test_attributes_with_no_value_do_not_count_towards_the_limit(tmp_path):
    create(tmp_path, 4)
    (index := Index.open(tmp_path)).upsert("a", ANY, {f"a{it}": 1 for it in range(1_000)})
    with pytest.raises(LimitError, match="1,000 attributes"):
        index.upsert("b", ANY, {"price": 1})
    index.delete("a")
    index.upsert("b", ANY, {"price": 1})
    assert Index.open(tmp_path).get_attributes("b") == [{"price": 1}]


def test_memory_follows_what_was_written(tmp_path):
    create(tmp_path, 4)
    index, keys = Index.open(tmp_path), names(1_000)
    for value in (1, 2):
        index.upsert(keys, np.ones((1_000, 4)), [{f"a{it % 500}": value} for it in range(1_000)])
    tracemalloc.start()
    try:
        reader = Index.open(tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # A value for each item and attribute would take ten times this.
    assert peak < 6 << 20
    assert reader.get_attributes("k501", ["a1", "a2"]) == [{"a1": 2, "a2": None}]


def test_what_depends_on_the_rules_of_types_is_closed_to_a_reader_without_them(tmp_path):
    def requires():
        return directory.with_current(directory.manifest).requires

    shop(path := tmp_path / "shop", types=None)
    index, directory = Index.open(path), Directory(path)
    index.update_attributes("k1", {"owner": LONG, "price": 2.5})
    [entry] = open_log(open_store(directory, None)).read(0)[1]
    assert entry.startswith(b"[2,")
    compact(path)
    assert requires() == ["live", "types", "identity"]
    for live, required in ((True, ["live", "types", "identity"]), (False, ["identity"])):
        shop((directory := Directory(tmp_path / f"dated-{live}")).path, live=live)
        assert requires() == required
