"""Callers in other languages get the filtered page that plain NumPy gives."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest

from harness import probes
from harness.programs import HTTP, Server, tonari
from tests.samples import clustered, names
from tonari.v1 import search_pb2 as pb
from tonari_builder import build

ROOT = Path(__file__).parents[2]
CALLERS = ROOT / "examples" / "callers"
KEYS = ["king", "kings", *names(198)]
VECTORS = clustered(len(KEYS), 8)
VECTORS[1] = VECTORS[0]
KINDS = ["word", "word", *["entity", "word"] * 99]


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


@pytest.mark.parametrize("stack", ["grpcio", "native"])
def test_node_over_grpc(index, tmp_path, stack):
    check = ["node", "-e", "require('@grpc/grpc-js'); require('@grpc/proto-loader')"]
    found = shutil.which("node") and subprocess.run(check, capture_output=True).returncode == 0
    needs(found, "node, with @grpc/grpc-js and @grpc/proto-loader on NODE_PATH")
    (tmp_path / "search.proto").write_text(tonari("proto").stdout)
    with Server(index, transport=stack) as server:
        command = "node", CALLERS / "page_grpc.cjs", server.address
        assert pairs(printed(*command, cwd=tmp_path)) == true_page()


def test_the_command_prints_the_contract():
    assert tonari("proto").stdout == (ROOT / "proto/tonari/v1/search.proto").read_text()


def ask(server, **fields):
    with probes.channel(server.address) as connection:
        data = probes.one_query("king", exclude=["kings"], **fields)
        reply = pb.MostSimilarResponse.FromString(probes.method(connection, "MostSimilar")(data))
    return [(it.key, it.score) for it in reply.result.neighbors]


def test_an_empty_where_filters_nothing_and_is_logged_once(server):
    assert ask(server, where={}, where_json='{"kind": {"not": "entity"}}') == true_page()
    assert "where_json" not in server.log
    for _ in range(2):
        assert ask(server, where={}) == true_page(("word", "entity"))
    assert server.log.count("where_json") == 1


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"where_json": "{'kind': 'word'}"}, "where_json is not valid JSON"),
        ({"where_json": "null"}, "must hold an object"),
        ({"where_json": json.dumps('{"kind": "word"}')}, "must hold an object"),
        ({"where_json": '{"kind": "word", "kind": "entity"}'}, "'kind' twice"),
        ({"where_json": '{"kind": NaN}'}, "finite number"),
        ({"where_json": '{"kind": "\\ud800"}'}, "not valid Unicode"),
        ({"where_json": '{"kind": "word"}', "where": {"kind": "word"}}, "both where and"),
    ],
)
def test_a_where_json_that_could_be_misread_is_refused(server, fields, said):
    with pytest.raises(grpc.RpcError) as caught:
        ask(server, **fields)
    assert caught.value.code().name == "INVALID_ARGUMENT"
    assert said in caught.value.details()
