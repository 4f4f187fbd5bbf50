"""A field that a server does not know is refused, wherever in a request it lies."""

import grpc
import pytest
from google.protobuf.struct_pb2 import Struct

from harness import probes
from harness.fleet import route, shard_servers
from harness.programs import Server
from tests.samples import clustered, names
from tonari import Client, InvalidQueryError
from tonari._wire.rpc import RPCS
from tonari._wire.rpcs.searches import MOST_SIMILAR
from tonari.v1 import search_pb2 as pb
from tonari_builder import build
from tonari_index import Index

# Field 99, as a number, as an empty string, and as a number that is 0.
UNKNOWN = [b"\x98\x06\x01", b"\x9a\x06\x00", b"\x98\x06\x00"]
KEY, VECTOR = {"key": "k1"}, {"vector": {"values": [1] * 8}}
SOUND = {
    "MostSimilar": {"query": {"positive": [KEY]}},
    "BatchMostSimilar": {"queries": [{"positive": [KEY]}] * 300},
    "GetVectors": {"keys": ["k1"]},
    "GetScores": {"input": KEY},
    "ListCloser": {"input": KEY, "than": "k2"},
    "UpdateSet": {"name": "seen", "add": ["k1"]},
    "SummariseAttribute": {"name": "n"},
    "GetFacets": {"name": "n"},
    "DeleteMatching": {"where_json": '{"n": 2}'},
    "RecordEvents": {"user": "u1", "keys": ["k1"]},
    "GetHistory": {"user": "u1"},
    "ForgetUser": {"user": "u2"},
    "GetSet": {"name": "stored"},
    "UpsertItems": {"items": [{"key": "new"} | VECTOR]},
    "UpdateAttributes": {"items": [KEY]},
    "DeleteItems": {"keys": ["k99"]},
}


@pytest.fixture(scope="module", params=["server", "router"])
def server(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("fields") / "index"
    build(clustered(100, 8), path, keys=names(100), shards=2, live=True)
    Index.open(path).update_set("stored", "k1")
    Index.open(path).update_attributes("k1", [{"n": 1}])
    if request.param == "server":
        with Server(path) as server:
            yield server
    else:
        with shard_servers(path, [0, 1]) as shards, route(*shards) as router:
            yield router


@pytest.fixture
def connection(server):
    with probes.channel(server.address) as connection:
        yield connection


def refused(connection, name, message):
    with pytest.raises(grpc.RpcError) as caught:
        probes.method(connection, name)(message.SerializeToString())
    assert caught.value.code().name == "INVALID_ARGUMENT"
    return caught.value.details()


@pytest.mark.parametrize("name", list(RPCS))
def test_each_rpc_refuses_one_and_otherwise_says_that_it_knew_all(connection, name):
    message = RPCS[name].request(**SOUND.get(name, {}))
    reply = probes.method(connection, name)(message.SerializeToString())
    # The RPCs that no released client calls need no such field.
    assert getattr(RPCS[name].response.FromString(reply), "all_fields_known", True)
    for field in UNKNOWN:
        message = RPCS[name].request(**SOUND.get(name, {}))
        message.MergeFromString(field)
        assert f"field 99 of {name}Request" in refused(connection, name, message)


@pytest.mark.parametrize(
    "part",
    [
        lambda query: query,
        lambda query: query.positive[0],
        lambda query: query.negative[0].vector,
        lambda query: query.allow,
        lambda query: query.where.fields["brand"],
    ],
    ids=["Query", "Input", "Vector", "KeyList", "Value"],
)
@pytest.mark.parametrize("excluded", [0, 30_000])
def test_one_deep_in_a_query_is_refused_too(connection, part, excluded):
    where = Struct(fields={"brand": {"string_value": "b1"}})
    query = pb.Query(positive=[KEY], negative=[VECTOR], allow={"keys": ["k2"]}, where=where)
    query.exclude.extend(names(excluded))
    part(query).MergeFromString(UNKNOWN[0])
    named = f"field 99 of {part(query).DESCRIPTOR.name}"
    assert named in refused(connection, "MostSimilar", pb.MostSimilarRequest(query=query))
    batch = pb.BatchMostSimilarRequest(queries=[{"positive": [KEY]}, query])
    assert named in refused(connection, "BatchMostSimilar", batch)


def test_a_refused_write_changes_nothing(server, connection):
    message = pb.UpdateSetRequest(name="never", add=["k1"])
    message.MergeFromString(UNKNOWN[0])
    refused(connection, "UpdateSet", message)
    with Client(server.address) as client:
        assert "never" not in client.list_sets()


def test_a_client_raises_the_refusal(server, monkeypatch):
    def write_call(call, message, real=MOST_SIMILAR.write_call):
        real(call, message)
        message.query.MergeFromString(UNKNOWN[0])

    monkeypatch.setattr(MOST_SIMILAR, "write_call", write_call)
    with Client(server.address) as client, pytest.raises(InvalidQueryError, match="field 99"):
        client.most_similar("k1")
