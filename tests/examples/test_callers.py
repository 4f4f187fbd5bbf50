"""Callers in other languages get the filtered page that plain NumPy gives."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import pytest

from harness import probes
from harness.fleet import route, shard_servers
from harness.programs import HTTP, Server, tonari
from tests.samples import clustered, names
from tonari import Client
from tonari.v1 import search_pb2 as pb
from tonari_builder import build

ROOT = Path(__file__).parents[2]
CALLERS = ROOT / "examples" / "callers"
KEYS = ["king", "kings", *names(198)]
VECTORS = clustered(len(KEYS), 8)
VECTORS[1] = VECTORS[0]
KINDS = ["word", "word", *["entity", "word"] * 99]
NODE_CALLS = """
const grpc = require("@grpc/grpc-js");
const contract = grpc.loadPackageDefinition(require("@grpc/proto-loader").loadSync("search.proto"));
const [, address, calls] = process.argv;
const client = new contract.tonari.v1.SearchService(address, grpc.credentials.createInsecure());
(async () => {
  for (const [name, request] of JSON.parse(calls)) {
    const outcome = await new Promise((done) => client[name](request, (a, b) => done(a ?? b)));
    console.log(JSON.stringify(outcome));
  }
  client.close();
})();
"""


def true_page(kinds=("word",)):
    unit = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    rows = [it for it in np.argsort(-unit @ unit[0]) if it > 1 and KINDS[it] in kinds][:10]
    return [(KEYS[it], pytest.approx(unit[it] @ unit[0], abs=1e-5)) for it in rows]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("callers")
    lines = (f"{key},{kind}\n" for key, kind in zip(KEYS, KINDS, strict=True))
    (folder / "items.csv").write_text("key,kind\n" + "".join(lines))
    build(VECTORS, folder / "words", keys=KEYS, items=folder / "items.csv")
    return folder / "words"


@pytest.fixture(scope="module")
def server(index):
    with Server(index, *HTTP) as server:
        yield server


def needs(is_there, what):
    if not is_there and os.environ.get("CI") != "true":
        pytest.skip(f"needs {what}")


def printed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pairs(text):
    return [(key, float(score)) for key, score in map(str.split, text.splitlines())]


def test_curl(server):
    needs(shutil.which("curl"), "curl")
    reply = json.loads(printed("sh", CALLERS / "page.sh", server.url))
    assert [(it["key"], it["score"]) for it in reply["result"]["neighbors"]] == true_page()


@pytest.mark.parametrize(("program", "file"), [(["node"], "page.mjs"), (["go", "run"], "page.go")])
def test_over_http(server, program, file):
    needs(shutil.which(program[0]), program[0])
    assert pairs(printed(*program, CALLERS / file, server.url)) == true_page()


@pytest.fixture
def node(tmp_path):
    """Runs Node with its gRPC packages, in a folder that has the contract."""
    check = ["node", "-e", "require('@grpc/grpc-js'); require('@grpc/proto-loader')"]
    found = shutil.which("node") and subprocess.run(check, capture_output=True).returncode == 0
    needs(found, "node, with @grpc/grpc-js and @grpc/proto-loader on NODE_PATH")
    shutil.copy(ROOT / "proto/tonari/v1/search.proto", tmp_path)
    return partial(printed, "node", cwd=tmp_path)


@pytest.mark.parametrize("stack", ["grpcio", "native"])
def test_node_over_grpc(index, node, stack):
    with Server(index, transport=stack) as server:
        assert pairs(node(CALLERS / "page_grpc.cjs", server.address)) == true_page()


@pytest.mark.parametrize("door", ["grpcio", "native", "router"])
def test_a_plain_object_that_node_drops_is_refused(index, node, tmp_path, door):
    def query(**fields):
        return {"positive": [{"key": "king"}], "exclude": ["kings"], **fields}

    def item(attributes, **more):
        return {"items": [{"key": "king", "attributes": attributes, **more}]}

    word, vector = {"kind": "word"}, {"values": VECTORS[0].tolist()}
    nested = {"fields": {"$and": {"listValue": {"values": [{"structValue": word}]}}}}
    misshapen = (["a"], {"string": "a"}, {"values": ["a"]}, {"tags": {"value": ["a"]}})
    refused = [
        ("mostSimilar", {"query": query(where=word)}, "where_json"),
        ("mostSimilar", {"query": query(where=nested)}, "where_json"),
        ("mostSimilar", {"query": query(where=word, whereJson="{}")}, "where_json"),
        ("mostSimilar", {"query": query(boost={"count": 0.1})}, "boost_json"),
        ("upsertItems", item(word, vector=vector), "{values: "),
        ("updateAttributes", item({"kind": "entity"}), "{values: "),
        *(("updateAttributes", item({"values": {"kind": it}}), "{values: ") for it in misshapen),
    ]
    spelt_out = {"fields": {"kind": {"stringValue": "word"}}}
    calls = [
        *(it[:2] for it in refused),
        ("batchMostSimilar", {"queries": [query(where=word), query(where=spelt_out)]}),
        ("updateAttributes", item({"values": {"count": {"integer": 7}, "old": {"text": ""}}})),
    ]
    path, sharding = tmp_path / "live", {"shards": 2} if door == "router" else {}
    build(VECTORS, path, keys=KEYS, items=index.parent / "items.csv", live=True, **sharding)
    with ExitStack() as stack:
        shards = sharding and stack.enter_context(shard_servers(path, [0, 1]))
        server = stack.enter_context(route(*shards) if shards else Server(path, transport=door))
        said = node("-e", NODE_CALLS, server.address, json.dumps(calls))
        *errors, batch, _ = map(json.loads, said.splitlines())
        for error, (_, _, cure) in zip(errors, refused, strict=True):
            assert error.get("code") == 3, error
            assert cure in error["details"]
        dropped, kept = batch["answers"]
        assert "where_json" in dropped["error"]["message"]
        assert [(it["key"], it["score"]) for it in kept["result"]["neighbors"]] == true_page()
        with Client(server.address) as client:
            assert client.get_attributes("king") == [{"kind": "word", "count": 7}]


def test_the_command_prints_the_contract():
    assert tonari("proto").stdout == (ROOT / "proto/tonari/v1/search.proto").read_text()


def ask(server, **fields):
    with probes.channel(server.address) as connection:
        data = probes.one_query("king", exclude=["kings"], **fields)
        reply = pb.MostSimilarResponse.FromString(probes.method(connection, "MostSimilar")(data))
    return [(it.key, it.score) for it in reply.result.neighbors]


def test_an_empty_filter_that_is_meant_filters_nothing(server):
    everything = true_page(("word", "entity"))
    assert ask(server, where_json="{}", boost_json="{}") == everything
    assert ask(server, where={}, where_json='{"kind": {"not": "entity"}}') == true_page()
    for address in (server.grpc, server.url):
        with Client(address) as client:
            page = partial(client.most_similar, "king", exclude="kings")
            assert page(where={}, boost={}) == everything
            assert page(where={"$and": [{}, {"kind": "word"}]}) == true_page()


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"where_json": "{'kind': 'word'}"}, "where_json is not valid JSON"),
        ({"where": {}}, "where_json"),
        ({"boost": {}}, "boost_json"),
        ({"where_json": "null"}, "must hold an object"),
        ({"where_json": json.dumps('{"kind": "word"}')}, "must hold an object"),
        ({"where_json": '{"kind": "word", "kind": "entity"}'}, "'kind' twice"),
        ({"where_json": '{"kind": NaN}'}, "finite number"),
        ({"where_json": '{"kind": "\\ud800"}'}, "not valid Unicode"),
        ({"where_json": '{"kind": "word"}', "where": {"kind": "word"}}, "both where and"),
    ],
)
def test_a_filter_that_could_be_misread_is_refused(server, fields, said):
    with pytest.raises(grpc.RpcError) as caught:
        ask(server, **fields)
    assert caught.value.code().name == "INVALID_ARGUMENT"
    assert said in caught.value.details()
