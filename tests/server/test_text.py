"""Text in queries and in writes, through every door, against what NumPy makes of the tiny model."""

import asyncio
import json
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest

from harness import probes
from harness.fleet import route, shard_servers
from harness.programs import HTTP, Server, wait_for
from tests.tiny_model import DIMENSIONS, WORDS, expected_vectors, tiny_model
from tonari import (
    AsyncClient,
    Client,
    DeadlineExceededError,
    InvalidQueryError,
    LimitError,
    OverloadedError,
    Query,
    SettingsError,
    UnknownKeyError,
    UnknownVersionError,
)
from tonari_builder import build
from tonari_index import Index
from tonari_index.text.embedding import Embedder

PROMPTS = {"query": "query ", "document": "passage "}
NAMES = {f"k{n}": f"{WORDS[n % 10]} {WORDS[10 + n % 17]}" for n in range(40)}
DOORS = "plain", "shards", "grpcio", "native", "http", "router"


def typed(text, seed=0):
    return expected_vectors([text], seed, PROMPTS["query"])[0]


def documents(texts, seed=0):
    return expected_vectors(list(texts), seed, PROMPTS["document"])


def shop(path, seed=0, **options):
    notes, prices = ["tea"] * len(NAMES), range(len(NAMES))
    table = pa.table({"key": [*NAMES], "name": [*NAMES.values()], "note": notes, "price": prices})
    model = tiny_model(path.parent / f"model{seed}", seed, prompts=PROMPTS)
    build(table, path, embed=model, text_columns="name,note", live=True, **options)
    return path


STORED = dict(zip(NAMES, documents(f"{it} tea" for it in NAMES.values()), strict=True))


def assert_page(page, *directions, without=(), topn=10):
    """Each item scores by the nearest of the directions."""
    units = np.array([it / np.linalg.norm(it) for it in directions])
    scores = {key: (units @ it).max() for key, it in STORED.items() if key not in without}
    best = sorted(scores, key=scores.get, reverse=True)[:topn]
    assert [key for key, _ in page] == best
    assert [score for _, score in page] == pytest.approx([scores[it] for it in best], abs=1e-5)


def assert_vector(index, key, text, seed=0):
    assert index.get_vectors([key])[0] == pytest.approx(documents([text], seed)[0], abs=1e-5)


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    plain, shards = shop(folder / "plain"), shop(folder / "shards", shards=2)
    with ExitStack() as stack:
        server = stack.enter_context(Server(plain, *HTTP, "--max-batch", 100))
        native = stack.enter_context(Server(shards, transport="native"))
        behind = stack.enter_context(shard_servers(shards, [0, 1], *HTTP))
        router = stack.enter_context(route(*behind, transport="http"))
        addresses = server.grpc, native.grpc, server.url, router.url
        opened = [Index.open(plain), Index.open(shards), *map(Client, addresses)]
        opened.append(Client(behind[0].address, "/0/2"))
        yield dict(zip((*DOORS, "shard"), map(stack.enter_context, opened), strict=True))


@pytest.fixture(params=DOORS)
def index(request, doors):
    yield (door := doors[request.param])
    door.delete(["new", "other"])


def test_text_is_one_more_positive(index):
    lamp, mug, key = typed("red lamp"), typed("blue mug"), STORED["k1"]
    assert_page(index.most_similar(text="red lamp"), lamp)
    assert_page(index.most_similar("k1", text="red lamp"), lamp + key, without=["k1"])
    assert_page(index.most_similar(negative="k1", text="red lamp"), lamp - key, without=["k1"])
    best = index.most_similar("k1", text="red lamp", strategy="best", explain=True)
    assert_page(best, lamp, key, without=["k1"])
    assert best.because == ["k1"] * 10
    assert_page(page := index.most_similar("no", text="red lamp", ignore_unknown=True), lamp)
    assert page.unknown == ["no"]
    floor = (page[2][1] + page[3][1]) / 2
    assert_page(index.most_similar(text="red lamp", min_score=floor), lamp, topn=3)
    assert_page(index.recommend(text="blue mug"), mug)
    assert_page(index.most_similar(text="mug " * 30 + "red " * 2_000), typed("mug " * 30))


def test_the_queries_of_a_batch_fail_alone(index):
    queries = [Query(text="red lamp"), Query("k1"), Query(text="mug", version="1-0"), Query("no")]
    lamp, key, old, unknown = index.most_similar_batch(queries, return_exceptions=True)
    assert_page(lamp, typed("red lamp"))
    assert_page(key, STORED["k1"], without=["k1"])
    assert (type(old), type(unknown)) == (UnknownVersionError, UnknownKeyError)
    first, second = index.most_similar_batch([Query(text="red lamp")] * 2, distinct=True)
    assert_page(second, typed("red lamp"), without=dict(first))


def test_search_is_text_and_keywords(index):
    assert index.search("red lamp") == index.most_similar(text="red lamp", keywords="red lamp")
    for strategy in "mean", "best":
        left = index.most_similar("no", keywords="lamp", ignore_unknown=True, strategy=strategy)
        assert set(dict(left)) == {key for key, name in NAMES.items() if "lamp" in name}
    for options in {}, {"negative": "k1", "strategy": "best"}, {"min_score": 0}:
        assert index.search(" \n", boost={"price": 1}, **options) == []
    assert_page(index.search("", positive="k1"), STORED["k1"], without=["k1"])


def test_a_write_embeds_the_text_that_it_leaves(index):
    index.upsert(["new", "other"], attributes=[{"name": "red mug", "price": 3}, {"name": ""}])
    assert_vector(index, "new", "red mug")
    assert_vector(index, "other", "other")
    index.upsert(["other"], own := np.ones((1, DIMENSIONS)), [{"name": "box", "tags": ["a"]}])
    index.update_attributes(["new", "other"], [{"note": "glass"}, {"name": "bag"}])
    assert_vector(index, "new", "red mug glass")
    assert index.get_vectors(["other"]) == pytest.approx(own)
    assert index.get_attributes(["new", "other"]) == [
        {"name": "red mug", "note": "glass", "price": 3, "tags": []},
        {"name": "bag", "note": None, "price": None, "tags": ["a"]},
    ]
    index.update_attributes(["new"], [{"name": None}])
    for attributes in None, [{"Name": "misspelt"}]:
        with pytest.raises(InvalidQueryError, match=r"'new' has no vector.*'name', 'note'"):
            index.upsert(["new"], attributes=attributes)
    with pytest.raises(UnknownKeyError):
        index.update_attributes(["new", "no"], [{"name": "cup"}] * 2)
    with pytest.raises(UnknownVersionError):
        index.upsert(["new"], None, [{"name": "cup"}], "1-0")
    assert_vector(index, "new", "glass")


@pytest.mark.parametrize("door", ["http", "router"])
def test_json_and_the_async_client(doors, door):
    async def ask():
        async with AsyncClient(address) as client:
            return await client.most_similar(text="red lamp")

    def call(name, request):
        return json.loads(probes.method(channel, name)(json.dumps(request).encode(), kind="json"))

    address = (index := doors[door])._backend.addresses[0]
    assert_page(asyncio.run(ask()), typed("red lamp"))
    with probes.channel(address) as channel:
        found = call("MostSimilar", {"query": {"search": "red lamp"}})["result"]["neighbors"]
        assert [it["key"] for it in found] == list(dict(index.search("red lamp")))
        item = {"key": "new", "attributes": {"values": {"name": {"text": "cup"}}}}
        first = call("UpsertItems", {"items": [item], "writeId": door})
        assert_vector(index, "new", "cup")
        edit = {"items": [item], "writeId": f"{door} edit"}
        second = call("UpdateAttributes", edit)
        index.update_attributes(["new"], [{"name": "bag"}])
        assert call("UpsertItems", {"items": [item], "writeId": door}) == first
        assert call("UpdateAttributes", edit) == second
    assert_vector(index, "new", "bag")
    index.delete(["new"])


def test_texts_count_against_a_limit(doors):
    with pytest.raises(LimitError, match=r"101 texts.*--max-batch"):
        doors["http"].upsert(range(101), attributes=[{"name": f"n{n}"} for n in range(101)])


@pytest.mark.parametrize("door", ["plain", "shards"])
def test_a_text_is_embedded_once(doors, door, monkeypatch):
    calls, embed = [], Embedder.embed
    monkeypatch.setattr(Embedder, "embed", lambda *it: calls.append(it[1]) or embed(*it))
    doors[door].most_similar_batch([Query(text=it) for it in ("mug", "cup", "mug")])
    doors[door].update_attributes(["k1"], [{"name": NAMES["k1"], "price": 1}])
    assert calls == [["mug", "cup"]]


@pytest.mark.parametrize("door", DOORS)
def test_racing_updates_lose_nothing(doors, door):
    def keep_setting(name, values):
        for value in values:
            index.update_attributes(["new"], [{name: value}])
            assert index.get_attributes(["new"])[0][name] == value

    (index := doors[door]).upsert(["new"], attributes=[{"name": "old"}])
    with ThreadPoolExecutor() as pool:
        list(pool.map(keep_setting, ("name", "note", "price"), (WORDS[:6], WORDS[6:12], range(12))))
    assert index.get_attributes(["new"], ["price"]) == [{"price": 11}]
    assert_vector(index, "new", f"{WORDS[5]} {WORDS[11]}")
    index.delete(["new"])


def test_text_follows_a_build_with_another_model(tmp_path):
    path = shop(tmp_path / "shop", shards=2)
    with ExitStack() as stack:
        behind = stack.enter_context(shard_servers(path, [0, 1], *HTTP))
        servers = map(stack.enter_context, (Server(path), route(*behind)))
        writers = [*(Client(it.address) for it in servers), Index.open(path, follow=True)]
        for writer in map(stack.enter_context, writers):
            writer.upsert(["new"], np.ones((1, DIMENSIONS)))
        pinned = Index.open(path)
        for seed, writer in enumerate(writers, 1):
            shop(path, seed, shards=2, drop_changes=True)
            writer.upsert(["new"], attributes=[{"name": "cup"}])
            assert_vector(Index.open(path), "new", "cup", seed)
            with pytest.raises(UnknownVersionError, match="another space"):
                writer.upsert(["new"], np.ones((1, DIMENSIONS)))
        with pytest.raises(UnknownVersionError, match="has replaced it"):
            pinned.upsert(["new"], attributes=[{"name": "mug"}])


def test_a_shard_refuses_text_from_a_router_that_knows_of_no_model_yet(doors):
    with pytest.raises(UnknownVersionError, match="embeds text"):
        doors["shard"].update_attributes(["k1"], [{"name": "cup"}])


def test_an_index_with_no_model_names_the_cure(tmp_path):
    build(np.eye(3), tmp_path / "index", keys=["a", "b", "c"], live=True)
    index = Index.open(tmp_path / "index")
    for call in (
        lambda: index.search("mug"),
        lambda: index.recommend(text="mug"),
        lambda: index.most_similar_batch([Query(text="mug")]),
        lambda: index.upsert(["d"], attributes=[{"name": "mug"}]),
    ):
        with pytest.raises(InvalidQueryError, match="--embed"):
            call()


def test_a_server_that_lacks_the_extra_answers_the_rest(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError")
    server = Server(shop(tmp_path / "shop"), env={"PYTHONPATH": str(tmp_path)})
    with server, Client(server.address) as client:
        assert "[embed]" in server.log
        queries = [Query("k1"), Query(text="mug")]
        page, error = client.most_similar_batch(queries, return_exceptions=True)
        assert_page(page, STORED["k1"], without=["k1"])
        assert isinstance(error, SettingsError)
        with pytest.raises(SettingsError, match=r"\[embed\]"):
            client.update_attributes(["k1"], [{"name": "cup"}])
        client.update_attributes(["k1"], [{"price": 1}])


STALLING = """
    import pathlib, time
    from tonari_index.text.embedding import Embedder

    here, embed = pathlib.Path(__file__).parent, Embedder.embed

    def stalling(self, texts, *rest):
        if "stall" in texts[0]:
            with (here / "steps").open("a") as steps:
                steps.write(".")
            while not (here / "go").exists():
                time.sleep(0.01)
        return embed(self, texts, *rest)

    Embedder.embed = stalling
"""


def test_a_busy_model_holds_up_nothing_else(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(STALLING))
    env, long = {"PYTHONPATH": str(tmp_path)}, "stall " * 1_000
    server = Server(shop(tmp_path / "shop"), "--max-queued", 1, env=env, transport="http")
    with server, Client(server.url) as client, ThreadPoolExecutor() as pool:
        items = [{"name": f"{long} {n}"} for n in range(5)]
        upsert = pool.submit(Client(server.url, timeout=2).upsert, range(5), None, items)
        try:
            wait_for((tmp_path / "steps").exists)
            with pytest.raises(OverloadedError):
                client.most_similar(text=long)
            assert_page(client.most_similar("k1", exact=True), STORED["k1"], without=["k1"])
            assert_page(client.most_similar(text="mug"), typed("mug"))
            client.upsert(["new"], attributes=[{"name": "cup"}])
            assert isinstance(upsert.exception(), DeadlineExceededError)
            client.info()
        finally:
            (tmp_path / "go").touch()
        client.most_similar(text="mug " * 1_000)
        assert ((tmp_path / "steps").read_text(), client.count()) == (".", len(NAMES) + 1)
