"""Work by filter on a live index, with and without shards, against plain Python."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf.struct_pb2 import Struct

from harness.fleet import route, shard_servers
from harness.programs import Server
from tests.filtering import assert_agrees, every_item, filled, passing, random_where
from tests.redis_server import RedisServer
from tests.samples import clustered, names
from tonari import Client, InvalidQueryError, methods
from tonari._core.steps import run
from tonari._wire.rpcs import filters
from tonari._wire.rpcs.lookups import LIST_KEYS, RowRange
from tonari.v1 import search_pb2 as pb
from tonari_builder import build, compact
from tonari_builder.live.compaction import seal
from tonari_index import Index
from tonari_index.changes import writes
from tonari_index.changes.log import open_log
from tonari_index.format.directory import Directory
from tonari_index.sets import open_store
from tonari_index.shards import by_filter

VECTOR = np.ones(4)
SHARDS = pytest.mark.parametrize("shards", [1, 3])


def random_item(rng):
    item = {
        "brand": f"b{min(rng.randrange(30), rng.randrange(30))}",
        "price": rng.choice([rng.randrange(40) / 4, -0.0]),
        "stock": rng.randrange(5),
        "new": rng.random() < 0.3,
        "tags": rng.sample(["gift", "red", "large", "球"], rng.randrange(4)),
        "added": f"2026-01-{rng.randrange(10, 20)}",
    }
    return {name: it for name, it in item.items() if rng.random() < 0.9}


def build_shop(path, rng, count, shards):
    items = {key: random_item(rng) for key in names(count)}
    columns = {name for it in items.values() for name in it}
    table = pa.table(
        {"key": list(items)} | {n: [it.get(n) for it in items.values()] for n in columns}
    )
    build(clustered(count, 4), path, keys=list(items), items=table, live=True, shards=shards)
    return items


def write_something(index, items, rng):
    """Makes one write, and the same change to `items`."""
    keys = rng.sample(names(260), rng.choice([1, 3, 12]))
    action = rng.choice(["upsert", "upsert", "vectors", "update", "update", "delete"])
    if action == "delete":
        index.delete(keys)
        for key in keys:
            items.pop(key, None)
    elif action == "update":
        keys = [key for key in keys if key in items]
        chosen = rng.sample(["brand", "price", "stock", "tags", "new"], rng.choice([1, 2]))
        values = [{name: random_item(rng).get(name) for name in chosen} for _ in keys]
        index.update_attributes(keys, values)
        items |= {key: items[key] | it for key, it in zip(keys, values, strict=True)}
    else:
        values = [random_item(rng) for _ in keys] if action == "upsert" else None
        index.upsert(keys, [VECTOR] * len(keys), values)
        items |= zip(keys, values or [items.get(key, {}) for key in keys], strict=True)


def reach(door, path, stack):
    if door == "process":
        return Index.open(path)
    if door == "server":
        server = stack.enter_context(Server(path))
    else:
        server = stack.enter_context(route(*stack.enter_context(shard_servers(path, [0, 1]))))
    return stack.enter_context(Client(server.address))


@pytest.mark.parametrize(
    ("door", "shards"), [("process", 1), ("process", 3), ("server", 1), ("router", 2)]
)
def test_generated_filters_and_writes_get_plain_pythons_answers(tmp_path, door, shards):
    rng = random.Random(shards)
    items = build_shop(path := tmp_path / "shop", rng, 200, shards)
    with ExitStack() as stack:
        index = reach(door, path, stack)
        for turn in range(16):
            for _ in range(3):
                write_something(index, items, rng)
            if turn == 8:
                compact(path)
            elif turn % 3 == 1:
                seal(path)
            assert_agrees(index, items, where := random_where(rng, items), rng)
            if len(doomed := passing(items, where)) < 25:
                assert index.delete(where=where) == len(doomed)
                items = {key: it for key, it in items.items() if key not in doomed}
        assert every_item(index) == filled(items)


def test_facets_are_exact_where_no_shard_tells_all_its_values(tmp_path, monkeypatch):
    rng = random.Random(0)
    items = build_shop(tmp_path / "shop", rng, 200, 3)
    index = Index.open(tmp_path / "shop")
    monkeypatch.setattr(by_filter, "FIRST_VALUES", 1)
    monkeypatch.setattr(by_filter, "GROWTH", 2)
    monkeypatch.setattr(by_filter, "MAX_VALUES", 5)
    monkeypatch.setattr(by_filter, "SPARE_ITEMS", 1)
    for _ in range(12):
        write_something(index, items, rng)
        assert_agrees(index, items, random_where(rng, items), rng)


@SHARDS
def test_facets_have_the_types_that_attributes_have(make, shards):
    index = Index.open(make(shards=shards))
    values = [2**60, 2**60, 2**60 + 1, 10**30, 10**30, 10**30, 9 * 10**29, 7]
    index.update_attributes(names(8), [{"price": it, "new": it == 7} for it in values])
    found = list(index.facets("price", limit=4).items())
    assert found == [(str(10**30), 3), (2**60, 2), (7, 1), (8, 1)]
    assert list(index.facets("price", limit=99))[-2:] == [2**60 + 1, str(9 * 10**29)]
    assert [type(it) for it, _ in found] == [str, int, int, int]
    assert [(repr(it), n) for it, n in index.facets("new").items()] == [("False", 7), ("True", 1)]
    index.update_attributes(["k9"], [{"price": 8.0}])
    index.update_attributes(["k10"], [{"price": 0.5}])
    assert repr(index.facets("price", {"price": {"lt": 9}})) == "{8.0: 2, 0.5: 1, 7.0: 1}"


def test_a_tag_that_an_item_lists_twice_counts_once(tmp_path):
    tags = [["b", "a", "b"], ["a"], [], ["c", "c"]]
    build(np.eye(4), tmp_path / "i", keys=names(4), items=pa.table({"key": names(4), "t": tags}))
    index = Index.open(tmp_path / "i")
    assert list(index.facets("t").items()) == [("a", 2), ("b", 1), ("c", 1)]
    assert index.count({"t": {"all": ["c", "a"]}}) == 0
    assert index.count({"t": {"all": ["b", "a", "b"]}}) == 1


@SHARDS
def test_no_write_or_compaction_makes_pages_skip_or_repeat(tmp_path, shards):
    rng = random.Random(0)
    items = build_shop(path := tmp_path / "shop", rng, 200, shards)
    index, throughout, listed, cursor = Index.open(path), list(items), [], None
    for turn in range(1_000):
        page = index.list_items(cursor=cursor, limit=12)
        listed += page
        if not (cursor := page.cursor):
            break
        # The item that the cursor follows goes too.
        index.delete(gone := list(page)[-2:])
        items = {key: it for key, it in items.items() if key not in gone}
        write_something(index, items, rng)
        throughout = [key for key in throughout if key in items]
        if turn % 3 == 2:
            (seal if turn % 2 else compact)(path)
    assert len(throughout) > 100
    assert [key for key in listed if key in throughout] == throughout


def test_a_cursor_from_another_build_is_refused(make):
    cursor = Index.open(make()).list_items(limit=3).cursor
    with pytest.raises(InvalidQueryError, match="another build"):
        Index.open(make()).list_items(cursor=cursor)


@SHARDS
def test_list_keys_skips_nothing_when_items_are_deleted_between_its_calls(
    make, monkeypatch, shards
):
    index = Index.open(path := make(shards=shards))
    monkeypatch.setattr(methods, "KEYS_PER_CALL", 20)
    answer, other, calls = index._backend.answer, Index.open(path), []

    def after_a_compaction(rpc, call):
        assert len(calls) < 15, "It starts again at every compaction, and may never end."
        if getattr(call, "cursor", ""):
            other.delete([f"k{len(calls)}"])
            compact(path)
        calls.append(call)
        return answer(rpc, call)

    monkeypatch.setattr(index._backend, "answer", after_a_compaction)
    assert index.list_keys()[-25:] == names(40)[15:]


def test_a_router_holds_pages_of_keys_to_the_position_that_it_is_given(make):
    with ExitStack() as stack:
        client = reach("router", make(shards=2), stack)
        first = run(client._backend.answer(LIST_KEYS, RowRange(0, 10)))
        client.delete(first.keys[:5])
        rest = run(client._backend.answer(LIST_KEYS, RowRange(10, 99, position=first.position)))
        assert first.keys + rest.keys == names(40)


EMPTY = [
    {},
    {"$and": []},
    {"$or": []},
    {"$not": {}},
    {"$and": [{}, {"$and": []}]},
    {"$or": [{}, {"brand": "a"}]},
    {"$not": {"$or": []}},
    {"$not": {"brand": []}},
    {"brand": {"not": []}},
]


@SHARDS
def test_an_empty_filter_deletes_nothing(make, shards):
    index = Index.open(make(shards=shards))
    for where in EMPTY:
        with pytest.raises(InvalidQueryError, match="where is empty"):
            index.delete(where=where)
    for given in {}, {"where": Struct()}, {"where_json": "{}"}, {"where_json": '{"$and": []}'}:
        with pytest.raises(InvalidQueryError, match="empty"):
            filters.DELETE_MATCHING.read_call(pb.DeleteMatchingRequest(**given))
    with pytest.raises(InvalidQueryError, match="given neither"):
        index.delete()
    with pytest.raises(InvalidQueryError, match="given both"):
        index.delete([], where={"brand": "a"})
    with pytest.raises(InvalidQueryError, match="no attribute 'brnad'"):
        index.delete(where={"brnad": {"not": "a"}})
    assert index.delete(where={"brand": []}) == 0
    assert (index.count(), index.info().position) == (40, 0)


@SHARDS
@pytest.mark.parametrize(("brand", "count"), [("a", 20), ("c", 0)])
def test_a_deletion_that_is_sent_again_is_not_made_again(make, shards, brand, count):
    index, call = Index.open(make(shards=shards)), filters.check_deletion({"brand": brand})
    assert run(index._backend.answer(filters.DELETE_MATCHING, call)).items == count
    index.upsert(["k0", "new"], [VECTOR] * 2, [{"brand": brand}] * 2)
    assert run(index._backend.answer(filters.DELETE_MATCHING, call)).items == count
    assert index.count({"brand": brand}) == 2


@pytest.fixture(params=["sqlite", "redis"])
def sets(request):
    if request.param == "sqlite":
        yield None
    else:
        with RedisServer() as server:
            yield server.url


def test_a_deletion_that_was_overtaken_holds_other_writes_back(make, monkeypatch, sets):
    path, find, tries = make(shards=3, sets=sets), by_filter.ShardedFilters._with_matches, []
    index, other = Index.open(path, sets=sets), Index.open(path, sets=sets)
    monkeypatch.setattr(by_filter, "MIN_HOLD_SECONDS", 20)
    late = threading.Thread(target=other.update_attributes, args=[["k3"], [{"brand": "a"}]])

    def overtaken(shards, change):
        tries.append((yield from find(shards, change)))
        if len(tries) == 1:
            other.update_attributes(["k0", "k1"], [{"brand": "b"}, {"brand": "a"}])
        else:
            late.start()
            late.join(0.2)
        return tries[-1]

    monkeypatch.setattr(by_filter.ShardedFilters, "_with_matches", overtaken)
    assert index.delete(where={"brand": "a"}) == 20
    late.join(10)
    assert (len(tries), late.is_alive()) == (2, False)
    assert other.list_keys() == ["k0", *names(40)[3::2]]


def test_a_hold_whose_writer_is_gone_ends_by_itself(make, sets):
    index = Index.open(path := make(shards=2, sets=sets), sets=sets)
    open_log(open_store(Directory(path), sets)).hold("gone", 0.2)
    assert index.delete(["k1"]) == 1


def test_short_writes_do_not_keep_a_long_one_out_of_redis(make, monkeypatch):
    with RedisServer() as server:
        path = make(sets=server.url)
        index, other = (Index.open(path, sets=server.url) for _ in range(2))
        find, racers = writes.LogWriter._matching, []

        def slowly(*given):
            keys = find(*given)
            racers.append(threading.Thread(target=other.upsert, args=[f"n{len(racers)}", VECTOR]))
            racers[-1].start()
            time.sleep(0.1)
            return keys

        monkeypatch.setattr(writes.LogWriter, "_matching", slowly)
        assert index.delete(where={"brand": "a"}) == 20
        for it in racers:
            it.join()
        assert other.count() == 20 + len(racers)


@pytest.mark.parametrize(("door", "shards"), [("process", 1), ("router", 2)])
def test_a_deletion_never_takes_half_of_a_racing_write(make, door, shards):
    path, keys, done = make(shards=shards), names(40), threading.Event()

    def flip(writer):
        while not done.is_set():
            for brand in "ab":
                writer.upsert(keys, [VECTOR] * 40, [{"brand": brand}] * 40)

    Index.open(path).update_attributes(keys, [{"brand": "a"}] * 40)
    with ExitStack() as stack:
        index = reach(door, path, stack)
        flipping = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(done.set)
        writers = [flipping.submit(flip, it) for it in (index, Index.open(path))]
        for _ in range(15):
            assert index.delete(where={"brand": "a"}) in (0, 40)
            assert index.facets("brand") in ({}, {"a": 40}, {"b": 40})
    assert [it.result() for it in writers] == [None, None]


@pytest.mark.parametrize("shards", [1, 2])
def test_more_items_than_a_call_may_name_are_deleted_in_one_step(tmp_path, shards):
    keys = names(100_010)
    table = pa.table({"key": keys, "n": range(len(keys))})
    given = {"keys": keys, "items": table, "live": True, "recall": 1, "shards": shards}
    build(np.ones((len(keys), 2), np.float32), tmp_path / "i", **given)
    assert Index.open(tmp_path / "i").delete(where={"n": {"gte": 3}}) == 100_007
    assert Index.open(tmp_path / "i").list_keys() == keys[:3]
