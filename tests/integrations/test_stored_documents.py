"""Documents that were stored in each form still come back whole.

`tests/stored/documents-1` has `FIRST`, with `metadata_json`. `documents-2` has `SECOND`.
"""

import shutil
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from langchain_tonari import TonariVectorStore
from tonari import InvalidQueryError
from tonari_builder import create
from tonari_index import Index

STORED = Path(__file__).parents[1] / "stored"
FIRST = {
    "a": {"acl": "public", "page": 1, "tags": [2, 2], "by": {"name": "A"}, "note": None, "": 0},
    "b": {"acl": ["secret", "hr"], "page": 2, "owner": 346218760129241550, "page_content": "x"},
    "c": {"page": 3, "box": [1.5], "blank": ""},
}
SECOND = {
    "a": {"at": datetime(2026, 3, 1, 12, tzinfo=UTC), "id": UUID(int=7), "page": 1, "note": None},
    "b": {"by": {"on": date(2026, 3, 1)}, "price": Decimal("1.50"), "tags": [2, 2], "box": [1.5]},
}


@pytest.fixture
def index(request, tmp_path):
    name = getattr(request, "param", "documents-1")
    with Index.open(shutil.copytree(STORED / name, tmp_path / name)) as index:
        yield index


def metadatas(store, ids):
    return {it.id: it.metadata for it in store.get_by_ids(list(ids))}


def passing(store, filter):
    return "".join(sorted(it.id for it in store.similarity_search("any", filter=filter)))


@pytest.mark.parametrize(
    ("index", "stored"), [("documents-1", FIRST), ("documents-2", SECOND)], indirect=["index"]
)
def test_they_come_back_whole(store, stored):
    assert metadatas(store, stored) == stored
    assert {it.page_content: it.metadata for it in store.similarity_search("any")} == stored
    assert passing(store, {"page": 1}) == "a"


def test_a_json_copy_follows_updates(store, index):
    index.update_attributes(["a", "b"], [{"page": None, "tags": ["x"]}, {"acl": "hr", "new": True}])
    expected = {"a": FIRST["a"] | {"tags": ["x"]}, "b": FIRST["b"] | {"acl": "hr", "new": True}}
    del expected["a"]["page"]
    assert metadatas(store, "ab") == expected
    assert passing(store, {"page": {"not": [2]}}) == "ac"
    assert passing(store, {"acl": {"not": ["hr"]}}) == "ac"


def test_a_value_that_only_the_json_copy_holds_does_not_leak(store):
    for filter in {"acl": {"not": ["secret"]}}, {"acl": "secret"}, {"box": {"exists": False}}:
        with pytest.raises(InvalidQueryError, match=r"cannot test .* Add that document again"):
            passing(store, filter)
    store.add_texts(["b"], [{"acl": "secret"}], ids=["b"])
    assert passing(store, {"acl": {"not": ["secret"]}}) == "ac"


def test_a_left_out_value_joins_an_attribute_that_comes_to_fit_it(tmp_path, embedding):
    """Here every document whose `acl` was text has gone, and the attribute with them."""
    create(tmp_path / "documents", 6)
    index = Index.open(tmp_path / "documents")
    index.upsert(["b"], [[1.0] * 6], [{"metadata_json": '{"acl": ["secret"]}'}])
    store = TonariVectorStore(index, embedding)
    store.add_texts(["a"], [{"acl": ["public"]}], ids=["a"])
    assert metadatas(store, "b") == {"b": {"acl": ["secret"]}}
    assert passing(store, {"acl": {"not": ["secret"]}}) == "a"
