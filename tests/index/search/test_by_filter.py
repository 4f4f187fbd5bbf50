"""Counts, facets and listings through every door, against plain Python."""

import random

import pytest

from tests.filtering import assert_agrees, facets_of, random_where
from tests.index.search import shop as catalogue
from tests.index.search.shop import KEYS
from tonari import InvalidQueryError

# A build keeps a column of long integers as text.
ITEMS = {
    key: {name: str(value) if name == "maker" else value for name, value in it.items()}
    for key, it in catalogue.ITEMS.items()
}


def test_generated_filters_get_plain_pythons_answers(shop):
    rng = random.Random(0)
    assert_agrees(shop, ITEMS, None, rng)
    for _ in range(6):
        assert_agrees(shop, ITEMS, random_where(rng, ITEMS), rng)


def test_the_defaults(shop):
    assert shop.count() == shop.count({}) == len(KEYS)
    assert list(shop.facets("price").items()) == facets_of(ITEMS, "price")[:20]
    assert list(shop.list_items()) == KEYS[:100]


def test_an_empty_page_keeps_its_place(shop):
    cursor = shop.list_items(limit=7).cursor
    empty = shop.list_items(cursor=cursor, limit=0)
    assert (empty, empty.cursor) == ({}, cursor)
    assert shop.list_items({"brand": "none"}).cursor is None
    assert shop.list_items(limit=len(KEYS)).cursor is None
    assert shop.facets("brand", limit=0) == {}


def test_an_index_with_no_attributes_lists_its_keys(ten):
    assert ten.list_items(limit=2) == {"a": {}, "b": {}}
    with pytest.raises(InvalidQueryError, match="has no attributes"):
        ten.facets("brand")


def test_a_foreign_or_damaged_cursor_is_refused(shop, ten):
    cursor = shop.list_items(limit=1).cursor
    with pytest.raises(InvalidQueryError, match=r"from another index: .* 'shop'"):
        ten.list_items(cursor=cursor)
    changed = cursor[:-8] + "AB"[cursor[-8] == "A"] + cursor[-7:]
    for damaged in (cursor[:-1], cursor[1:], cursor + "A", changed, "100", "k1 ?"):
        with pytest.raises(InvalidQueryError, match="damaged, or is no cursor"):
            shop.list_items(cursor=damaged)
    with pytest.raises(InvalidQueryError, match="page before"):
        shop.list_items(cursor=100)


def test_bad_input_is_refused_by_its_cause(shop):
    for call in shop.count, shop.list_items, lambda where: shop.facets("brand", where):
        with pytest.raises(InvalidQueryError, match="no attribute 'colour'"):
            call({"colour": "red"})
        with pytest.raises(InvalidQueryError, match="of type number"):
            call({"price": "low"})
        with pytest.raises(InvalidQueryError, match="must be a mapping"):
            call("brand")
    with pytest.raises(InvalidQueryError, match="no attribute 'colour'"):
        shop.facets("colour")
    with pytest.raises(InvalidQueryError, match="limit must be 0 or more"):
        shop.facets("brand", limit=-1)
    with pytest.raises(InvalidQueryError, match="not live"):
        shop.delete(where={"brand": "b1"})
