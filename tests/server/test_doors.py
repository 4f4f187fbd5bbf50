"""Every RPC, through every door, gives the answer that was worked out by hand.

The requests are JSON as the HTTP reference shows it. The JSON doors send that text unchanged, and
the others have Google's library make a message of it.
"""

import base64
import json
import struct
from contextlib import ExitStack
from functools import partial
from unittest.mock import ANY

import numpy as np
import pytest
from google.protobuf import json_format

from harness import probes
from harness.fleet import route, shard_servers
from harness.programs import HTTP, Server
from tonari._core.steps import run
from tonari._wire.rpc import RPCS
from tonari_builder import build
from tonari_index import Index
from tonari_index.format.directory import Directory
from tonari_server.backends.about import AboutServer

approx = partial(pytest.approx, abs=1e-6)

# Their cosines with the kettle are 1, 0.8, 0.6, 0 and -1.
VECTORS = {"kettle": [2, 0], "mug": [4, 3], "mat": [3, 4], "lamp": [0, 1], "rug": [-1, 0]}
ITEMS = """\
key,kind,price
kettle,kitchen,30
mug,kitchen,5
mat,floor,12
lamp,light,45
rug,floor,80
"""


class Holding(dict):
    """Equals any object that has these fields, for replies whose others vary with the door."""

    def __eq__(self, other):
        return {name: other.get(name) for name in self} == dict(self)


class Floats:
    """Equals the base64 of these values, as little-endian float32."""

    def __init__(self, *values):
        self.values = values

    def __eq__(self, other):
        data = base64.b64decode(other)
        return struct.unpack(f"<{len(data) // 4}f", data) == approx(self.values)


def hit(key, score, **more):
    return {"key": key, "score": approx(score), **more}


def page(*neighbors, **more):
    return {"neighbors": list(neighbors), "exact": True, "plan": "exact", "version": "V", **more}


# In order: later rows read what earlier ones wrote. "V" stands for the index's version.
ROWS = [
    ("ListIndexes", "{}", {"names": ["shop"]}),
    ("GetAccess", "{}", {"mayWrite": True}),
    ("GetStatistics", '{"index": "shop"}', Holding(interval=2, workers=1, errors=[0] * 150)),
    (
        "GetInfo",
        '{"index": "shop"}',
        Holding(
            workers=1,
            info=Holding(
                name="shop",
                version="V",
                count="5",
                dimensions=2,
                metric="cosine",
                live=True,
                attributes={"kind": "text", "price": "integer"},
            ),
        ),
    ),
    (
        "MostSimilar",
        """{"query": {"positive": [{"key": "kettle"}], "exclude": ["mug", "sofa"], "topn": 1,
                      "where": {"kind": "floor", "price": {"lt": 50}},
                      "withAttributes": ["price"]}}""",
        {
            "result": page(
                hit("mat", 0.6, attributes={"price": {"integer": "12"}}), unknownFiltered=1
            )
        },
    ),
    (
        "MostSimilar",
        """{"query": {"positive": [{"vector": {"values": [1, 0]}, "weight": 2}],
                      "allow": {"keys": ["mug", "mat"]}, "boost": {"price": 0.1},
                      "now": "2026-01-31", "pin": {"kettle": 1, "mat": 2},
                      "strategy": "STRATEGY_MEAN"}}""",
        {
            "result": page(
                hit("mug", 1.3, similarity=approx(0.8), preciseScore=approx(1.3)),
                hit("mat", 1.8, similarity=approx(0.6), preciseScore=approx(1.8)),
            )
        },
    ),
    (
        "BatchMostSimilar",
        """{"queries": [{"positive": [{"key": "kettle"}], "topn": 1},
                        {"positive": [{"key": "sofa"}]},
                        {"positive": [{"key": "kettle"}], "topn": 1}],
            "distinct": true}""",
        {
            "answers": [
                {"result": page(hit("mug", 0.8))},
                {"error": {"code": 5, "reason": "UNKNOWN_KEY", "message": ANY}},
                {"result": page(hit("mat", 0.6))},
            ]
        },
    ),
    (
        "GetVectors",
        '{"keys": ["mat", "sofa", "kettle"]}',
        {
            "rows": ["2", "-1", "0"],
            "keys": ["mat", "kettle"],
            "unitVectors": Floats(0.6, 0.8, 1, 0),
            "norms": approx([5, 2]),
            "dimensions": 2,
            "version": "V",
        },
    ),
    (
        "GetMeanVectors",
        '{"lists": [{"keys": ["kettle", "mug"]}, {"keys": ["sofa"]}], "originalLengths": true}',
        {"vectors": Floats(3, 1.5, 0, 0), "counts": [2, 0], "dimensions": 2, "version": "V"},
    ),
    (
        "GetScores",
        '{"input": {"key": "kettle"}, "keys": {"keys": ["rug", "mug"]}}',
        {"scores": Floats(-1, 0.8)},
    ),
    # This index has no model. test_text.py sends texts through the same doors.
    ("EmbedTexts", '{"texts": []}', {"dimensions": 2, "version": "V"}),
    ("GetScores", '{"input": {"key": "kettle"}}', {"scores": Floats(1, 0.8, 0.6, 0, -1)}),
    (
        "ListCloser",
        '{"input": {"key": "kettle"}, "than": "lamp"}',
        {"count": "2", "keys": ["mug", "mat"]},
    ),
    ("ListCloser", '{"input": {"key": "kettle"}, "score": 0.7, "countOnly": true}', {"count": "1"}),
    (
        "ListKeys",
        '{"start": "1", "limit": 3}',
        {"keys": ["mug", "mat", "lamp"], "version": "V", "position": "0", "cursor": ANY},
    ),
    ("FindKeys", '{"prefix": "m"}', {"keys": ["mug", "mat"]}),
    (
        "FindItems",
        '{"text": "L", "attributes": ["kind"]}',
        {"keys": ["lamp"], "ranks": [3], "ordinals": ["3"]},
    ),
    ("SummariseAttribute", '{"name": "price"}', {"lowest": 5, "highest": 80}),
    (
        "SummariseAttribute",
        '{"name": "kind"}',
        {
            "values": [
                {"value": "floor", "count": "2"},
                {"value": "kitchen", "count": "2"},
                {"value": "light", "count": "1"},
            ]
        },
    ),
    (
        "CountItems",
        '{"where": {"price": {"lt": 40}}}',
        {"count": "3", "version": "V", "position": "0"},
    ),
    (
        "GetFacets",
        '{"name": "kind", "where": {"price": {"gt": 5}}, "limit": 2}',
        {
            "facets": [
                {"value": {"text": "floor"}, "count": "2"},
                {"value": {"text": "kitchen"}, "count": "1"},
            ],
            "version": "V",
            "position": "0",
        },
    ),
    (
        "ListItems",
        '{"where": {"kind": "floor"}, "limit": 1, "withVectors": true}',
        {
            "keys": ["mat"],
            "attributes": [{"values": {"kind": {"text": "floor"}, "price": {"integer": "12"}}}],
            "vectors": Floats(3, 4),
            "dimensions": 2,
            "ordinals": ANY,
            "cursor": ANY,
            "version": "V",
            "position": "0",
        },
    ),
    ("UpdateSet", '{"name": "seen", "add": ["rug", "lamp"], "ttl": 3600}', {"size": "2"}),
    (
        "UpdateSet",
        '{"name": "sold", "action": "SET_ACTION_REPLACE", "add": ["mug"]}',
        {"size": "1"},
    ),
    ("ListSets", '{"prefix": "s"}', {"sizes": {"seen": "2", "sold": "1"}}),
    ("GetSet", '{"name": "seen"}', {"keys": ["rug", "lamp"]}),
    (
        "UpsertItems",
        """{"items": [{"key": "pot", "vector": {"values": [24, 7]},
                       "attributes": {"values": {"kind": {"text": "kitchen"},
                                                 "price": {"integer": "20"},
                                                 "weight": {"number": 1.5},
                                                 "new": {"boolean": false},
                                                 "rooms": {"tags": {"values": ["a", "b"]}}}}},
                      {"key": "lamp", "vector": {"values": [7, 24]}},
                      {"key": "rug", "vector": {"values": [-1, 0]}, "attributes": {}}],
            "writeId": "first"}""",
        {"count": "3", "position": "3", "space": "S"},
    ),
    (
        "UpdateAttributes",
        """{"items": [{"key": "mug",
                       "attributes": {"values": {"price": {"integer": 6}, "kind": {}}}}]}""",
        {"count": "1", "position": "4"},
    ),
    ("DeleteItems", '{"keys": ["mat"]}', {"count": "1", "position": "5"}),
    (
        "GetAttributes",
        '{"keys": ["pot"], "minPosition": "5"}',
        {
            "items": [
                {
                    "values": {
                        "kind": {"text": "kitchen"},
                        "price": {"integer": "20"},
                        "weight": {"number": 1.5},
                        "new": {"boolean": False},
                        "rooms": {"tags": {"values": ["a", "b"]}},
                    }
                }
            ],
            "version": "V",
        },
    ),
    (
        "GetAttributes",
        '{"keys": ["mug", "lamp", "rug"], "names": ["kind", "price"]}',
        {
            "items": [
                {"values": {"kind": {}, "price": {"integer": "6"}}},
                {"values": {"kind": {"text": "light"}, "price": {"integer": "45"}}},
                {"values": {"kind": {}, "price": {}}},
            ],
            "version": "V",
        },
    ),
    (
        "MostSimilar",
        '{"query": {"positive": [{"key": "kettle"}], "excludeSets": ["sold"]}}',
        {"result": page(hit("pot", 0.96), hit("lamp", 0.28), hit("rug", -1))},
    ),
    ("CountWords", "{}", {}),
    (
        "CountRows",
        '{"before": ["2", "4611686018427387904"]}',
        Holding(counts=["2", "5"], position="5"),
    ),
    ("RecordEvents", '{"user": "u1", "keys": ["rug", "sofa", "kettle"]}', {}),
    ("GetHistory", '{"user": "u1"}', {"keys": ["rug", "sofa", "kettle"]}),
    ("ForgetUser", '{"user": "u1"}', {}),
    ("RecordEvents", '{"user": "u1", "keys": ["kettle"]}', {}),
    (
        "Recommend",
        '{"user": "u1", "recent": ["sofa"], "query": {"topn": 2, "exclude": ["mug"]}}',
        {"result": page(hit("pot", 0.96), hit("lamp", 0.28), unknown=["sofa"])},
    ),
    ("Recommend", '{"query": {"topn": 1}}', {"result": page({"key": "kettle"})}),
    ("DeleteMatching", '{"where": {"price": {"gt": 25}}}', {"count": "2", "position": "7"}),
]


def in_process(index, name, text):
    rpc = RPCS[name]
    call = rpc.read_call(json_format.Parse(text, rpc.request()))
    reply = rpc.response.FromString(rpc.encode(run(index._backend.answer(rpc, call))))
    if name == "GetInfo":
        reply.workers = 1
    return json_format.MessageToJson(reply)


def in_protobuf(connection, name, text):
    request = json_format.Parse(text, RPCS[name].request()).SerializeToString()
    reply = probes.method(connection, name)(request)
    return json_format.MessageToJson(RPCS[name].response.FromString(reply))


def in_json(connection, name, text):
    return probes.method(connection, name)(text.encode(), kind="json").decode()


def open_door(door, path, stack):
    """Gives a function from an RPC's name and its request to its reply, both as JSON."""
    if door == "process":
        return partial(in_process, Index.open(path))
    if door == "router":
        shards = stack.enter_context(shard_servers(path, [0, 1], *HTTP))
        server = route(*shards, transport="http")
    else:
        server = Server(path, transport="http" if door == "json" else door)
    connection = stack.enter_context(probes.channel(stack.enter_context(server).address))
    return partial(in_json if door in ("json", "router") else in_protobuf, connection)


def test_every_rpc_of_the_contract_has_a_row():
    assert {name for name, _, _ in ROWS} == set(probes.SERVICE.methods_by_name)


@pytest.mark.parametrize("door", ["process", "grpcio", "native", "http", "json", "router"])
def test_every_row_gets_its_answer(tmp_path, door):
    (items := tmp_path / "items.csv").write_text(ITEMS)
    vectors, path = np.array(list(VECTORS.values()), np.float32), tmp_path / "shop"
    sharding = {"shards": 2} if door == "router" else {}
    build(vectors, path, keys=list(VECTORS), items=items, live=True, **sharding)
    version = Index.open(path).info().version
    space = Directory(path).manifest(version).live.space
    with ExitStack() as stack:
        call = open_door(door, path, stack)
        for name, request, expected in ROWS:
            if door == "process" and RPCS[name] in AboutServer.rpcs:
                continue
            reply = json.loads(call(name, request).replace(version, "V").replace(space, "S"))
            if door != "process" and hasattr(RPCS[name].response, "ALL_FIELDS_KNOWN_FIELD_NUMBER"):
                assert reply.pop("allFieldsKnown") is True
            assert expected == reply, f"{name} {request}"
