"""What key sets do, in either store."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from typer.testing import CliRunner

from harness.programs import Server, refusal, wait_for
from tests.index.sets.shop import ANY, KEYS, VECTORS, build_shop, members
from tests.redis_server import RedisServer
from tonari import Client, PermissionDeniedError, Query, UnknownSetError
from tonari_builder import build
from tonari_cli.main import app
from tonari_index import Index
from tonari_index.format.keys import ItemKeys
from tonari_index.sets.store import LOGGED_CHANGES

ALIASES = {"old1": "k1", "older1": "k1", "old2": "k2"}
_numbers = itertools.count()


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def store(request, tmp_path_factory):
    if request.param == "sqlite":
        yield tmp_path_factory.mktemp("sets") / "new folder" / "shared #1?.db"
    else:
        with RedisServer() as server:
            yield server.url


@pytest.fixture
def shop(tmp_path):
    """Its name is its own, so it starts with no sets in the shared store."""
    return build_shop(tmp_path / f"shop{next(_numbers)}", aliases=ALIASES)


@pytest.fixture(scope="module")
def served(tmp_path_factory, store):
    return build_shop(tmp_path_factory.mktemp("served") / "served")


@pytest.fixture(scope="module")
def replicas(served, store):
    """Clients of two servers, each a process of its own."""
    options = served, "--sets", store, "--workers", 1
    tokens = {"TONARI_READ_TOKEN": "read", "TONARI_WRITE_TOKEN": "write"}
    with (
        Server(*options, env=tokens) as first,
        Server(*options, env=tokens) as second,
        Client(first.address, token="write", timeout=60) as one,
        Client(second.address, token="write", timeout=60) as other,
    ):
        yield one, other, first.address


def test_readers_that_look_seldom_or_often_follow_random_changes(shop, store):
    writer, *readers = (Index.open(shop, sets=store) for _ in range(4))
    odd = ["", "007", "a\0b", "+k3", '"k4"\n', "くまモン🐻", "k5 "]
    pool, rng, model = [*KEYS[:8], *ALIASES, *odd], random.Random(0), set()
    writer.update_set("s")
    for _ in range(200):
        some, action = rng.sample(pool, rng.randrange(7)), rng.random()
        if action < 0.05:
            writer.delete_set("s")
            model, size = set(some), writer.update_set("s", add=some * 2)
        elif action < 0.1:
            model, size = set(some), writer.replace_set("s", some * 2)
        else:
            add, remove = some[::2], some[1::2]
            model, size = model.union(add) - set(remove), writer.update_set("s", add * 2, remove)
        assert size == len(model)
        expected = {ALIASES.get(key, key) for key in model}.intersection(KEYS)
        for reader, chance in zip(readers, (1, 0.3, 0.05), strict=True):
            if rng.random() < chance:
                assert members(reader, "s") == expected
                assert reader.list_sets() == {"s": size}


def test_keys_come_back_from_the_store_as_they_went(tmp_path, store):
    odd = ["007", "1e3", "null", '"k4"', "a\\b/c", "くまモン🐻", "a\x7f"]
    build(VECTORS[:8], shop := tmp_path / "odd", keys=["k1", *odd])
    Index.open(shop, sets=store).replace_set('"\\', [*odd, "k1\0tail", ""])
    assert members(Index.open(shop, sets=store), '"\\') == set(odd)
    assert Index.open(shop, sets=store).list_sets() == {'"\\': len(odd) + 2}


def test_sets_combine(shop, store):
    index = Index.open(shop, sets=store)
    for name, keys in {"a": KEYS[:30], "b": KEYS[20:], "c": KEYS[20:23], "none": []}.items():
        index.replace_set(name, keys)
    ranked = [key for key, _ in index.most_similar("k0", topn=100)]
    page = index.most_similar("k0", topn=5, allow_sets=["a", "b"], exclude_sets=["c", "none"])
    assert list(dict(page)) == [key for key in ranked if key in KEYS[23:30]][:5]
    assert index.most_similar("k0", allow_sets="none") == []


def test_an_unknown_name_is_never_an_empty_set(shop, store):
    index = Index.open(shop, sets=store)
    with pytest.raises(UnknownSetError, match="no key set 'sold'"):
        index.most_similar("k0", exclude_sets="sold")
    index.update_set("sold", "k1")
    assert members(index, "sold") == {"k1"}
    for misspelt in (lambda: index.update_set("sodl", remove="k1"), lambda: index.delete_set("x")):
        with pytest.raises(UnknownSetError) as caught:
            misspelt()
        assert "sold" not in str(caught.value)
    index.delete_set("sold")
    with pytest.raises(UnknownSetError):
        members(index, "sold")
    assert index.list_sets() == {}


def test_indexes_that_share_a_store_keep_their_sets_apart(shop, store, tmp_path):
    other = build_shop(tmp_path / f"{shop.name}-other")
    Index.open(shop, sets=store).replace_set("s", "k1")
    Index.open(other, sets=store).replace_set("s", "k2")
    assert [members(Index.open(it, sets=store), "s") for it in (shop, other)] == [{"k1"}, {"k2"}]


def test_only_what_changed_is_read_until_the_log_runs_out(shop, store):
    index, writer = (Index.open(shop, sets=store) for _ in range(2))

    def read():
        with mock.patch.object(ItemKeys, "find", autospec=True, side_effect=ItemKeys.find) as spy:
            return members(index, "s"), sum(len(call.args[1]) for call in spy.call_args_list)

    def filler(mark, count):
        return [f"{mark}{number}" for number in range(count)]

    writer.replace_set("s", ["k1", *filler("a", 1_000)])
    assert read() == ({"k1"}, 1_001)
    assert read() == ({"k1"}, 0)
    writer.update_set("s", add=["k1", "k2"])
    assert read() == ({"k1", "k2"}, 1)
    writer.update_set("s", remove="k1")
    size = writer.update_set("s", add=filler("b", LOGGED_CHANGES))
    assert read() == ({"k2"}, size)
    size = writer.update_set("s", add=["k3", *filler("c", LOGGED_CHANGES)], remove="k2")
    writer.update_set("s", add="k4")
    assert read() == ({"k3", "k4"}, size + 1)


def test_a_change_through_one_replica_applies_to_the_next_query_on_another(replicas):
    for number, key in enumerate(KEYS[:20]):
        writer, reader = replicas[number % 2], replicas[1 - number % 2]
        writer.update_set("turns", add=key, remove=KEYS[number - 1])
        assert members(reader, "turns") == {key}
    bad, good = reader.most_similar_batch(
        [Query(ANY, allow_sets="nope"), Query(ANY, allow_sets="turns")], return_exceptions=True
    )
    assert isinstance(bad, UnknownSetError)
    assert list(dict(good)) == [key]


def test_concurrent_writers_lose_nothing_and_readers_see_whole_changes(replicas):
    def write(number):
        client = replicas[number % 2]
        for at in range(2 * number, len(KEYS), 12):
            client.update_set("race", add=KEYS[at : at + 2])
            seen = members(client, "race")
            assert KEYS[at] in seen
            assert [key in seen for key in KEYS[::2]] == [key in seen for key in KEYS[1::2]]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    assert members(replicas[0], "race") == members(replicas[1], "race") == set(KEYS)


def test_sets_survive_a_swap_that_reorders_the_rows(replicas, served, store):
    client = replicas[0]
    client.replace_set("swap", ["k1", "k2", "launch"])
    assert members(client, "swap") == {"k1", "k2"}
    keys = ["launch" if key == "k2" else key for key in reversed(KEYS)]
    for source, names, expected in ((VECTORS[::-1], keys, "launch"), (VECTORS, KEYS, "k2")):
        version = build(source, served, keys=names).version
        wait_for(lambda version=version: client.info().version == version)
        assert members(client, "swap") == {"k1", expected}
        assert members(Index.open(served, sets=store), "swap") == {"k1", expected}


def test_writing_needs_the_write_token(replicas):
    replicas[0].replace_set("guarded", "k1")
    with Client(replicas[2], token="read") as reader:
        with pytest.raises(PermissionDeniedError):
            reader.update_set("guarded", add="k2")
        assert members(reader, "guarded") == {"k1"}


def test_the_command(shop, tmp_path):
    def sets(action, *arguments):
        command = ["sets", action, *map(str, (shop, *arguments))]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout

    file, empty = tmp_path / "keys.txt", tmp_path / "empty.txt"
    file.write_bytes(b"\xef\xbb\xbfk1\r\n\r\nk2 \r\n")
    empty.touch()
    assert sets("add", "s", "k3", "--file", file) == "s holds 3 keys.\n"
    assert sets("remove", "s", "k2") == "s holds 2 keys.\n"
    assert members(Index.open(shop), "s") == {"k1", "k3"}
    with pytest.raises(UnknownSetError):
        sets("remove", "t", "--file", empty)
    assert "An empty file empties" in refusal("sets", "replace", shop, "s")
    assert sets("replace", "s", "--file", empty) == "s holds 0 keys.\n"
    assert sets("list", "--json") == '{"s": 0}\n'
    assert sets("delete", "s") == "Deleted s.\n"
