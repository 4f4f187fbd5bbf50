"""JSON is checked by the message that each object stands for, and not by its names alone."""

import json

import pytest

from harness import http_probes
from harness.programs import Server
from tonari_builder import create
from tonari_index import Index

LONG = 346218760129241550
# Each pair has the names of a oneof's fields, or the two spellings of a field.
NAMES = ["than", "score", "result", "error", "where_json", "whereJson"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    create(path := tmp_path_factory.mktemp("json") / "shop", 2)
    return path


@pytest.fixture(scope="module")
def post(path):
    def post(name, body):
        url, headers = f"/tonari.v1.SearchService/{name}", {"content-type": "application/json"}
        return json.loads(http_probes.request(server.url, "POST", url, body, headers).data)

    with Server(path, transport="http") as server:
        yield post


def upsert(post, key, **values):
    item = {"key": key, "vector": {"values": [1, 0]}, "attributes": {"values": values}}
    return post("UpsertItems", json.dumps({"items": [item]}))


def found(post, where):
    query = {"positive": [{"vector": {"values": [1, 0]}}], "where": where}
    reply = post("MostSimilar", json.dumps({"query": query}))
    assert "result" in reply, reply
    return [it["key"] for it in reply["result"]["neighbors"]]


def test_null_leaves_a_field_of_an_item_unset(post, path):
    assert upsert(post, "a", size={"text": None, "integer": 3, "tags": None})["count"] == "1"
    body = '{"items": [{"key": "a", "vector": {"values": [0, 2]}, "attributes": null}]}'
    assert post("UpsertItems", body)["count"] == "1"
    body = """{"items": [{"key": "a", "vector": null,
                          "attributes": {"values": {"new": {"boolean": true}}}}]}"""
    assert post("UpdateAttributes", body)["count"] == "1"
    index = Index.open(path)
    assert index["a"].tolist() == [0, 2]
    assert index.get_attributes("a", ["size", "new"]) == [{"size": 3, "new": True}]


def test_an_attribute_may_have_the_name_of_any_field(post, path):
    Index.open(path).upsert("b", [[1, 0]], attributes=dict.fromkeys(NAMES, 1))
    assert found(post, dict.fromkeys(NAMES, 1)) == ["b"]
    assert upsert(post, "c", **{name: {"integer": 2} for name in NAMES})["count"] == "1"
    assert found(post, {"$or": [dict.fromkeys(NAMES, 2)]}) == ["c"]


def test_a_value_of_two_types_is_refused(post, path):
    body = """{"items": [{"key": "d", "vector": {"values": [1, 0]},
                          "attributes": {"values": {"size": {"number": 1, "integer": 2}}}}]}"""
    assert "both 'number' and 'integer'" in post("UpsertItems", body)["message"]
    assert "d" not in Index.open(path)


def test_a_long_whole_number_in_a_filter_keeps_its_digits(post, path):
    owners = [{"owner": str(LONG)}, {"owner": str(int(float(LONG)))}]
    Index.open(path).upsert(["e", "f"], [[1, 0], [1, 0]], attributes=owners)
    assert found(post, {"owner": LONG}) == ["e"]
