"""Keys that come with their rows' numbers."""

import numpy as np
import pandas as pd
import pytest

from tonari import InvalidQueryError
from tonari_builder import SourceError, build, create
from tonari_index import Index

V = np.array([[1.0, 2], [3, -4], [-5, 6]])


@pytest.mark.parametrize(
    ("keys", "in_order"),
    [
        ({"c": 2, "a": 0, "b": 1}, "abc"),
        ({2: "c", 0: "a", 1: "b"}, "abc"),
        ({"2": "c", "0": "a", "1": "b"}, "abc"),
        ({9: np.int64(2), 7: np.int64(0), 8: np.int64(1)}, "789"),
        ({2: 9, 0: 7, 1: 8}, "789"),
        ({"0": 2, "1": 0, "2": 1}, "120"),
        ({2: 2, 0: 0, 1: 1}, "012"),
        ('{"c": 2, "a": 0, "b": 1}', "abc"),
        ('{"2": 9, "0": 7, "1": 8}', "789"),
        (",key\n2,a\n0,b\n1,c\n", "abc"),
        ("a\t0\nb\t1\nc\t2\n", "abc"),
        (pd.Series(["a", "b", "c"], [2, 0, 1]), "abc"),
        (pd.Series([2, 0, 1], [2, 0, 1]), "201"),
    ],
    ids=range(13),
)
def test_each_key_gets_its_own_row(read, write, keys, in_order):
    read(V, keys=write("keys", keys) if isinstance(keys, str) else keys).assert_holds(in_order, V)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"a": 1, "b": 2, "c": 3}, "counting from 0"),
        ({"a": 0, "b": 0, "c": 1}, "each once"),
        (dict(zip("abc", V, strict=True)), "pass a list"),
        ({0: "a", 1: "b", 2: "a"}, "'a' to several rows"),
        ({"b": 1, "a": 0}, "3 rows, but --keys gives 2"),
        ({0: 2, 1: 0, 2: 1}, "both sides"),
        ('{"0": 2, "1": 0, "2": 1}', "both sides"),
        ("key,row\nc,2\na,0\nb,1\n", "sort the lines"),
        ("2\tc\n0\ta\n1\tb\n", "sort the lines"),
        (pd.Series({"c": 2, "a": 0, "b": 1}), ".to_dict()"),
        (pd.Series({9: 2, 7: 0, 8: 1}), ".to_dict()"),
        (pd.Series({"c": 3, "a": 1, "b": 2}), "counting from 0"),
        ("c,3\na,1\nb,2\n", "sort the lines"),
        ("0 c\n1 a\n2 b\n", "start with their numbers"),
        ({"a", "b", "c"}, "no order"),
    ],
    ids=range(15),
)
def test_keys_whose_rows_are_not_plain_are_refused(refusal, write, keys, cause):
    assert cause in refusal(V, keys=write("keys", keys) if isinstance(keys, str) else keys)


@pytest.mark.parametrize("shards", [1, 2])
def test_lightfms_mappings_of_items_and_users(tmp_path, shards):
    items = np.random.default_rng(0).standard_normal((20, 2))
    given = {"keys": {f"i{row}": row for row in reversed(range(20))}, "users": V, "metric": "dot"}
    build(items, tmp_path, user_keys={"c": 2, "a": 0, "b": 1}, shards=shards, **given)
    page = Index.open(tmp_path).most_similar(user="c")
    assert [key for key, _ in page] == [f"i{row}" for row in np.argsort(-items @ V[2])[:10]]
    with pytest.raises(SourceError, match="--user-keys is a mapping"):
        build(items, tmp_path, user_keys={"c": 3, "a": 0, "b": 1}, **given)


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_an_upsert_refuses_a_mapping(tmp_path, kind):
    create(tmp_path, 2)
    with pytest.raises(InvalidQueryError, match=r"mapping.*in row order"):
        Index.open(tmp_path).upsert(kind({"c": 2, "a": 0, "b": 1}), V)


@pytest.mark.parametrize("keys", [["a", "b", "c"], [0, 1, 2]])
def test_a_write_refuses_rows_that_carry_its_keys_in_another_order(tmp_path, keys):
    create(tmp_path, 2)
    index, table = Index.open(tmp_path), pd.DataFrame({"key": keys, "price": [1, 2, 3]})[::-1]
    by_key, vectors = table.set_index("key"), pd.DataFrame(V, pd.Index(keys, name="id"))[::-1]
    for given in ((V, by_key), (V, table.to_dict("records")), (vectors, None)):
        with pytest.raises(InvalidQueryError, match="another order"):
            index.upsert(keys, *given)
    index.upsert(keys, vectors.loc[keys], by_key.loc[keys])
    assert [it["price"] for it in index.get_attributes(keys)] == [1, 2, 3]
    # The numbers that pandas gave the rows are no keys.
    index.update_attributes(keys, table[["price"]])
    assert [it["price"] for it in index.get_attributes(keys)] == [3, 2, 1]
