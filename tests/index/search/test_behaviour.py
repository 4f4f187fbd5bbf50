"""One suite for Index, Client and AsyncClient, for a sharded directory, and through a router."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import tonari
from tests.index.search.shop import (
    COPIES,
    DIMENSIONS,
    ITEMS,
    KEYS,
    ODD_KEYS,
    ORACLE,
    ROWS,
    VECTORS,
    ZEROS,
)
from tests.oracle import assert_same_page, keys_of
from tonari import InvalidQueryError, Query, UnknownKeyError


def true_page(*args, **options):
    return ORACLE.page(Query(*args, **options))


def test_a_result_is_a_list_of_pairs(shop):
    result, expected = shop.most_similar("k1", exact=True), true_page(["k1"])
    assert_same_page(result, expected)
    assert list(dict(result)) == keys_of(expected)
    assert result[1:3] == [result[1], result[2]]
    assert (type(result[0][0]), type(result[0][1])) == (str, float)
    assert (result.exact, result.plan, result.version) == (True, "exact", shop.info().version)
    assert (result.unknown, result.unknown_filtered, result.attributes) == ([], 0, [])
    copy = pickle.loads(pickle.dumps(result))
    assert (copy, copy.plan) == (result, "exact")


def test_excluding_the_true_top_ten_gives_the_next_ten(shop):
    twenty = true_page(["k1"], topn=20)
    result = shop.most_similar("k1", exclude=keys_of(twenty[:10]), exact=True)
    assert_same_page(result, twenty[10:])


def test_a_page_stands_for_its_keys(shop):
    thirty = true_page(["k1"], topn=30)
    first = shop.most_similar("k1", exact=True)
    second = shop.most_similar("k1", exclude=first, exact=True)
    assert_same_page(second, thirty[10:20])
    for both in (
        first + second,
        [first, second],
        [*first, *dict(second)],
        [first, *dict(second)],
        iter([*first, *second]),
        json.loads(json.dumps(first + second)),
    ):
        [third] = shop.most_similar_batch([Query("k1", exclude=both, exact=True)])
        assert_same_page(third, thirty[20:])
        assert third.unknown_filtered == 0
    assert shop.most_similar("k1", allow=second, exact=True) == second


def test_a_key_set_takes_a_page(ten):
    page = ten.most_similar("a", topn=6)
    assert ten.replace_set("shown", page[:2]) == 2
    assert ten.update_set("shown", add=page[2:4], remove=page[:1]) == 3
    assert ten.most_similar("a", allow_sets="shown") == page[1:4]
    ten.delete_set("shown")
    # Here the numbers could be weights.
    with pytest.raises(InvalidQueryError, match="no key"):
        ten.get_mean_vectors([page])


def test_a_sorted_slice_keeps_its_own_attributes(shop):
    page = shop.most_similar("k1", with_attributes=True)
    own = dict(zip(dict(page), page.attributes, strict=True))
    page.sort()
    assert page.attributes == [own[key] for key, _ in page]
    assert (page[2:5].attributes, page[2:5].version) == (page.attributes[2:5], page.version)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"exclude": list("abcdefghi"), "topn": 2}, "j"),
        ({"exclude": list("abcdefghij")}, ""),
        ({"topn": 10}, "bcdefghij"),
        ({"topn": 10**30}, "bcdefghij"),
        ({"topn": 0}, ""),
        ({"allow": []}, ""),
        ({"allow": None, "exclude": None, "restrict_vocab": 0}, "bcdefghij"),
        ({"allow": ["b", "b", "c", "a"], "exclude": ["c", "c"]}, "b"),
        ({"restrict_vocab": 3}, "bc"),
        ({"restrict_vocab": 99}, "bcdefghij"),
        ({"negative": [("a", 0.5), "b"]}, "cdefghij"),
        ({"min_score": 1.5}, ""),
        ({"offset": 9}, ""),
    ],
)
def test_a_page_holds_what_is_eligible(ten, options, expected):
    assert sorted(keys_of(ten.most_similar("a", **options))) == list(expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: "85123",
        lambda: 85123,
        lambda: np.int64(85123),
        lambda: {"85123"},
        lambda: (key for key in ["85123"]),
        lambda: np.array(["85123"]),
        lambda: np.array([85123]),
        lambda: np.array(85123),
        lambda: [np.str_("85123"), np.int32(85123)],
        lambda: pd.Series([85123], index=[5]),
        lambda: pd.Series(["85123"], dtype="category"),
        lambda: {"85123": 2}.keys(),
    ],
)
def test_keys_come_in_any_container(shop, make):
    vector = VECTORS[KEYS.index("85123")]
    assert keys_of(shop.most_similar(vector, allow=make())) == ["85123"]
    others = shop.most_similar(vector, exclude=make(), exact=True)
    assert_same_page(others, true_page(["85123"]))
    assert others.unknown_filtered == 0
    assert "85123" not in dict(shop.most_similar(make()))


def test_a_query_keeps_its_generator(shop):
    top = keys_of(true_page(["k1"], topn=3))
    query = Query("k1", exclude=iter(top))
    first, second = shop.most_similar_batch([query, query])
    assert first == second
    assert not set(top) & set(dict(second))


@pytest.mark.parametrize("key", ODD_KEYS)
def test_odd_keys_are_kept_exactly(shop, key):
    vector = VECTORS[KEYS.index(key)]
    assert shop.most_similar(vector, topn=1, exact=True)[0][0] == key
    assert key not in dict(shop.most_similar(vector, exclude=["k3", key, "nul"]))
    assert shop.resolve([key, key + "\0", ""]) == [key, None, None]


def test_copies_come_in_source_order_and_zeros_never(shop):
    for exact in (False, True):
        assert keys_of(shop.most_similar(VECTORS[20], topn=4, exact=exact)) == COPIES[:4]
    assert set(KEYS) - set(dict(shop.most_similar("k1", topn=ROWS))) == {"k1", *ZEROS}


@pytest.mark.parametrize("options", [{}, {"strategy": "best"}, {"offset": 5}, {"exact": True}])
def test_negatives_do_not_stand_in_for_unknown_positives(shop, options):
    query = Query(["newer", "newest"], ["k1"], ignore_unknown=True, **options)
    with pytest.raises(UnknownKeyError, match="'newer', 'newest' are not in the index"):
        shop.most_similar(**vars(query))
    failed, opposites = shop.most_similar_batch(
        [query, Query(negative=["k1", "newer"], ignore_unknown=True, exact=True)],
        return_exceptions=True,
    )
    assert isinstance(failed, UnknownKeyError)
    assert_same_page(opposites, true_page(negative=["k1"]))


@pytest.mark.parametrize(("inputs", "topn"), [(300, 5), (300, 900), (60, 2_000)])
def test_the_best_of_many_inputs(shop, inputs, topn):
    query = Query(KEYS[400 : 400 + inputs], ["k1"], topn, exclude=["k5"], strategy="best")
    expected = ORACLE.page(query)
    assert_same_page(shop.most_similar(**vars(query) | {"exact": True}), expected)
    before, usual, after = shop.most_similar_batch([Query("k2"), query, Query("k2")])
    assert before == after
    assert len(usual) == len(expected)
    assert len(set(keys_of(usual)) & set(keys_of(expected))) >= 0.8 * len(expected)


def test_unknown_keys(shop):
    with pytest.raises(UnknownKeyError, match="Key 'newer' is not in the index") as raised:
        shop.most_similar(["k1", "newer"])
    assert isinstance(raised.value, KeyError)
    filters = {"exclude": ["gone", "k5"], "allow": [*KEYS, "x", "y"]}
    result = shop.most_similar(["k1", "newer"], ["z"], ignore_unknown=True, exact=True, **filters)
    assert_same_page(result, true_page(["k1"], exclude=["k5"]))
    assert (result.unknown, result.unknown_filtered) == (["newer", "z"], 3)
    with pytest.raises(UnknownKeyError, match="No input is left"):
        shop.most_similar("newer", ignore_unknown=True)
    with pytest.raises(UnknownKeyError, match="and 4,995 more") as raised:
        shop.most_similar([f"{number}{'é' * 300}" for number in range(5_000)])
    assert len(str(raised.value)) < 500


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": None}, "no input"),
        ({"topn": -1}, "topn must be 0 or more"),
        ({"topn": 2.5}, "topn must be a whole number"),
        ({"topn": None}, "distances"),
        ({"exclude": [85123.0]}, "strings or ints"),
        ({"exclude": pd.Series([85123, None])}, "strings or ints"),
        ({"allow": np.array([1.0])}, "strings or ints"),
        ({"exclude": [("k1", "k2")]}, "tuple"),
        ({"exclude": b"k1"}, "bytes"),
        ({"exclude": [True]}, "bool"),
        ({"exclude": pd.DataFrame({"id": ["k1"]})}, "one column"),
        ({"exclude": ["\ud800"]}, "not valid Unicode"),
        ({"positive": [0.1] * 3}, "3 dimensions"),
        ({"positive": {"k1": 2}}, "items"),
        ({"positive": np.ones(3)}, "3 dimensions was given, but the index has 34"),
        ({"positive": np.full(DIMENSIONS, np.nan)}, "NaN"),
        ({"positive": np.zeros(DIMENSIONS)}, "add up to zero"),
        ({"positive": [("k1", float("nan"))]}, "finite"),
        ({"positive": [("k1", 0)]}, "add up to zero"),
        ({"negative": "k1"}, "add up to zero"),
        ({"negative": "old-1"}, "add up to zero"),
        ({"negative": [("k2", -1)]}, "already pushes away"),
        ({"positive": ZEROS[0]}, "'k7' is all zeros"),
        ({"restrict_vocab": -1}, "restrict_vocab"),
        ({"min_score": float("nan")}, "min_score"),
        ({"exact": "no"}, "True or False"),
        ({"where": {"colour": "red"}}, r"no attribute 'colour'.*'brand' \(text\)"),
        ({"where": {"brand": 7}}, r"'brand' is of type text.*'price' \(number\)"),
        ({"where": {"brand": {"lt": 3}}}, "'brand' is of type text"),
        ({"where": {"price": "20"}}, "'price' is of type number"),
        ({"where": {"stock": True}}, "'stock' is of type integer"),
        ({"where": {"price": {"under": 3}}}, "operators are"),
        ({"where": {"price": None}}, "finite number"),
        ({"where": "brand=b1"}, "mapping"),
        ({"with_attributes": "colour"}, "no attribute 'colour'"),
        ({"group_by": "colour"}, "no attribute 'colour'"),
        ({"group_by": "tags"}, "no one group"),
        ({"group_size": 2}, "needs group_by"),
        ({"diversity": 1.5}, "from 0 to 1"),
        ({"diversity": 0.5, "topn": 1_001}, "at most 1,000"),
        ({"strategy": "worst"}, "strategy must be"),
        ({"strategy": "cosmul"}, "strategy must be"),
        ({"positive": [[85123, 2]]}, "list"),
        ({"where": {"brand": {"not": iter(["b1"])}}}, "generator"),
        ({"strategy": "best", "positive": [("k1", -2)]}, "must be above 0"),
    ],
)
def test_a_meaningless_query_is_refused(shop, options, message):
    options = {"positive": "k1"} | options
    with pytest.raises(InvalidQueryError, match=message) as raised:
        shop.most_similar(**options)
    assert isinstance(raised.value, ValueError)
    (error,) = shop.most_similar_batch([Query(**options)], return_exceptions=True)
    assert (type(error), str(error)) == (InvalidQueryError, str(raised.value))


def test_an_unknown_option_is_not_ignored(shop):
    with pytest.raises(TypeError, match="clip_start"):
        shop.most_similar("k1", clip_start=3)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_only_the_ratios_of_weights_matter(shop, scale):
    result = shop.most_similar([("k1", 2e200 * scale), ("k2", 1e200 * scale)], exact=True)
    assert_same_page(result, true_page([("k1", 2), ("k2", 1)]))
    result = shop.most_similar(VECTORS[1] * scale, exact=True)
    assert_same_page(result, true_page([VECTORS[1]]))


def test_a_batch_answers_in_order_and_a_bad_query_fails_alone(shop):
    queries = [
        Query(["k1"], exact=True),
        Query("gone"),
        Query("k2", topn=-1),
        Query(["k3"], exact=True),
    ]
    first, unknown, invalid, last = shop.most_similar_batch(queries, return_exceptions=True)
    assert_same_page(first, ORACLE.page(queries[0]))
    assert_same_page(last, ORACLE.page(queries[3]))
    assert (type(unknown), type(invalid)) == (UnknownKeyError, InvalidQueryError)
    with pytest.raises(UnknownKeyError):
        shop.most_similar_batch(iter(queries))
    assert shop.most_similar_batch([]) == []
    stale = [queries[0], Query("k2", version="9-0123456789abcdef")]
    again, refused = shop.most_similar_batch(stale, return_exceptions=True)
    assert (again, type(refused)) == (first, tonari.UnknownVersionError)


def test_a_batch_too_large_for_one_call_is_split(ten):
    keys = "abcdefghij" * 1_001
    single = {key: ten.most_similar(key, topn=1) for key in set(keys)}
    assert ten.most_similar_batch(Query(key, topn=1) for key in keys) == [single[it] for it in keys]


def test_large_requests_and_replies_need_no_settings(shop):
    top = true_page(["k1"], topn=20)
    # 7.5 MB, where gRPC's own limit is 4.
    exclude = [f"{number:0150}" for number in range(50_000)] + keys_of(top[:10])
    result = shop.most_similar("k1", exclude=exclude, exact=True)
    assert_same_page(result, top[10:])
    assert result.unknown_filtered == 50_000
    pages = shop.most_similar_batch([Query("k1", topn=ROWS, with_attributes=True)] * 40)
    assert len(pickle.dumps(pages[0].attributes)) * len(pages) > 2 << 20
    assert [len(page) for page in pages] == [ROWS - 3] * 40


def test_an_alias_works_wherever_a_key_does(shop):
    assert shop.most_similar("old-1") == shop.most_similar("k1")
    assert shop.most_similar(VECTORS[1], topn=1, exact=True)[0][0] == "k1"
    assert "k1" not in dict(shop.most_similar(VECTORS[1], exclude="older-1"))
    assert keys_of(shop.most_similar("k5", allow=["old-1", "older-1", "k1"])) == ["k1"]
    assert shop.resolve(["くまもん", "gone", "k2", 85123]) == ["くまモン", None, "k2", "85123"]


def test_attributes_come_with_the_results(shop):
    result = shop.most_similar("k1", topn=200, with_attributes=True)
    names = ["added", "blurb", "brand", "maker", "new", "price", "stock", "tags"]
    expected = [{name: ITEMS[key].get(name) for name in names} for key, _ in result]
    for values in expected:
        # A whole number past 2^53 is kept as text.
        values["maker"] = values["maker"] and str(values["maker"])
    assert repr(result.attributes) == repr(expected)
    grouped = shop.most_similar("k1", topn=3, with_attributes="price", group_by="brand")
    table = grouped.to_pandas()
    assert list(table) == ["key", "score", "price"]
    assert table["price"].tolist() == [ITEMS[key]["price"] for key in table["key"]]


@pytest.mark.parametrize(
    "options", [{"topn": 1_200}, {"offset": 1_200}, {"topn": 1_100, "group_by": "price"}]
)
def test_a_long_search_still_brings_each_items_own_attributes(shop, options):
    result = shop.most_similar("k1", with_attributes="stock", exact=True, **options)
    assert result == shop.most_similar("k1", exact=True, **options)
    assert len(result) >= 10
    assert result.attributes == [{"stock": ITEMS[key].get("stock")} for key, _ in result]


def test_an_unknown_set_or_version_is_an_error(shop):
    with pytest.raises(tonari.UnknownSetError, match="There is no key set 'soldout'"):
        shop.most_similar("k1", exclude_sets="soldout")
    with pytest.raises(tonari.UnknownVersionError, match=shop.info().version):
        shop.most_similar("k1", version="9-0123456789abcdef")
    assert shop.most_similar("k1", version=shop.info().version) == shop.most_similar("k1")


def test_info(shop):
    info = shop.info()
    assert (info.name, info.count, info.dimensions, info.aliases) == ("shop", ROWS, DIMENSIONS, 4)
    assert (info.kind, info.recall_target) == ("ivf", 0.95)
    assert min(info.recall.values()) >= 0.94
    assert info.attributes == {
        "blurb": "text",
        "added": "text",
        "brand": "text",
        "maker": "text",
        "new": "boolean",
        "price": "number",
        "stock": "integer",
        "tags": "tags",
    }
    assert any("'k7'" in note for note in info.notes)


def test_vectors_and_keys(shop):
    np.testing.assert_allclose(shop.get_vectors(KEYS * 2), np.tile(VECTORS, (2, 1)), rtol=1e-6)
    np.testing.assert_allclose(shop.get_vectors("old-2", norm=True), ORACLE.unit[[2]], rtol=1e-6)
    assert shop.get_vectors([]).shape == (0, DIMENSIONS)
    with pytest.raises(UnknownKeyError, match="'gone'"):
        shop.get_vectors(["k1", "gone"])
    assert shop.list_keys() == KEYS
    assert shop.list_keys(99, 5) == KEYS[99:104]
    assert shop.list_keys(ROWS - 2, 5) == KEYS[-2:]
    assert shop.list_keys(ROWS + 1) == shop.list_keys(0, 0) == []


def test_mean_vectors(shop):
    lists = [["k1", "gone", "old-2", "k1"], [], ["gone"], "k3"]
    means = shop.get_mean_vectors(lists * 600)
    zeros = np.zeros(DIMENSIONS)
    expected = [ORACLE.unit[[1, 2, 1]].mean(axis=0), zeros, zeros, ORACLE.unit[3]]
    np.testing.assert_allclose(means, expected * 600, atol=1e-6)
    assert means.empty.tolist() == [False, True, True, False] * 600
    raw = shop.get_mean_vectors(lists, pre_normalize=False, post_normalize=True)
    total = VECTORS[[1, 2, 1]].sum(axis=0)
    np.testing.assert_allclose(raw[:2], [total / np.linalg.norm(total), zeros], atol=1e-6)
    assert shop.get_mean_vectors([]).shape == (0, DIMENSIONS)


def test_nothing_answers_once_it_is_closed(reach):
    if not hasattr(ten := reach("ten"), "close"):
        pytest.skip("plain JSON requests keep nothing open")
    ten.close()
    with pytest.raises(tonari.TonariError, match="is closed"):
        ten.most_similar("a")
