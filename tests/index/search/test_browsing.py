"""Finding keys by how they start, and what an attribute holds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.index.search.shop import ITEMS, KEYS, ODD_KEYS, USERS
from tests.oracle import summary_of
from tonari import InvalidQueryError
from tonari._core.steps import run, run_async
from tonari._wire.rpcs.browsing import (
    FIND_ITEMS,
    FIND_KEYS,
    SUMMARISE_ATTRIBUTE,
    KeyPrefix,
    Summarise,
    TypedText,
)
from tonari_builder import build
from tonari_index import Index


@pytest.fixture(scope="module")
def ask(reach):
    """Asks what no method does."""

    def ask(name, rpc, call):
        target = reach(name)
        if hasattr(target, "_runner"):
            return target._runner.run(run_async(target._client._backend.answer(rpc, call)))
        return run(target._backend.answer(rpc, call))

    return ask


def test_keys_are_found_in_source_order(shop):
    prefixes = [
        "",
        "k",
        "k12",
        "k1499",
        "k14990",
        "K",
        "old",
        *ODD_KEYS,
        *(it[:2] for it in ODD_KEYS),
    ]
    for prefix in prefixes:
        assert shop.find_keys(prefix) == [it for it in KEYS if it.startswith(prefix)][:20]
    assert shop.find_keys("k", 0) == []
    assert shop.find_keys("k9", limit=10**12) == [it for it in KEYS if it.startswith("k9")]


@pytest.mark.parametrize("arguments", [(7,), (None,), ("\ud800",), ("k", -1), ("k", None)])
def test_a_bad_prefix_or_limit_is_refused(shop, arguments):
    with pytest.raises(InvalidQueryError):
        shop.find_keys(*arguments)


def test_users_are_found_apart_from_items(ask):
    wanted = [it for it in USERS if it.startswith("u1")][:5]
    assert ask("dot", FIND_KEYS, KeyPrefix("u1", 5, users=True)) == wanted
    with pytest.raises(InvalidQueryError, match="users"):
        ask("ten", FIND_KEYS, KeyPrefix("u1", 5, users=True))


def test_items_are_found_by_words_in_source_order(ask):
    branded = [it for it in KEYS if ITEMS[it].get("brand") in ("b1", "b10", "b11")]
    branded.sort(key=lambda it: ITEMS[it]["brand"] != "b1")
    assert [*ask("shop", FIND_ITEMS, TypedText("B1", ["brand"], 200)).keys] == branded[:200]
    for typed, key in {"YO": "new york", "まモ": "くまモン", "older-1": "k1"}.items():
        assert [*ask("shop", FIND_ITEMS, TypedText(typed)).keys] == [key]


def test_attributes_are_summarised(ask):
    for name in ("brand", "price", "stock", "new", "tags"):
        found = ask("shop", SUMMARISE_ATTRIBUTE, Summarise(name))
        assert (found.range, dict(found.counts)) == summary_of(
            it.get(name) for it in ITEMS.values()
        )
        assert [n for _, n in found.counts] == sorted(dict(found.counts).values(), reverse=True)
        assert not found.has_more
    few = ask("shop", SUMMARISE_ATTRIBUTE, Summarise("brand", 3))
    assert (len(few.counts), few.has_more) == (3, True)
    with pytest.raises(InvalidQueryError, match="colour"):
        ask("shop", SUMMARISE_ATTRIBUTE, Summarise("colour"))


def test_an_entity_is_found_by_its_title_with_spaces(tmp_path):
    keys = ["ENTITY/New_York", "New York", "ENTITY/New_Zealand", "ENTITY/Newt"]
    build(np.eye(4), tmp_path / "wiki", keys=keys)
    assert Index.open(tmp_path / "wiki").find_keys("ENTITY/New ") == keys[::2]
    assert Index.open(tmp_path / "wiki").find_keys("ENTITY/New Y") == keys[:1]
    assert Index.open(tmp_path / "wiki").find_keys("New Y") == ["New York"]


def test_a_rare_key_is_found_at_any_row(tmp_path):
    """The kernel passes over blocks of rows that cannot hold one."""
    keys = [f"ENTITY/{chr(0x4E00 + row)}_{'x' * (row % 9)}" for row in range(300)]
    build(np.ones((300, 2)), tmp_path / "rare", keys=keys, recall=1)
    index = Index.open(tmp_path / "rare")
    for key in keys:
        for prefix in (key, key[:8], key[:8] + " ", key.replace("_", " ")):
            assert index.find_keys(prefix) == [key]
        assert index.find_keys(key + "x" * 2_000) == []


@settings(max_examples=40)
@given(st.lists(st.text("ab\0é球", min_size=1, max_size=4), min_size=1, unique=True), st.data())
def test_the_kernel_agrees_with_python(tmp_path_factory, keys, data):
    path = tmp_path_factory.mktemp("keys") / "index"
    build(np.ones((len(keys), 2)), path, keys=keys, recall=1)
    index = Index.open(path)
    for prefix in data.draw(st.lists(st.text("ab\0é球", max_size=6), min_size=5)):
        assert index.find_keys(prefix, 4) == [it for it in keys if it.startswith(prefix)][:4]
